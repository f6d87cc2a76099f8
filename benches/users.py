"""Measures what a user's rules cost: python3 benches/users.py

One server answers the same pipelines for the default user and for a restricted one, in turns. The figures are the server's CPU time.
"""

import argparse
import os
import socket
import statistics
from collections.abc import Callable
from pathlib import Path

import support

RULES = "on nopass ~other:* %R~shared:* ~bench:* +@all -@dangerous"
PIPELINE, PIPELINES, ROUNDS = 100, 200, 201
WORKLOADS: dict[str, Callable[[int], str]] = {
    "Checks of one filter": lambda number: f"BF.EXISTS bench:0 {number:016}",
    "Checks, each of another filter": lambda number: f"BF.EXISTS bench:{number} {number:016}",
    "Adds and checks in turn": lambda number: f"{'BF.EXISTS' if number % 2 else 'BF.ADD'} bench:0 {number:016}",
}


def encode(command: str) -> bytes:
    words = command.split()
    return (f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()


def cpu_nanoseconds(pid: int) -> int:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def exchange(connection: socket.socket, pipeline: bytes, reply_bytes: int) -> None:
    connection.sendall(pipeline)
    if b"-" in (replies := connection.recv(reply_bytes, socket.MSG_WAITALL)):
        raise RuntimeError(replies)


def cost(pid: int, connection: socket.socket, pipeline: bytes) -> float:
    """Returns the nanoseconds for each request."""
    before = cpu_nanoseconds(pid)
    for _ in range(PIPELINES):
        exchange(connection, pipeline, PIPELINE * len(":1\r\n"))
    return (cpu_nanoseconds(pid) - before) / (PIPELINE * PIPELINES)


def main() -> None:
    support.parse_options(argparse.ArgumentParser(description=__doc__))
    with support.start("--appendonly", "no", "--save", "", "--user", "app", *RULES.split(), cores="0") as server:
        os.sched_setaffinity(0, {1})
        default, restricted = (socket.create_connection(("127.0.0.1", server.port)) for _ in range(2))
        exchange(restricted, encode("AUTH app any"), len("+OK\r\n"))
        cost(server.pid, default, b"".join(encode(f"BF.ADD bench:{number} item") for number in range(PIPELINE)))
        for name, request in WORKLOADS.items():
            pipeline = b"".join(encode(request(number)) for number in range(PIPELINE))
            rounds = [(cost(server.pid, default, pipeline), cost(server.pid, restricted, pipeline)) for _ in range(ROUNDS)]
            base = statistics.median(first for first, _ in rounds)
            extra = statistics.median(second / first - 1 for first, second in rounds)
            print(f"{name}: {base:.0f} ns for the default user, {extra:+.1%} for the restricted one")


if __name__ == "__main__":
    main()
