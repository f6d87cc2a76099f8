"""Three nodes and three real Sentinels. With `pytest -s`, it prints how long the failover took."""

import itertools
import signal
import threading
import time

import pytest
import redis
from conftest import BINARY, free_port, wait_for
from redis.sentinel import Sentinel

AWAY = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)
DOWN_AFTER_MS = 1_000
# The least rights, as docs/users.md gives them.
USERS = (
    "user replica on >replica-pw +psync\n"
    "user sentinel on >sentinel-pw &__sentinel__:hello +multi +exec +slaveof +ping +subscribe +publish +config|rewrite +role +info"
    " +client|setname +client|kill +script|kill\n"
)


class Writer(threading.Thread):
    """Adds without pause, and notes the items that both replicas have confirmed."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self.client, self.confirmed, self.answered_at, self.is_stopping = client, [], [], False

    def run(self):
        for item in itertools.takewhile(lambda _: not self.is_stopping, itertools.count()):
            try:
                _, replicas = self.client.pipeline(transaction=False).execute_command("BF.ADD", "f", item).wait(2, 20).execute()
            except AWAY:
                time.sleep(0.01)
                continue
            self.answered_at.append(time.monotonic())
            if replicas == 2:
                self.confirmed.append(item)


def start_all(spawn, tmp_path, options=""):
    """Returns the primary's process, a client for each node by its port, and the Sentinels."""
    ports, sentinel_ports = [free_port() for _ in range(3)], [free_port() for _ in range(3)]
    for port in ports:
        role = "" if port == ports[0] else f"replicaof 127.0.0.1 {ports[0]}"
        (tmp_path / f"{port}.conf").write_text(
            f"port {port}\ndir {tmp_path}/{port}\nrequirepass pw\n{USERS}masteruser replica\nmasterauth replica-pw\n{role}\n"
            + options
        )
    primary, *_ = [spawn(BINARY, tmp_path / f"{port}.conf") for port in ports]
    nodes = {port: redis.Redis(port=port, password="pw") for port in ports}
    wait_for(lambda: nodes[ports[0]].wait(2, 100) == 2, AWAY)
    for port in sentinel_ports:
        (tmp_path / f"{port}.conf").write_text(
            f"port {port}\nbind 127.0.0.1\nsentinel monitor filters 127.0.0.1 {ports[0]} 2\n"
            "sentinel auth-user filters sentinel\nsentinel auth-pass filters sentinel-pw\n"
            f"sentinel down-after-milliseconds filters {DOWN_AFTER_MS}\nsentinel failover-timeout filters 5000\n"
        )
        spawn("redis-sentinel", tmp_path / f"{port}.conf")
    sentinel = Sentinel([("127.0.0.1", port) for port in sentinel_ports], sentinel_kwargs={"protocol": 2})

    def knows_all(one):
        view = one.sentinel_master("filters")
        return (view["num-slaves"], view["num-other-sentinels"]) == (2, 2)

    wait_for(lambda: all(map(knows_all, sentinel.sentinels)), AWAY)
    return primary, nodes, sentinel


def test_writes_resume_and_nothing_confirmed_is_lost(spawn, tmp_path):
    primary, nodes, sentinel = start_all(spawn, tmp_path)
    ports = list(nodes)
    writer = Writer(sentinel.master_for("filters", password="pw", socket_timeout=1, retry=None))
    writer.start()
    wait_for(lambda: len(writer.confirmed) > 1_000)

    primary.kill()
    primary.wait()
    killed_at = time.monotonic()
    wait_for(lambda: sentinel.discover_master("filters")[1] != ports[0] and writer.answered_at[-10] > killed_at, AWAY)
    pause = max(later - earlier for earlier, later in itertools.pairwise(writer.answered_at))
    print(f"\nWrites paused for {pause:.2f} s, of which Sentinel waits {DOWN_AFTER_MS / 1000} s by its configuration.")
    before = len(writer.confirmed)

    spawn(BINARY, tmp_path / f"{ports[0]}.conf")
    wait_for(lambda: len(writer.confirmed) > before + 1_000)
    writer.is_stopping = True
    writer.join()
    wait_for(lambda: len({node.dump("f") for node in nodes.values()}) == 1, AWAY)
    for node in nodes.values():
        assert all(node.bf().mexists("f", *writer.confirmed))
        assert node.acl_log() == []
    heir = sentinel.discover_master("filters")[1]
    assert f"replicaof 127.0.0.1 {heir}" in (tmp_path / f"{ports[0]}.conf").read_text()
    assert "replicaof 127" not in (tmp_path / f"{heir}.conf").read_text()


def test_with_the_guards_a_paused_primary_denies_nothing(spawn, tmp_path):
    guards = f"min-replicas-to-ack 1\nmin-replicas-to-read 1\nmin-replicas-timeout {DOWN_AFTER_MS // 2}\n"
    primary, nodes, sentinel = start_all(spawn, tmp_path, guards)
    first = next(iter(nodes))
    client = sentinel.master_for("filters", password="pw", socket_timeout=1, retry=None)
    refusals = (*AWAY, redis.ResponseError)
    wait_for(lambda: client.bf().madd("f", *range(1_000)), refusals)
    stale = nodes[first].connection_pool.get_connection()

    primary.send_signal(signal.SIGSTOP)
    wait_for(lambda: sentinel.discover_master("filters")[1] != first and client.bf().madd("f", "apple"), refusals)
    stale.send_command("BF.EXISTS", "f", "apple")
    primary.send_signal(signal.SIGCONT)

    with pytest.raises(redis.ResponseError, match="out of touch"):
        stale.read_response()
    assert all(wait_for(lambda: client.bf().mexists("f", *range(1_000)), refusals))
