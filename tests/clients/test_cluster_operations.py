"""`mayhold cluster`, on real nodes and a real etcd."""

import contextlib
import itertools
import json
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from cluster import SLOT_COUNT, run_to_end
from conftest import BINARY, wait_for

ITEMS = [f"item{number}" for number in range(20)]


def operate(cluster, *arguments, **options):
    return cluster.tool("cluster", *arguments, **options).stdout


def refusal(cluster, *arguments):
    done = cluster.tool("cluster", *arguments, check=False)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout + done.stderr


def address(node):
    return f"{node.host}:{node.port}"


def fill(cluster, count=200, capacity=10_000, prefix="filter"):
    keys = [f"{prefix}{number}" for number in range(count)]
    with cluster.connect() as client:
        for key in keys:
            client.bf().insert(key, ITEMS, capacity=capacity, error=0.001)
    return keys


def assert_kept(cluster, keys):
    with cluster.connect() as client:
        assert [key for key in keys if not all(client.bf().mexists(key, *ITEMS))] == []


def memory(cluster, shard):
    return sum(cluster.primary(shard).call("MAYHOLD.CLUSTER", "USAGE")[2::3])


def assert_even(cluster, shards):
    cluster.settle()
    sizes = [memory(cluster, shard) for shard in shards]
    assert max(sizes) < 1.12 * min(sizes), sizes


@contextlib.contextmanager
def writing(cluster, keys):
    """Adds items all the while. None may fail, and all must be there afterwards."""
    added, stop = [], threading.Event()

    def write():
        with cluster.connect() as client:
            for number, key in itertools.takewhile(lambda _: not stop.is_set(), enumerate(itertools.cycle(keys))):
                client.bf().add(key, number)
                added.append((key, number))

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            wait_for(lambda: added or writer.done())
            yield
        finally:
            stop.set()
    writer.result()
    with cluster.connect() as client:
        assert all(client.bf().exists(key, number) for key, number in added)


@pytest.fixture
def slow_cluster(start_cluster):
    """A move from a shard with a replica takes longer than this timeout, which leaves time to interfere."""
    return start_cluster(timeout_ms=2000)


