"""Cluster clients, side by side.

Each runs in a worker, which adds item after item to its keys, and checks each one. It prints a line for each: `added KEY ITEM`,
`denied KEY ITEM` if the check has answered 0, or `error TEXT`. The workers have only the settings that they need for a failover.
"""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import redis
from conftest import BINARY, run, wait_for

HERE = Path(__file__).parent
KEY_COUNT = 16
COMMANDS = {
    "redis-py": (sys.executable, HERE / "cluster_client.py"),
    "redis-py-pipeline": (sys.executable, HERE / "cluster_client.py"),
    "redis-py-asyncio": (sys.executable, HERE / "cluster_client.py"),
    "redis-py-asyncio-pipeline": (sys.executable, HERE / "cluster_client.py"),
    "node-redis": ("node", HERE / "cluster_client.js"),
    "phpredis": ("php", HERE / "cluster_client.php"),
    # `cargo test` builds it, as does `cargo build --example cluster_client`.
    "rust": (BINARY.parents[1] / "debug/examples/cluster_client",),
    "redis-cli": (sys.executable, HERE / "cluster_client_cli.py"),
}


class Worker:
    def __init__(self, spawn, directory, name, ports):
        self.name = name
        self.log = directory / f"{name}.log"
        environment = {**os.environ, "NODE_PATH": "/usr/share/nodejs:/usr/lib/nodejs"}
        with self.log.open("w") as log:
            self.process = spawn(*COMMANDS[name], name, *ports, stdout=log, stderr=subprocess.STDOUT, env=environment)

    def lines(self, kind):
        """Leaves out the last line, which may be incomplete."""
        return [line.removeprefix(kind) for line in self.log.read_text().split("\n")[:-1] if line.startswith(kind)]

    def items(self):
        assert self.process.poll() is None, f"{self.name} has exited:\n{self.log.read_text()[-3000:]}"
        items = defaultdict(list)
        for key, item in map(str.split, self.lines("added")):
            items[key].append(item)
        return items


@pytest.fixture
def start_workers(spawn, tmp_path):
    workers = []

    def start_workers(*ports):
        workers.extend(Worker(spawn, tmp_path, name, ports) for name in COMMANDS)
        return workers

    yield start_workers
    for worker in workers:
        print(worker.name, "has added", len(worker.lines("added")), *dict.fromkeys(worker.lines("error")), sep="\n   ")


def wait_for_progress(workers):
    """Waits for two more items in each key, since the first may have been added earlier."""
    for worker, before in [(worker, worker.items()) for worker in workers]:

        def has_gone_on(worker=worker, before=before):
            return sum(len(items) >= len(before[key]) + 2 for key, items in worker.items().items()) == KEY_COUNT

        wait_for(has_gone_on, seconds=60)


def with_errors(workers):
    return {worker.name for worker in workers if worker.lines("error")}


def assert_nothing_lost(workers, port):
    with redis.RedisCluster("127.0.0.1", port) as client:
        for worker in workers:
            assert worker.lines("denied") == []
            for key, items in worker.items().items():
                assert all(client.bf().mexists(key, *items)), key


def assert_check_passes(port, primaries):
    report = run("redis-cli", "--cluster", "check", f"127.0.0.1:{port}")
    assert "[OK] All nodes agree" in report and "[OK] All 16384 slots covered" in report
    assert f"in {primaries} masters" in report and "[WARNING]" not in report


def benchmark(port, *flags):
    return ["nice", "redis-benchmark", "-p", port, "-q", "-c", 3, *flags]


def assert_benchmark_counts(port, *flags):
    """Every request raises a counter, so their sum shows that none was lost."""
    assert "requests per second" in run(*benchmark(port, *flags, "-n", 500, "INCR", "counter:{tag}"))
    with redis.RedisCluster("127.0.0.1", port) as client:
        assert 500 <= sum(int(client.get(key)) for key in client.scan_iter("counter:*", count=1000)) <= 504


def test_a_cluster_of_one_node(start, start_workers):
    port = start("--cluster-enabled", "yes").port
    workers = start_workers(port)
    wait_for_progress(workers)
    assert not with_errors(workers)
    assert_nothing_lost(workers, port)
    assert_check_passes(port, primaries=1)
    # With --cluster, redis-benchmark refuses any cluster that has only one primary.
    assert_benchmark_counts(port)


def test_a_rebalance_and_two_failovers(start_cluster, start_workers, spawn):
    # The default, which decides whose retries last long enough.
    cluster = start_cluster(timeout_ms=3000)
    cluster.add_shards(a=2, b=2, c=1)
    survivor = cluster.primary("c").port
    # redis-benchmark uses only the primaries that have slots when it starts.
    cluster.move("0-99", "b")
    cluster.move("100-199", "c")
    workers = start_workers(*(node.port for node in cluster.nodes))
    load = spawn(
        *benchmark(survivor, "--cluster", "-l", "-n", 1000, "-r", 10**9, "BF.ADD", "load:{tag}", "__rand_int__"),
        stdout=subprocess.DEVNULL,
    )
    wait_for_progress(workers)

    cluster.tool("cluster", "rebalance")
    wait_for_progress(workers)
    assert with_errors(workers) <= {"phpredis"}
    assert_check_passes(survivor, primaries=3)
    # redis-benchmark follows slots, but exits when a primary changes.
    assert load.poll() is None
    load.kill()

    cluster.tool("cluster", "failover", "a")
    wait_for_progress(workers)
    assert with_errors(workers) <= {"phpredis"}

    cluster.settle()
    cluster.primary("a").kill()
    cluster.settle()
    wait_for_progress(workers)
    assert_nothing_lost(workers, survivor)
    assert_check_passes(survivor, primaries=3)
    assert_benchmark_counts(survivor, "--cluster")
