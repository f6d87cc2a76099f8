"""Measures the search for filters in trouble among a million: python3 benches/top.py [CASE...]

The `time` cases give the slowest of MAYHOLD.TOP's rankings, and the `waits` cases the longest wait of other clients, as in stalls.py.
The `mixed` filters have 20,000 shapes of all kinds. With `full`, they are also left 4 kB of maxmemory.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cases import Result, choose, run
from shapes import SMALL, numbered
from stalls import STALL_MS, fresh, longest_waits
from support import Server
from wire import Connection, encode, encode_with_items

FILTERS = 1_000_000
RANKINGS = ["BY fill", "BY memory", "BY rate", "BY checks", "BY refused", "ATRISK", "MATCH *1*2* COUNT 1000"]
IDLE_SECONDS = 120


def mixed(number: int) -> bytes:
    key, capacity, rate = f"tenant:{number:08}:seen-today", 4 + number // 5 % 1_000, 10 ** -(2 + number // 5_000 % 4)
    if number % 5 == 0:
        return encode("CF.RESERVE", key, capacity, "ERROR", rate) + encode("CF.ADD", key, "a")
    options = ["", "NONSCALING", "WINDOW 3600", "EXPANSION 4"][number % 5 - 1].split()
    return encode_with_items(
        "BF.INSERT", key, "CAPACITY", capacity, "ERROR", rate, *options, "ITEMS", items=range(min(capacity, 10))
    )


@contextmanager
def filled(shape: str) -> Iterator[tuple[Server, Connection]]:
    with fresh() as (server, control):
        control.ask("CONFIG", "SET", "save", "", "appendonly", "no")
        control.load(numbered(SMALL, range(FILTERS)) if shape == "small" else map(mixed, range(FILTERS)))
        if shape == "full":
            control.ask("CONFIG", "SET", "maxmemory", int(control.info()["used_memory"]) + 4_000)
        yield server, control


def rank(control: Connection, options: str) -> float:
    started = time.perf_counter()
    control.ask("MAYHOLD.TOP", *options.split())
    return time.perf_counter() - started


def slowest(shape: str) -> Result:
    with filled(shape) as (_, control):
        seconds = {options: max(rank(control, options) for _ in range(3)) for options in RANKINGS}
        return Result(max(seconds.values()), "s", 1, ", ".join(f"{options} {took:.2f}" for options, took in seconds.items()))


def waits(shape: str, rounds: int) -> Result:
    with filled(shape) as (server, control):
        if not rounds:
            return longest_waits(server.port, partial(time.sleep, 3), STALL_MS)
        return longest_waits(server.port, lambda: [rank(control, options) for options in RANKINGS * rounds], STALL_MS)


def idle() -> Result:
    def processor_seconds(server: Server) -> float:
        user, system = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    with filled("small") as (server, _):
        before = processor_seconds(server)
        time.sleep(IDLE_SECONDS)
        return Result(
            processor_seconds(server) - before, "s", None, f"of processor time in {IDLE_SECONDS} s, with all background jobs"
        )


CASES: dict[str, Callable[[], Result]] = {
    **{f"time-{shape}": partial(slowest, shape) for shape in ["small", "mixed", "full"]},
    "waits-baseline": partial(waits, "small", 0),
    **{f"waits-{shape}": partial(waits, shape, 3) for shape in ["small", "mixed"]},
    "idle": idle,
}

if __name__ == "__main__":
    run(CASES, choose(argparse.ArgumentParser(description=__doc__), CASES).cases)
