"""Measures what a cluster costs, how long a shard pauses, and a rebalance: python3 benches/sharding.py [waiting] [failover] [rebalance]

It needs etcd on the PATH. All servers have their log on, with appendfsync everysec, and the default cluster-node-timeout.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, pairwise
from typing import Any

import support
from redis import Redis, RedisCluster, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from support import MIB, Server, free_port, start, wait_until

OTHER_CORES = f"1-{(os.cpu_count() or 2) - 1}"
WORKLOADS = ["fill", "pipeline-add", "single-add"]


def connect(server: Server, timeout: float = 30) -> Redis:
    return Redis(port=server.port, socket_timeout=timeout, retry=Retry(NoBackoff(), 0))


def status(node: Server) -> Any:
    return json.loads(connect(node).execute_command("MAYHOLD.CLUSTER", "STATUS"))


def is_serving(node: Server) -> bool:
    with suppress(RedisError):
        return bool(status(node)["is_serving"])
    return False


@contextmanager
def etcd() -> Iterator[str]:
    url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    flags = ["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer]
    flags += ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(["etcd", "--data-dir", directory, *flags], stderr=subprocess.DEVNULL) as process,
    ):
        try:
            yield url
        finally:
            process.kill()


def start_shard(stack: ExitStack, url: str, name: str, cores: tuple[str, str] = ("", "")) -> list[Server]:
    """Returns the primary and its replica, once that is in sync."""
    nodes = []
    for pinned in cores:
        nodes.append(stack.enter_context(start("--cluster-etcd", url, "--cluster-shard", name, cores=pinned)))
        wait_until(lambda: is_serving(nodes[-1]), 120, "the cluster has not settled")
    return nodes


def measure_waiting(rounds: int) -> None:
    """The primaries run on core 0. The load generator, the replicas and etcd share the other cores."""
    with ExitStack() as stack:
        primaries = [stack.enter_context(start("--min-replicas-to-ack", acks, cores="0")) for acks in "01"]
        for primary in primaries:
            stack.enter_context(start("--replicaof", "127.0.0.1", str(primary.port), cores=OTHER_CORES))
            connect(primary).wait(1, 0)
        primaries.append(start_shard(stack, stack.enter_context(etcd()), "a", ("0", OTHER_CORES))[0])
        for name, primary in zip(["min-replicas-to-ack 1", "a shard of two nodes"], primaries[1:], strict=True):
            print(f"An asynchronous replica, and {name}:", flush=True)
            urls = [f"redis://127.0.0.1:{server.port}" for server in (primaries[0], primary)]
            options = ["--only", ",".join(WORKLOADS), "--items", "20000000", "--rounds", str(rounds)]
            subprocess.run(["taskset", "-c", OTHER_CORES, support.BINARY, "bench", *urls, *options], check=True)


@contextmanager
def repeating(action: Callable[[int], object]) -> Iterator[list[float]]:
    """Calls `action` without pause, and yields the growing list of the times at which it succeeded."""
    times: list[float] = []
    done = threading.Event()

    def repeat() -> None:
        for number in count():
            if done.is_set():
                return
            try:
                action(number)
                times.append(time.monotonic())
            except RedisError:
                time.sleep(0.005)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


def longest_gap(*series: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(sorted(moment for times in series for moment in times)))


def pause_after(fault: Callable[[Server, Server], object]) -> tuple[float, float]:
    """Returns for how long no node of the shard answered a check, and for how long none acknowledged an add."""
    with ExitStack() as stack:
        nodes = start_shard(stack, stack.enter_context(etcd()), "a")

        def load(command: str, node: Server) -> list[float]:
            client = connect(node, timeout=8)
            return stack.enter_context(repeating(lambda item: client.execute_command(command, "seen", item)))

        checks, adds = ([load(command, node) for node in nodes] for command in ("BF.EXISTS", "BF.ADD"))
        time.sleep(1)
        fault(*nodes)
        time.sleep(10)
        if max(moment for times in adds for moment in times) < time.monotonic() - 1:
            raise RuntimeError("the shard has not recovered")
        return longest_gap(*checks), longest_gap(*adds)


def measure_failover(rounds: int) -> None:
    faults: dict[str, Callable[[Server, Server], object]] = {
        "The primary is killed": lambda primary, _: primary.process.kill(),
        "The primary freezes": lambda primary, _: primary.process.send_signal(signal.SIGSTOP),
        "The primary gets SIGTERM": lambda primary, _: primary.process.terminate(),
        "A planned failover": lambda primary, _: connect(primary).execute_command("MAYHOLD.CLUSTER", "FAILOVER", "a"),
        "The replica is killed": lambda _, replica: replica.process.kill(),
        "The replica freezes": lambda _, replica: replica.process.send_signal(signal.SIGSTOP),
        "The replica gets SIGTERM": lambda _, replica: replica.process.terminate(),
    }
    for name, fault in faults.items():
        checks, adds = zip(*(pause_after(fault) for _ in range(rounds)), strict=True)
        medians = f"checks pause for {statistics.median(checks):.2f} s, adds for {statistics.median(adds):.2f} s"
        print(f"{name}: {medians}, and at most {max(adds):.2f} s", flush=True)


def fill_large(client: Redis) -> None:
    for number in range(64):
        client.execute_command("BF.RESERVE", f"large:{number}", 0.01, 25_000_000)
        # Enough items to write to every page, because pages that were never written are not sent.
        client.execute_command("BF.MADD", f"large:{number}", *range(40_000))


def fill_small(client: Redis) -> None:
    for first in range(0, 1_000_000, 10_000):
        pipeline = client.pipeline(transaction=False)
        for number in range(first, first + 10_000):
            pipeline.execute_command("BF.ADD", f"small:{number}", "apple")
        pipeline.execute()


def rebalance_under_load(fill: Callable[[Redis], None]) -> dict[str, float]:
    with ExitStack() as stack:
        url = stack.enter_context(etcd())
        source, target = (start_shard(stack, url, name)[0] for name in "ab")
        fill(connect(source))
        client = stack.enter_context(RedisCluster("127.0.0.1", source.port))

        def add(batch: int) -> None:
            client.execute_command("BF.MADD", f"load:{batch % 64}", *range(batch * 100, batch * 100 + 100))

        times = stack.enter_context(repeating(add))
        started = time.monotonic()
        tool = [support.BINARY, "cluster", "rebalance", "--url", f"redis://127.0.0.1:{source.port}"]
        summary = subprocess.run(tool, check=True, capture_output=True, text=True)
        seconds = time.monotonic() - started
        source_status, target_status = status(source), status(target)
        print((summary.stderr + summary.stdout).strip().splitlines()[-1], flush=True)
        time.sleep(2)
        return {
            "MiB moved": target_status["used_memory"] / MIB,
            "keys moved": target_status["keys"],
            "seconds": seconds,
            "ms of the last hold": source_status["last_hold_microseconds"] / 1e3,
            "ms of the client's longest wait": longest_gap(times) * 1e3,
        }


def measure_rebalance(rounds: int) -> None:
    for name, fill in [("64 filters of 32 MiB", fill_large), ("1M filters of one item", fill_small)]:
        results = [rebalance_under_load(fill) for _ in range(rounds)]
        for figure in results[0]:
            values = [result[figure] for result in results]
            print(f"{name}, {figure}: median {statistics.median(values):.1f}, most {max(values):.1f}")


if __name__ == "__main__":
    parts = {"waiting": measure_waiting, "failover": measure_failover, "rebalance": measure_rebalance}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    options = support.parse_options(parser)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for part in options.parts or parts:
        parts[part](options.rounds)
