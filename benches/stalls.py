"""Measures how long other clients wait during long commands and scripts: python3 benches/stalls.py [CASE...]

Four processes send PING, INFO, BF.EXISTS and BF.ADD every 10 ms, through as many connections as the server has threads.
The checks and adds are pipelines over enough keys to reach every shard. The log is on. The figures include the time that
the probes wait for a core, so use an idle machine, and compare them with the baseline.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.synchronize import Event
from typing import Any

from cases import Result, choose, run
from shapes import NUMBER, SMALL, create_large, numbered
from support import Server, start
from wire import Connection, ErrorReply, encode, encode_with_items, first_error

PROBES = ["PING", "INFO", "BF.EXISTS", "BF.ADD"]
OTHER_KEYS = [f"other:{number}" for number in range(512)]
LARGE_MIB = 514
STALL_MS = 100
# One script that runs to the default lua-time-limit, and as long again to spare.
SCRIPT_SECONDS = 2
BUSY_SECONDS = 5
ENDLESS_SCRIPTS = encode("EVAL", "while true do end", 0) * 15
FORK = multiprocessing.get_context("fork")

FLAGS = ["--maxmemory", "4gb", "--maxmemory-clients", "3gb", "--proto-max-bulk-len", "1gb"]
threads = os.cpu_count() or 1


@contextmanager
def fresh() -> Iterator[tuple[Server, Connection]]:
    with start(*FLAGS, "--io-threads", str(threads)) as server:
        control = Connection(server.port)
        control.load(encode("BF.RESERVE", key, 0.01, 10_000) for key in OTHER_KEYS)
        yield server, control


def probe(name: str, keys: list[str], connections: list[Connection], stop: Event, longest: Any) -> None:
    commands = [encode(name, key, NUMBER) for key in keys] if name.startswith("BF.") else [encode(name)]
    requests = numbered(b"".join(commands), itertools.count())
    while not stop.wait(0.01):
        for connection, request in zip(connections, requests, strict=False):
            started = time.perf_counter()
            connection.socket.sendall(request)
            for _ in commands:
                connection.read()
            longest.value = max(longest.value, time.perf_counter() - started)


def longest_waits(port: int, work: Callable[[], object], bound: float | None, keys: list[str] = OTHER_KEYS) -> Result:
    stop, waits = FORK.Event(), {name: FORK.Value("d", 0) for name in PROBES}
    processes = [
        FORK.Process(target=probe, args=(name, keys, [Connection(port) for _ in range(threads)], stop, waits[name]))
        for name in PROBES
    ]
    for process in processes:
        process.start()
    try:
        time.sleep(0.2)
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        # The server may still be writing the log, or freeing memory.
        time.sleep(1)
    finally:
        stop.set()
        for process in processes:
            process.join()
    if any(process.exitcode for process in processes):
        raise RuntimeError("a probe got an error")
    note = "  ".join(f"{name} {wait.value * 1e3:<5.0f}" for name, wait in waits.items())
    return Result(max(wait.value for wait in waits.values()) * 1e3, "ms", bound, f"{note}  took {seconds:.1f} s")


def during(prepare: Callable[[Connection], bytes], bound: float | None = STALL_MS) -> Result:
    """Measures the waits while the server runs the requests that `prepare` returns."""
    with fresh() as (server, control):
        requests = prepare(control)
        while control.info()["rdb_bgsave_in_progress"] == "1":
            time.sleep(0.1)

        def work() -> None:
            replies = control.pipeline(requests)
            # A dump is binary, and may hold anything.
            if not replies.startswith(b"$") and (error := first_error(replies)):
                raise ErrorReply(error)

        return longest_waits(server.port, work, bound)


def baseline() -> Result:
    with fresh() as (server, _):
        return longest_waits(server.port, partial(time.sleep, 3), STALL_MS)


def on_large(requests: bytes, control: Connection) -> bytes:
    create_large(control, "large", LARGE_MIB)
    return requests


def on_many_keys(requests: bytes, control: Connection) -> bytes:
    control.load(numbered(SMALL, range(1_000_000)))
    return requests


def restore(control: Connection) -> bytes:
    create_large(control, "large", LARGE_MIB)
    return encode("RESTORE", "restored", 0, control.ask("DUMP", "large"))


def huge_madd(control: Connection) -> bytes:
    control.ask("BF.RESERVE", "large", 0.01, 10_000_000)
    return encode_with_items("BF.MADD", "large", items=range(5_000_000))


def long_chain(control: Connection) -> bytes:
    control.ask("BF.RESERVE", "chain", 0.01, 1, "EXPANSION", 1)
    control.ask("BF.MADD", "chain", *range(4_000))
    return encode_with_items("BF.MEXISTS", "chain", items=range(10_000, 110_000))


def behind_scripts() -> Result:
    with fresh() as (server, control):
        # With one key, a probe needs only one turn.
        return longest_waits(server.port, partial(control.pipeline, ENDLESS_SCRIPTS), SCRIPT_SECONDS * 1e3, OTHER_KEYS[:1])


def kill_scripts() -> Result:
    with fresh() as (server, control):
        runner = Connection(server.port)
        runner_id = runner.ask("CLIENT", "ID")
        runner.socket.sendall(ENDLESS_SCRIPTS)
        time.sleep(0.2)
        started = time.perf_counter()
        control.ask("CLIENT", "KILL", "ID", runner_id)
        answered = []
        # If the scripts went on, each of these checks would wait for one.
        for _ in range(5):
            control.ask("BF.EXISTS", OTHER_KEYS[0], "a")
            answered.append(time.perf_counter() - started)
            time.sleep(0.01)
        return Result(answered[-1], "s", SCRIPT_SECONDS, f"from CLIENT KILL to the fifth check; the first: {answered[0]:.2f} s")


def terminate_scripts() -> Result:
    with fresh() as (server, control):
        control.socket.sendall(ENDLESS_SCRIPTS)
        time.sleep(0.2)
        started = time.perf_counter()
        server.process.terminate()
        if status := server.process.wait(60):
            raise RuntimeError(f"the server ended with status {status}")
        return Result(time.perf_counter() - started, "s", SCRIPT_SECONDS, "from SIGTERM to the exit")


def warm(loop: str, arguments: int) -> Result:
    script = f"{loop} return redis.call('EXPIRE', KEYS[1], 600)"
    request = encode_with_items("EVAL", script, 1, "warm", items=range(arguments))
    with fresh() as (_, control):
        started = time.perf_counter()
        control.exchange(request)
        seconds = time.perf_counter() - started
        if control.ask("TTL", "warm") <= 0:
            raise RuntimeError("the filter has no expiry")
        return Result(seconds, "s", None, f"{control.ask('BF.CARD', 'warm')} items were new")


def first_busy() -> Result:
    with fresh() as (server, control):
        other = Connection(server.port, timeout=3 * BUSY_SECONDS)
        started = time.perf_counter()
        control.socket.sendall(encode("EVAL", "redis.call('BF.ADD', KEYS[1], 'a') while true do end", 1, "warm"))
        time.sleep(0.2)
        try:
            other.ask("BF.EXISTS", OTHER_KEYS[0], "a")
        except ErrorReply as error:
            if not str(error).startswith("BUSY"):
                raise
            return Result(time.perf_counter() - started, "s", BUSY_SECONDS + 1, "until a waiting check gets BUSY")
        return Result(math.inf, "s", BUSY_SECONDS + 1, f"no BUSY: the script ended after {time.perf_counter() - started:.1f} s")


COPY = encode("COPY", "large", "copy")
CASES: dict[str, Callable[[], Result]] = {
    "baseline": baseline,
    "copy": partial(during, partial(on_large, COPY)),
    "merge": partial(during, partial(on_large, encode("BF.MERGE", "union", "large"))),
    "dump": partial(during, partial(on_large, encode("DUMP", "large"))),
    "restore": partial(during, restore),
    "scan": partial(during, partial(on_many_keys, encode("SCAN", 0, "COUNT", 1_000_000_000))),
    "keys": partial(during, partial(on_many_keys, encode("KEYS", "*"))),
    "command-docs": partial(during, lambda _: encode("COMMAND", "DOCS", *["bf.insert"] * 300_000)),
    "copy-in-multi": partial(during, partial(on_large, encode("MULTI") + COPY + encode("EXEC")), None),
    "huge-madd": partial(during, huge_madd, None),
    "long-chain": partial(during, long_chain, None),
    "behind-scripts": behind_scripts,
    "kill-scripts": kill_scripts,
    "terminate-scripts": terminate_scripts,
    "script-adds": partial(warm, "for n = 1, 10000000 do redis.call('BF.ADD', KEYS[1], n) end", 0),
    "script-arguments": partial(warm, "for n = 1, #ARGV do redis.call('BF.ADD', KEYS[1], ARGV[n]) end", 1_000_000),
    "first-busy": first_busy,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--io-threads", type=int, default=threads, metavar="N", help="default: one for each core")
    options = choose(parser, CASES)
    threads = options.io_threads
    run(CASES, options.cases)
