"""Measures a full sync of 1 GiB under a full write load: python3 benches/full_sync.py

A replica attaches while `mayhold bench` fills the filter. One full sync must be enough, the replica must catch up and stay
online, and both servers must end with the same filter. The primary runs on core 0, and the load generator and the replica
share the other cores. Where few cores keep the load low, a smaller --repl-buffer-limit stands in for a faster machine.
"""

import argparse
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from support import parse_options, start
from wire import Connection

OTHER_CORES = f"1-{(os.cpu_count() or 2) - 1}"
GIBIBYTE_CAPACITY = 796_300_000
# Enough items to write to every page, because a snapshot skips pages that were never written.
WRITTEN_ITEMS = 4_000_000
GIVE_UP_SECONDS = 60
STEADY_SECONDS = 5
# The end of a chunk tells which dump it belongs to, and so differs between servers.
CHUNK_TRAILER_BYTES = 32


@contextmanager
def full_load(binary: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    fill = [binary, "bench", f"redis://127.0.0.1:{port}", "--only", "fill", "--rounds", "1", "--items", str(GIBIBYTE_CAPACITY)]
    with subprocess.Popen(["taskset", "-c", OTHER_CORES, *fill], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as load:
        try:
            yield load
        finally:
            load.kill()


def written_filter(primary: Connection, load: subprocess.Popen[bytes]) -> bytes:
    while load.poll() is None:
        for key in primary.ask("KEYS", "bench:*"):
            if primary.ask("BF.CARD", key) >= WRITTEN_ITEMS:
                return bytes(key)
        time.sleep(0.1)
    sys.exit("The load generator failed.")


def seconds_until_steady(primary: Connection, key: bytes, markers: list[str]) -> float | None:
    """Returns when the replica first confirmed an add, if it then stayed online. Appends the items that it adds to `markers`."""
    started, online = time.perf_counter(), None
    while online is not None or time.perf_counter() < started + GIVE_UP_SECONDS:
        markers.append(f"marker:{len(markers)}")
        primary.ask("BF.ADD", key, markers[-1])
        confirmed = primary.ask("WAIT", 1, 500)
        elapsed = time.perf_counter() - started
        if "state=online" not in primary.info().get("slave0", ""):
            online = None
        elif confirmed and online is None:
            online = elapsed
        elif online is not None and elapsed > online + STEADY_SECONDS:
            return online
        time.sleep(0.1)
    return None


def contents(server: Connection, key: bytes, markers: list[str]) -> tuple[int, bool, int]:
    """Returns the filter's item count, whether it has all the markers, and a checksum of its bits."""
    checksum, (iterator, _) = 0, server.ask("BF.SCANDUMP", key, 0)
    while iterator:
        iterator, chunk = server.ask("BF.SCANDUMP", key, iterator)
        checksum = zlib.crc32((chunk or b"")[:-CHUNK_TRAILER_BYTES], checksum)
    return server.ask("BF.CARD", key), all(server.ask("BF.MEXISTS", key, *markers)), checksum


def main(binary: str, buffer_limit: str) -> bool:
    with start("--repl-buffer-limit", buffer_limit, cores="0") as server, full_load(binary, server.port) as load:
        primary = Connection(server.port)
        key, markers = written_filter(primary, load), list[str]()
        started, items_before = time.perf_counter(), primary.ask("BF.CARD", key)
        with start("--replicaof", "127.0.0.1", str(server.port), cores=OTHER_CORES) as replica:
            seconds = seconds_until_steady(primary, key, markers)
            if load.poll() is not None:
                sys.exit("The load ended before the measurement did.")
            rate = (primary.ask("BF.CARD", key) - items_before) / (time.perf_counter() - started)
            syncs = int(primary.info()["sync_full"])
            load.kill()
            print("online after    ", f"{seconds:.1f} s" if seconds is not None else f"not within {GIVE_UP_SECONDS} s")
            print("full syncs      ", syncs)
            print("load            ", f"{rate / 1e6:.1f} million items a second")
            print("primary's peak  ", f"{server.memory('VmHWM'):.0f} MiB", flush=True)
            # Adds that were under way must come before the last one.
            time.sleep(1)
            primary.ask("BF.ADD", key, "last")
            same = bool(primary.ask("WAIT", 1, GIVE_UP_SECONDS * 1_000))
            if same:
                expected = contents(primary, key, markers)
                same = expected[1] and contents(Connection(replica.port), key, markers) == expected
            print("same answers    ", "yes" if same else "NO")
    return seconds is not None and syncs == 1 and same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repl-buffer-limit", default="256mb", metavar="SIZE", help="default: 256mb, as in the server")
    options = parse_options(parser)
    sys.exit(not main(options.binary, options.repl_buffer_limit))
