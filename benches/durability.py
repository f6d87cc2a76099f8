"""Measures the cost of snapshots and restarts: python3 benches/durability.py DIR

Starts the release binary with its data under DIR, which should be on the disk that you want to measure. One client
sends batches of new items without pause, and a single check after each batch. A stall shows up as the slowest request.
Needs Linux, to read the peak memory and to evict files from the page cache.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from support import BINARY, free_port

GIBIBYTE_CAPACITY = 796_300_000
SMALL_FILTERS = 1_000_000
ROUNDS = 5


class Server:
    def __init__(self, directory: Path) -> None:
        port = free_port()
        # Snapshots are taken only on request, so that each one can be measured.
        flags = ["--port", str(port), "--dir", str(directory), "--save", "", "--auto-aof-rewrite-percentage", "0"]
        started = time.perf_counter()
        self.process = subprocess.Popen([BINARY, *flags], stdout=subprocess.PIPE)
        assert self.process.stdout and any(b"Ready to accept" in line for line in self.process.stdout)
        self.start_seconds = time.perf_counter() - started
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.replies = self.socket.makefile("rb")

    def exchange(self, request: bytes | bytearray, reply_bytes: int) -> float:
        """Sends the request, reads its reply, and returns the elapsed seconds."""
        started = time.perf_counter()
        self.socket.sendall(request)
        reply = self.replies.read(reply_bytes)
        assert b"-" not in reply, reply[:200]
        return time.perf_counter() - started

    def ask(self, command: str) -> bytes:
        self.socket.sendall(f"{command}\r\n".encode())
        line = self.replies.readline()
        assert not line.startswith(b"-"), line
        return self.replies.read(int(line[1:]) + 2) if line.startswith(b"$") else line

    def memory(self, field: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()


def add_to_large(server: Server) -> float:
    request = bytearray(b"*1002\r\n$7\r\nBF.MADD\r\n$5\r\nlarge\r\n" + b"$16\r\n0123456789abcdef\r\n" * 1_000)
    for column in range(6):
        request[36 + column :: 23] = os.urandom(1_000)
    return max(server.exchange(request, 4_007), server.exchange(b"BF.EXISTS large a\r\n", 4))


def add_to_keys(server: Server, keys: list[int]) -> float:
    item = os.urandom(6).hex()
    return server.exchange("".join(f"BF.ADD f:{key} {item}\r\n" for key in keys).encode(), 4 * len(keys))


def add_to_random_keys(server: Server, first: int, count: int) -> float:
    return add_to_keys(server, [first + int.from_bytes(os.urandom(5)) % count for _ in range(100)])


def watch_snapshots(title: str, server: Server, load: Callable[[], float]) -> None:
    seconds, stalls, quiet, growth = [], [], [], []
    for _ in range(ROUNDS):
        latencies = [load() for _ in range(2_000)]
        quiet.append(max(latencies))
        # Writing 5 resets the process's peak resident memory (VmHWM).
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        before, started, latencies = server.memory("VmRSS"), time.perf_counter(), []
        server.ask("BGSAVE")
        while b"rdb_bgsave_in_progress:1" in server.ask("INFO persistence"):
            latencies += [load() for _ in range(50)]
        seconds.append(time.perf_counter() - started)
        stalls.append(max(latencies))
        growth.append(server.memory("VmHWM") / before - 1)

    def spread(values: list[float]) -> str:
        return f"{statistics.median(values) * 1e3:.1f} ms (worst round {max(values) * 1e3:.1f})"

    print(f"{title}: a snapshot takes {statistics.median(seconds):.1f} s and up to {max(growth):.1%} more memory")
    print(f"  slowest request: {spread(stalls)}; before the snapshot: {spread(quiet)}")


def evict(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_restarts(directory: Path) -> None:
    def read() -> float:
        started = time.perf_counter()
        subprocess.run(["cat", *directory.iterdir()], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    def restart() -> float:
        server = Server(directory)
        server.stop()
        return server.start_seconds

    size = sum(path.stat().st_size for path in directory.iterdir())
    for source in ["the disk", "the page cache"]:
        times: dict[Callable[[], float], list[float]] = {read: [], restart: []}
        for _ in range(ROUNDS):
            for step, seconds in times.items():
                if source == "the disk":
                    evict(directory)
                seconds.append(step())
        reading, starting = map(statistics.median, times.values())
        print(f"  {size / 1e6:.0f} MB from {source}: cat {reading:.2f} s, a restart {starting:.2f} s, {starting / reading:.2f}x")


def large_filter(directory: Path) -> None:
    server = Server(directory)
    try:
        server.ask(f"BF.RESERVE large 0.01 {GIBIBYTE_CAPACITY}")
        # Add enough items to write to every page, because a snapshot skips pages that were never written.
        for _ in range(5_000):
            add_to_large(server)
        watch_snapshots("One filter of 1 GiB", server, lambda: add_to_large(server))
    finally:
        server.stop()
    time_restarts(directory)


def small_filters(directory: Path) -> None:
    server = Server(directory)
    try:
        for first in range(0, SMALL_FILTERS, 1_000):
            add_to_keys(server, list(range(first, first + 1_000)))
        watch_snapshots("1M small filters, adds", server, lambda: add_to_random_keys(server, 0, SMALL_FILTERS))
        server.ask("SAVE")
        server.stop()
        time_restarts(directory)
        server = Server(directory)
        watch_snapshots("1M small filters, new keys", server, lambda: add_to_random_keys(server, SMALL_FILTERS, 1 << 40))
    finally:
        server.stop()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for scenario in [large_filter, small_filters]:
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
            scenario(Path(scratch))