@pytest.fixture
def begin_rebalance(spawn):
    """Returns the tool's process when its first move is under way."""

    def begin_rebalance(cluster, seed):
        tool = spawn(BINARY, "cluster", "rebalance", "--url", seed.url, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert tool.stderr.readline().startswith("Moving ")
        return tool

    return begin_rebalance


def test_a_server_outside_cluster_mode_is_told_apart(port, start_redis):
    for server, message in [(port, "is not in cluster mode"), (start_redis()[0], "it is a Redis")]:
        done = run_to_end(BINARY, "cluster", "status", "--url", f"redis://127.0.0.1:{server}")
        assert done.returncode == 1 and message in done.stderr


def test_a_cluster_of_one_node(start):
    port = start("--cluster-enabled", "yes").port
    redis.Redis(port=port).bf().add("filter", "item")

    def tool(*arguments):
        return run_to_end(BINARY, "cluster", *arguments, "--url", f"redis://127.0.0.1:{port}")

    _, row, *rest = tool("status").stdout.splitlines()
    assert row.split()[:8] == ["default", f"127.0.0.1:{port}", "primary", "in", "sync", "running", "16,384", "1"]
    assert rest == ["", "All slots are served."]
    assert tool("rebalance").stdout == "Nothing to move: only one shard is running.\n"
    assert "no other shard is running" in tool("drain", "default").stderr
    assert "no running replica" in tool("failover", "default").stderr
    assert 'no shard "other". The cluster has: default' in tool("drain", "other").stderr


def test_the_login_is_used_for_every_node(cluster):
    nodes = cluster.add_shards(a=1, b=1)
    for [node] in nodes.values():
        node.call("ACL", "SETUSER", "operator", "on", ">secret", "+mayhold.cluster")
    url = f"redis://operator:secret@{address(nodes['b'][0])}"
    assert run_to_end(BINARY, "cluster", "rebalance", "--url", url).stdout.startswith("Moved 8192 slots")
    nodes["a"][0].call("ACL", "DELUSER", "operator")
    done = run_to_end(BINARY, "cluster", "status", "--url", url)
    assert done.returncode == 1 and "WRONGPASS" in done.stdout and "--accept-loss" not in done.stdout


def test_status_says_what_is_wrong(cluster):
    shards = cluster.add_shards(a=2, b=1)
    primary, replica = shards["a"]
    fill(cluster, 5)
    report = json.loads(operate(cluster, "status", "--json", node=replica))
    assert report["all_slots_served"] and [shard["slots"] for shard in report["shards"]] == ["0-16383", ""]
    assert [(node["address"], node["role"], node["sync"], node["keys"]) for node in report["shards"][0]["nodes"]] == [
        (address(primary), "primary", "in sync", 5),
        (address(replica), "replica", "in sync", 5),
    ]
    assert len(report["problems"]) == 1 and "b has no slots. Run `mayhold cluster rebalance`" in report["problems"][0]

    replica.freeze()
    cluster.settle()
    assert "a has no replica in sync" in operate(cluster, "status", "--timeout", 1)
    replica.kill()

    cluster.etcd[0].freeze()
    wait_for(lambda: not (primary.status()["is_serving"] or primary.status()["reaches_etcd"]))
    assert f"a is down: its primary {address(primary)} cannot use etcd" in refusal(cluster, "status")
    cluster.etcd[0].thaw()
    cluster.settle()

    primary.kill()
    assert "Not served: 16384 slots" in refusal(cluster, "status")
    wait_for(lambda: f"Start {address(primary)} again" in refusal(cluster, "status"))
    assert "failover a --accept-loss" in refusal(cluster, "status")
    assert "Shard a is down" in refusal(cluster, "rebalance").splitlines()[-1]


def test_rebalance_and_drain_under_load(cluster):
    shards = cluster.add_shards(a=2, b=1, c=1, stopped=1)
    shards["stopped"][0].kill()
    # Most of the memory is in a few slots, so equal ranges would not do.
    keys = fill(cluster, 300) + fill(cluster, 4, capacity=1_000_000, prefix="large")
    plan = operate(cluster, "rebalance", "--dry-run")
    assert "from a to b" in plan and "from a to c" in plan and "stopped" not in plan
    assert len(cluster.slots("a")) == SLOT_COUNT

    with writing(cluster, keys):
        assert re.search(r"Commands were held for at most [1-9]\d* ms", operate(cluster, "rebalance"))
    assert_even(cluster, "abc")
    assert operate(cluster, "rebalance").startswith("Nothing to move")

    others = {shard: cluster.slots(shard) for shard in "bc"}
    with writing(cluster, keys):
        assert "its nodes may now be stopped" in operate(cluster, "drain", "a")
    assert not cluster.slots("a") and all(slots <= cluster.slots(shard) for shard, slots in others.items())
    for node in shards["a"]:
        assert node.stop() == 0
    assert_kept(cluster, keys)
    assert "All slots are served" in operate(cluster, "status")


def test_maxmemory_limits_what_a_shard_gets(cluster):
    cluster.add_node("a")
    cluster.add_node("b", "--maxmemory", "4mb")
    cluster.settle()
    keys = fill(cluster, 100, capacity=100_000)
    assert "no other shard has room" in refusal(cluster, "drain", "a")
    assert not cluster.slots("b")
    operate(cluster, "rebalance")
    assert 3_000_000 < memory(cluster, "b") <= 0.9 * 4 * 2**20
    assert_kept(cluster, keys)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_a_second_run_finishes_what_an_ended_one_began(slow_cluster, begin_rebalance, number):
    cluster = slow_cluster
    cluster.add_shards(a=2, b=1, c=1)
    keys = fill(cluster)
    tool = begin_rebalance(cluster, cluster.any_node())
    tool.send_signal(number)
    errors = tool.communicate()[1]
    assert number == signal.SIGKILL or (tool.returncode == 130 and "finish by themselves" in errors)
    assert cluster.tool("cluster", "rebalance").stderr.count("Moving ") == 1
    assert_even(cluster, "abc")
    assert_kept(cluster, keys)


@pytest.mark.parametrize("shard", ["a", "b"], ids=["source", "target"])
def test_a_rebalance_outlives_a_primary_that_is_also_its_seed(slow_cluster, begin_rebalance, shard):
    cluster = slow_cluster
    victim = cluster.add_shards(a=2, b=2)[shard][0]
    keys = fill(cluster)
    tool = begin_rebalance(cluster, victim)
    victim.kill()
    errors = tool.communicate(timeout=120)[1]
    assert tool.returncode == 0, errors
    assert_even(cluster, "ab")
    assert_kept(cluster, keys)


def test_a_rebalance_gives_up_on_a_target_that_stays_down(slow_cluster, begin_rebalance):
    cluster = slow_cluster
    target = cluster.add_shards(a=2, b=1)["b"][0]
    keys = fill(cluster)
    tool = begin_rebalance(cluster, cluster.any_node())
    target.kill()
    errors = tool.communicate(timeout=120)[1]
    assert tool.returncode == 1 and "Shard b is down" in errors and "\n0 of " in errors, errors
    assert_kept(cluster, keys)


def test_failover(cluster):
    first, second, third = cluster.add_shards(a=3)["a"]
    keys = fill(cluster, 20)
    assert operate(cluster, "failover", "a", "--to", address(third)).startswith(f"{address(third)} is the primary of a, and")
    assert third.call("BF.ADD", keys[0], "new") == 1
    assert "already" in operate(cluster, "failover", "a", "--to", address(third))
    assert address(second) in refusal(cluster, "failover", "a", "--to", "127.0.0.1:1")
    assert "no loss need be accepted" in refusal(cluster, "failover", "a", "--accept-loss")
    second.kill()
    cluster.settle()
    assert "does not answer" in refusal(cluster, "failover", "a", "--to", address(second))
    operate(cluster, "failover", "a")
    assert cluster.primary("a") is first
    assert_kept(cluster, keys)


def test_accepting_a_loss(cluster):
    primary, stale = cluster.add_shards(a=2)["a"]
    keys = fill(cluster, 20)
    stale.freeze()
    cluster.settle()
    primary.call("BF.ADD", "lost", "item")
    primary.kill()
    stale.thaw()
    empty = cluster.add_node("a")
    wait_for(lambda: "--accept-loss" in refusal(cluster, "failover", "a"))
    choices = refusal(cluster, "failover", "a", "--accept-loss")
    assert f"{address(stale)}, which has 2" in choices and f"{address(empty)}, which has 0 keys" in choices
    assert "must stay stopped" in operate(cluster, "failover", "a", "--accept-loss", "--to", address(stale))
    cluster.settle()
    assert cluster.primary("a") is stale
    assert_kept(cluster, keys)
