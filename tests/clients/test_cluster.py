"""What a cluster on etcd promises, one promise at a time. The history checker tests them amid faults."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from cluster import SLOT_COUNT, slot_of
from conftest import run, wait_for
from redis.exceptions import ClusterDownError, MovedError

ITEMS = [f"item{number}" for number in range(200)]
KEYS = [f"filter{number}" for number in range(12)]


def fill(cluster):
    with cluster.connect() as client:
        for key in KEYS:
            client.bf().madd(key, *ITEMS)


def has_items(node, key):
    """Waits for an answer, since a busy machine can make a node miss its deadline."""
    with node.connect(single_connection_client=True) as client:
        client.execute_command("READONLY")
        return wait_for(lambda: client.bf().mexists(key, *ITEMS), errors=(ClusterDownError, MovedError)) == [1] * len(ITEMS)


def assert_nothing_is_lost(cluster):
    """Asks the replicas too."""
    cluster.settle()
    for key in KEYS:
        primary = cluster.owner(key)
        assert all(has_items(node, key) for node in [primary, *cluster.replicas(primary.shard)])


def is_down(node, key=KEYS[0]):
    try:
        assert node.call("BF.EXISTS", key, ITEMS[0]) == 1
    except ClusterDownError:
        return True
    return False


def wait_for_timeouts(cluster, count, check):
    """Repeats a check for so many node timeouts, to show that something lasts."""
    elapsed = threading.Event()
    threading.Timer(count * cluster.timeout_ms / 1000, elapsed.set).start()
    while not elapsed.wait(0.02):
        check()


def exit_message(node):
    """Starts a node that must refuse to run."""
    earlier = len(node.log())
    node.launch()
    assert node.process.wait() == 1
    return node.log()[earlier:]


def test_the_first_shard_owns_all_slots_and_other_nodes_redirect(cluster):
    (primary, replica), (other,) = cluster.add_shards(a=2, b=1).values()
    assert (len(cluster.slots("a")), cluster.slots("b")) == (SLOT_COUNT, set())
    assert [node.call("ROLE")[0] for node in cluster.nodes] == [b"master", b"slave", b"master"]
    assert primary.call("BF.ADD", "f", "apple") == 1

    def redirection(node, command):
        with pytest.raises(MovedError) as moved:
            node.call(command, "f", "apple")
        return moved.value.slot_id, moved.value.node_addr

    for command in ("BF.ADD", "BF.EXISTS"):
        assert redirection(replica, command) == redirection(other, command) == (slot_of("f"), primary.address)
    cluster.move([slot_of("f")], "b")
    assert other.call("BF.EXISTS", "f", "apple") == 1
    for command in ("BF.ADD", "BF.EXISTS"):
        assert redirection(primary, command) == redirection(replica, command) == (slot_of("f"), other.address)


def test_a_replica_takes_over_from_a_killed_primary_while_other_shards_go_on(cluster):
    (primary, replica), (other,) = cluster.add_shards(a=2, b=1).values()
    cluster.move([slot_of("elsewhere")], "b")
    fill(cluster)
    primary.kill()
    wait_for(lambda: other.call("BF.ADD", "elsewhere", "apple") in (0, 1) and cluster.primary("a") is replica)
    assert wait_for(lambda: replica.call("BF.ADD", "new", "apple"), errors=(ClusterDownError, MovedError)) == 1
    primary.start()
    assert_nothing_is_lost(cluster)
    assert cluster.replicas("a") == [primary]


@pytest.mark.parametrize("when", ["at once", "after the failover", "at another address"])
def test_a_primary_that_returns_empty_becomes_a_replica(cluster, when):
    primary, replica = cluster.add_shards(a=2)["a"]
    fill(cluster)
    former_id = primary.status()["id"]
    primary.kill()
    if when == "after the failover":
        cluster.settle()
    returned = cluster.new_node("a") if when == "at another address" else primary
    returned.start(empty=True)
    assert returned.status()["id"] != former_id
    assert_nothing_is_lost(cluster)
    assert (cluster.primary("a"), cluster.replicas("a")) == (replica, [returned])


def leave_only_a_stale_node(cluster):
    """Returns the dead primary, and a running replica that lacks the item `late`."""
    primary, replica = cluster.add_shards(a=2)["a"]
    fill(cluster)
    assert replica.stop() == 0
    assert primary.call("BF.ADD", "f", "late") == 1
    cluster.settle()
    primary.kill()
    replica.start()
    wait_for(lambda: replica.status()["present"] == [replica.client.info()["run_id"]])
    return primary, replica


def test_a_shard_is_down_until_its_node_in_sync_returns(cluster):
    primary, replica = leave_only_a_stale_node(cluster)

    def check():
        with pytest.raises(ClusterDownError):
            replica.call("BF.EXISTS", "f", "late")

    wait_for_timeouts(cluster, 3, check)
    primary.start()
    assert_nothing_is_lost(cluster)
    assert cluster.primary("a") is primary and primary.call("BF.EXISTS", "f", "late") == 1


def test_a_shard_is_down_until_the_loss_is_accepted(cluster):
    _, replica = leave_only_a_stale_node(cluster)
    cluster.request("ACCEPTLOSS", "a", replica.status()["id"])
    assert_nothing_is_lost(cluster)
    assert replica.call("BF.ADD", "f", "late") == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_the_whole_cluster_restarts(cluster, how):
    cluster.add_shards(a=2, b=2)
    cluster.spread_slots()
    fill(cluster)
    slots, ids = cluster.slots("b"), [node.status()["id"] for node in cluster.nodes]
    for program in cluster.programs:
        program.process.send(how)
    statuses = [program.process.wait() for program in cluster.programs]
    assert statuses[:4] == [0 if how == signal.SIGTERM else -how] * 4
    # Nodes must wait for an etcd that starts later.
    for node in reversed(cluster.nodes):
        node.launch()
    cluster.start_etcd()
    assert_nothing_is_lost(cluster)
    assert (cluster.slots("b"), [node.status()["id"] for node in cluster.nodes]) == (slots, ids)


def test_a_node_with_keys_founds_a_cluster_but_cannot_join_one(cluster, start):
    founder, latecomer = cluster.new_node("a"), cluster.new_node("b")
    for node in (founder, latecomer):
        server = start("--dir", node.directory)
        for key in KEYS:
            redis.Redis(port=server.port).bf().madd(key, *ITEMS)
        server.process.terminate()
        assert server.process.wait() == 0
    founder.start()
    cluster.add_node("a")
    assert "this node has keys" in exit_message(latecomer)
    assert_nothing_is_lost(cluster)
    assert list(cluster.topology()["shards"]) == ["a"]
    assert redis.Redis(port=start("--dir", latecomer.directory).port).dbsize() == len(KEYS)


def test_only_a_primary_with_a_replica_serves_while_etcd_is_away(cluster):
    (primary, replica), (lone,) = cluster.add_shards(a=2, b=1).values()
    fill(cluster)
    cluster.move([slot_of(KEYS[1])], "b")
    cluster.etcd[0].kill()
    wait_for(lambda: is_down(lone, KEYS[1]))

    def check():
        assert primary.call("BF.ADD", KEYS[0], ITEMS[0]) == 0 and is_down(lone, KEYS[1])

    wait_for_timeouts(cluster, 2, check)
    assert primary.call("BF.ADD", KEYS[0], "without etcd") == 1
    replica.freeze()
    wait_for(lambda: is_down(primary))
    replica.thaw()
    cluster.start_etcd()
    assert_nothing_is_lost(cluster)
    assert cluster.owner(KEYS[0]).call("BF.EXISTS", KEYS[0], "without etcd") == 1


def test_a_wiped_etcd_costs_no_data(cluster):
    primary, replica = cluster.add_shards(a=2)["a"]
    fill(cluster)
    cluster.etcd[0].kill()
    cluster.start_etcd(empty=True)
    message = "etcd does not have the cluster that this node's data belong to"
    wait_for(lambda: all(message in node.log() for node in cluster.nodes))
    wait_for(lambda: cluster.etcdctl("get", "/mayhold/mayhold/topology").stdout)
    for node in cluster.nodes:
        node.kill()
    assert message in exit_message(primary)
    assert "etcd has lost the cluster of this name" in exit_message(cluster.new_node("a"))
    cluster.flags += ["--cluster-name", "second"]

    # Without its node file, a directory is that of a single server, which can found a cluster.
    (primary.directory / "mayhold.node").unlink()
    primary.start()
    assert message in exit_message(replica)
    replica.start(empty=True)
    assert_nothing_is_lost(cluster)


def test_a_topology_of_a_later_format_is_left_alone(cluster):
    primary, _ = cluster.add_shards(a=2)["a"]
    fill(cluster)
    key, later = "/mayhold/mayhold/topology", '{"format":2}'
    assert cluster.etcdctl("put", key, later).returncode == 0
    wait_for(lambda: all("Upgrade this node" in node.log() for node in cluster.nodes))

    def failed_requests():
        return primary.connect().info("cluster")["cluster_etcd_errors"]

    before = failed_requests()
    wait_for(lambda: failed_requests() >= before + 3)
    assert cluster.etcdctl("get", "--print-value-only", key).stdout.strip() == later
    assert has_items(primary, KEYS[0])


@pytest.fixture
def certificates(tmp_path):
    """Returns the files of an authority, of a certificate for 127.0.0.1, and of its key."""
    authority, authority_key, certificate, key = (tmp_path / name for name in ["ca.crt", "ca.key", "own.crt", "own.key"])
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    run(*make, "-subj", "/CN=ca", "-addext", "keyUsage=keyCertSign", "-out", authority, "-keyout", authority_key, is_quiet=False)
    # With users, etcd's gateway refuses a client's certificate that has a common name.
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE", "-subj", "/O=mayhold"]
    run(*make, *leaf, "-CA", authority, "-CAkey", authority_key, "-out", certificate, "-keyout", key, is_quiet=False)
    return str(authority), str(certificate), str(key)


def test_etcd_with_a_user_a_password_and_tls(start_cluster, certificates, tmp_path):
    authority, certificate, key = certificates
    (tmp_path / "password").write_text("secret\n")
    etcd_flags = ["--cert-file", certificate, "--key-file", key, "--trusted-ca-file", authority, "--client-cert-auth"]
    cluster = start_cluster(
        etcd_flags=[*etcd_flags, "--bcrypt-cost", 4],
        etcdctl_flags=["--cacert", authority, "--cert", certificate, "--key", key],
        flags=[
            *("--cluster-etcd-ca-cert-file", authority, "--cluster-etcd-cert-file", certificate, "--cluster-etcd-key-file", key),
            *("--cluster-etcd-user", "filters", "--cluster-etcd-password-file", tmp_path / "password"),
        ],
    )
    for command in [
        *("user add root:other", "user grant-role root root", "user add filters:secret", "role add filters"),
        *("role grant-permission filters --prefix readwrite /mayhold/", "user grant-role filters filters", "auth enable"),
    ]:
        assert cluster.etcdctl(*command.split()).returncode == 0
    cluster.etcdctl_flags += ["--user", "root:other"]
    primary, _ = cluster.add_shards(a=2)["a"]
    fill(cluster)
    # This makes etcd forget the nodes' tokens.
    cluster.etcd[0].kill()
    primary.kill()
    cluster.start_etcd()
    assert_nothing_is_lost(cluster)

    (tmp_path / "password").write_text("wrong")
    primary.launch()
    wait_for(lambda: "does not accept cluster-etcd-user and cluster-etcd-password" in primary.log())


@pytest.mark.parametrize("guard", ["password", "tls"])
def test_nodes_replicate_move_and_fail_over_with(start_cluster, certificates, guard):
    authority, certificate, key = certificates
    if guard == "password":
        flags, options = ["--requirepass", "secret", "--masterauth", "secret"], {"password": "secret"}
    else:
        flags = [
            "--tls-cert-file",
            certificate,
            "--tls-key-file",
            key,
            "--tls-ca-cert-file",
            authority,
            "--tls-replication",
            "yes",
        ]
        options = {"ssl": True, "ssl_ca_certs": authority, "ssl_certfile": certificate, "ssl_keyfile": key}
    cluster = start_cluster(flags=flags, client_options=options)
    cluster.add_shards(a=2, b=1)
    fill(cluster)
    cluster.spread_slots()
    cluster.failover("a")
    assert_nothing_is_lost(cluster)
    with pytest.raises(redis.ConnectionError):
        cluster.nodes[0].connect(password=None, ssl=False).ping()


CREATIONS = {
    "growing": "BF.RESERVE KEY 0.01 10",
    "sparse": "BF.RESERVE KEY 0.001 10000000",
    "fixed": "BF.RESERVE KEY 0.01 100000 NONSCALING",
    "window": "BF.RESERVE KEY 0.01 100 WINDOW 3600",
    "unrenewed": "BF.RESERVE KEY 0.01 100 WINDOW 3600 NOREFRESH",
    "cuckoo": "CF.RESERVE KEY 100 EXPANSION 2",
    "text": "SET KEY text",
    "counter": "SET KEY 0",
    "bitmap": "SETBIT KEY 3000000 1",
}


def changes(key, kind, number):
    if kind == "cuckoo":
        return [("CF.INSERT", key, "ITEMS", number, f"gone{number}"), ("CF.DEL", key, f"gone{number}")]
    on_strings = {"text": ("SET", key, f"text{number}"), "counter": ("INCR", key), "bitmap": ("SETBIT", key, number * 997, 1)}
    return [on_strings.get(kind, ("BF.MADD", key, number, f"also{number}"))]


def test_every_kind_of_value_arrives_identical_after_a_move_under_writes(cluster):
    """Each key that moves has a twin that stays, and gets the same commands."""
    (source, source_replica), (target, target_replica) = cluster.add_shards(a=2, b=2).values()
    client, has_moved, rounds = cluster.connect(), threading.Event(), []
    pairs = {kind: [f"{{{tag}}}{kind}" for tag in ("moves", "stays")] for kind in CREATIONS}
    for kind, keys in pairs.items():
        for key in keys:
            source.call(*CREATIONS[kind].replace("KEY", key).split())

    def write():
        while not has_moved.is_set():
            for kind, keys in pairs.items():
                moving, staying = ([client.execute_command(*it) for it in changes(key, kind, len(rounds))] for key in keys)
                assert moving == staying
                for key in keys if len(rounds) % 3 == 0 and kind != "text" else []:
                    client.pexpireat(key, 4_000_000_000_000 + len(rounds))
            rounds.append(True)

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        try:
            wait_for(lambda: len(rounds) > 20 or writer.done())
            cluster.move([slot_of("{moves}")], "b")
            after_the_move = len(rounds) + 2
            wait_for(lambda: len(rounds) > after_the_move or writer.done())
        finally:
            has_moved.set()
        writer.result()

    def contents(node, key):
        with node.connect(single_connection_client=True) as connection:
            connection.execute_command("READONLY")
            return connection.dump(key), connection.pexpiretime(key)

    for kind, (moving, staying) in pairs.items():
        # Twins with a window have opened their generations at different times.
        if "WINDOW" in CREATIONS[kind]:
            assert all(target.call("BF.MEXISTS", moving, *range(len(rounds))))
            assert target.call("BF.DEBUG", moving) == source.call("BF.DEBUG", staying)
            assert contents(target, moving)[1] == contents(source, staying)[1]
        else:
            assert contents(target, moving) == contents(source, staying), kind
        assert contents(target_replica, moving) == contents(target, moving), kind
    wait_for(lambda: [node.call("DBSIZE") for node in (source, source_replica, target, target_replica)] == [len(pairs)] * 4)
