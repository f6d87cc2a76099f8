"""Measures a replica's lag under full load, its cost to the primary, and a full sync: python3 benches/replication.py

The primary runs on core 0. The load generator and the replica share the other cores. Both servers have their log on,
with appendfsync everysec.
"""

import os
import statistics
import subprocess
import time
from contextlib import ExitStack
from typing import Any

from redis import Redis
from support import BINARY, server

ITEMS = 50_000_000
ROUNDS = 5
OTHER_CORES = f"1-{(os.cpu_count() or 2) - 1}"
GIBIBYTE_CAPACITY = 796_300_000


def info(client: Redis) -> Any:
    return client.info()


def cpu_seconds(client: Redis) -> float:
    figures = info(client)
    return float(figures["used_cpu_sys"] + figures["used_cpu_user"])


def under_load(has_replica: bool) -> dict[str, float]:
    with server(cores="0") as port, ExitStack() as stack:
        primary = Redis(port=port)
        lags: list[float] = []
        if has_replica:
            stack.enter_context(server("--replicaof", "127.0.0.1", str(port), cores=OTHER_CORES))
        primary.wait(int(has_replica), 0)
        fill = [BINARY, "bench", f"redis://127.0.0.1:{port}", "--only", "fill", "--rounds", "1", "--items", str(ITEMS)]
        started, cpu_before = time.perf_counter(), cpu_seconds(primary)
        with subprocess.Popen(
            ["taskset", "-c", OTHER_CORES, *fill], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as load:
            while load.poll() is None:
                primary.execute_command("BF.ADD", "probe", len(lags))
                answered = time.perf_counter()
                primary.wait(int(has_replica), 0)
                lags.append(time.perf_counter() - answered)
                time.sleep(0.01)
        assert load.returncode == 0
        return {
            "million items a second": ITEMS / (time.perf_counter() - started) / 1e6,
            "ns of the primary's CPU an item": (cpu_seconds(primary) - cpu_before) / ITEMS * 1e9,
            "ms for WAIT, median": statistics.median(lags) * 1e3,
            "ms for WAIT, slowest": max(lags) * 1e3,
            "full syncs": info(primary)["sync_full"],
        }


def full_sync() -> None:
    with server(cores="0") as port:
        primary = Redis(port=port)
        primary.execute_command("BF.RESERVE", "large", 0.01, GIBIBYTE_CAPACITY)
        # Add enough items to write to every page, because a snapshot skips pages that were never written.
        for start in range(0, 4_000_000, 10_000):
            primary.execute_command("BF.MADD", "large", *range(start, start + 10_000))
        time.sleep(1)
        before = peak = info(primary)["used_memory_rss"]
        with server("--replicaof", "127.0.0.1", str(port), cores=OTHER_CORES):
            started = time.perf_counter()
            while not primary.wait(1, 50):
                peak = max(peak, info(primary)["used_memory_rss"])
            seconds = time.perf_counter() - started
    print(f"A full sync of 1 GiB: {seconds:.1f} s; the primary's resident memory grows by {(peak - before) / 2**20:.0f} MiB")


if __name__ == "__main__":
    rounds = [(under_load(False), under_load(True)) for _ in range(ROUNDS)]
    for name in rounds[0][0]:
        alone, followed = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        print(f"{name}: {alone:.1f} alone, {followed:.1f} with a replica")
    full_sync()
