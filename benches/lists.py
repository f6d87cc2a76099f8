"""Measures how fast `mayhold add` loads a file into a new filter: python3 benches/lists.py [CASE...] [--baseline PATH]

The server has its log on. A figure is the median of the rounds, and includes the time to count the lines, unless it is `sized`.
"""

import argparse
import gzip
import os
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import support
from cases import choose
from wire import Connection

LINES = 10_000_000
URL = b"https://example.com/p/%010d"


@dataclass
class ListFile:
    line_format: bytes
    header: bytes = b""
    is_compressed: bool = False
    flags: tuple[str, ...] = ()

    def write(self, path: Path) -> None:
        line = self.line_format + b"\n"
        with gzip.open(path, "wb", compresslevel=6) if self.is_compressed else path.open("wb") as file:
            file.write(self.header)
            for first in range(0, LINES, 100_000):
                file.write(b"".join(line % number for number in range(first, first + 100_000)))
        # Otherwise the file would be written back during the first rounds.
        os.sync()


CASES = {
    "short": ListFile(b"%016d"),
    "urls": ListFile(URL),
    "sized": ListFile(URL, flags=("--capacity", "10M")),
    "gzip": ListFile(URL, is_compressed=True),
    "csv": ListFile(b"2024-01-31," + URL + b",200", header=b"day,url,status\n", flags=("--column", "url")),
}


def load(binary: str, path: Path, flags: tuple[str, ...]) -> tuple[float, float]:
    """Returns the seconds that the load took, and the loader's seconds of processor time."""
    with support.server("--appendonly", "yes", "--save", "") as port:
        command = [binary, "add", "list", str(path), *flags, "--url", f"redis://127.0.0.1:{port}"]
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        # A false positive does not count as an item.
        if not 0.99 * LINES < (items := Connection(port).ask("BF.CARD", "list")) <= LINES:
            raise RuntimeError(f"the filter has {items} items")
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PATH", help="another build of mayhold, which loads the plain lists in turns")
    parser.add_argument("--rounds", type=int, default=5)
    options = choose(parser, CASES)
    for name in options.cases or CASES:
        case = CASES[name]
        loaders = {name: options.binary}
        if options.baseline and not case.is_compressed and not case.flags:
            loaders[f"{name}, baseline"] = options.baseline
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "list"
            case.write(path)
            rounds = [[load(binary, path, case.flags) for binary in loaders.values()] for _ in range(options.rounds)]
        for label, results in zip(loaders, zip(*rounds, strict=True), strict=True):
            seconds, processor = (statistics.median(column) for column in zip(*results, strict=True))
            millions, nanoseconds = LINES / seconds / 1e6, processor / LINES * 1e9
            print(f"{label:<16}{millions:>5.1f}M lines/s, {nanoseconds:>4.0f} ns of the loader's CPU for each", flush=True)


if __name__ == "__main__":
    main()
