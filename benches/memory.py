"""Measures peak resident memory against the limits: python3 benches/memory.py [CASE...]

The bound is 1.1 x (maxmemory + maxmemory-clients) + 48 MiB, for every shape of data and every habit of clients.
Each case has a server of its own, with the log on. Needs Linux, and openssl for the TLS case.
"""

import argparse
import math
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from cases import Result, choose, run
from shapes import NUMBER, SHAPES, SMALL, create_large, fill, first_chunk, numbered, written
from support import MIB, Server, allow_many_connections, free_port, memory_bound, start
from wire import Connection, ErrorReply, batches, encode, encode_with_items, first_error, read_slowly, rude_clients

# maxmemory and maxmemory-clients, in MiB.
DATA_LIMITS = (400, 8)
CLIENT_LIMITS = (100, 100)
SMALL_FILTERS = 1_000_000
MAPPED_FILTERS = 100_000
EMPTY_MIB = 48
RELEASE_SECONDS = 10


@contextmanager
def limited(limits: tuple[int, int], *flags: str) -> Iterator[tuple[Server, Connection]]:
    with start("--maxmemory", f"{limits[0]}mb", "--maxmemory-clients", f"{limits[1]}mb", *flags) as server:
        yield server, Connection(server.port)


def peak(server: Server, control: Connection, limits: tuple[int, int]) -> Result:
    # Give the server time to work off what it has received.
    time.sleep(1)
    info = control.info()
    note = f"{control.ask('DBSIZE')} keys, {int(info['used_memory']) / MIB:.0f} MiB used, {info['evicted_clients']} evicted"
    return Result(server.memory("VmHWM"), "MiB", memory_bound(*limits), note)


def filled(shape: bytes, *flags: str) -> Result:
    with limited(DATA_LIMITS, *flags) as (server, control):
        fill(control, shape)
        return peak(server, control, DATA_LIMITS)


def fragmented() -> Result:
    with limited(DATA_LIMITS) as (server, control):
        fill(control, SMALL)
        control.load(numbered(encode("DEL", NUMBER), range(0, control.ask("DBSIZE"), 2)))
        fill(control, written(4 * MIB, f"large:{NUMBER}"))
        return peak(server, control, DATA_LIMITS)


def unread_chunks() -> Result:
    with limited(CLIENT_LIMITS) as (server, control):
        create_large(control, "large", 39)
        with rude_clients(server.port, 100, first_chunk(control, "large") * 2):
            time.sleep(3)
            return peak(server, control, CLIENT_LIMITS)


def half_auth(tls: bool) -> Result:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        flags, tls_port, context = ["--requirepass", "secret"], free_port(), None
        if tls:
            certificate, key = f"{directory}/own.crt", f"{directory}/own.key"
            request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mayhold"
            request += " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
            subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
            flags += ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
            flags += ["--tls-cert-file", certificate, "--tls-key-file", key]
            context = ssl.create_default_context(cafile=certificate)
            # With TLS 1.2, each client can resume the previous one's session, which makes the handshakes several times faster.
            context.maximum_version = ssl.TLSVersion.TLSv1_2
        server, control = stack.enter_context(limited(CLIENT_LIMITS, *flags))
        control.ask("AUTH", "secret")
        # Once glibc has freed a large block, it takes buffers from its heap, where their unused part can become resident.
        control.ask("ECHO", bytes(16 * MIB))
        session = None
        for _ in range(9_000):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", tls_port if tls else server.port), 10))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The server may evict a client at any point.
            with suppress(ConnectionError, ssl.SSLEOFError):
                if context:
                    client = stack.enter_context(context.wrap_socket(client, server_hostname="127.0.0.1", session=session))
                    session = client.session
                client.sendall(encode("AUTH", "secret")[:10])
        result = peak(server, control, CLIENT_LIMITS)
        result.note += f", {control.info()['connected_clients']} connected"
        return result


def when_full(habit: Callable[[int], None]) -> Result:
    with limited(CLIENT_LIMITS) as (server, control):
        create_large(control, "large", 39)
        fill(control, SHAPES["20kb"])
        habit(server.port)
        return peak(server, control, CLIENT_LIMITS)


def hold(port: int, count: int, request: bytes) -> None:
    with rude_clients(port, count, request):
        time.sleep(2)


def slow_readers(port: int) -> None:
    with rude_clients(port, 50, encode("ECHO", bytes(100_000)) * 300) as clients:
        read_slowly(clients, 3)


def unfinished_requests(port: int) -> None:
    hold(port, 20, b"*3\r\n$6\r\nBF.ADD\r\n$5\r\nlarge\r\n$500000000\r\n" + bytes(150 * MIB))
    hold(port, 20, b"*100000000\r\n$7\r\nBF.MADD\r\n" + b"$1\r\na\r\n" * 10_000_000)


def large_transactions(port: int) -> None:
    hold(port, 10, encode("MULTI") + encode("BF.ADD", "large", "a") * 2_000_000)
    # These are small while they are queued, and have huge replies.
    hold(port, 4, encode("MULTI") + first_chunk(Connection(port), "large") * 30 + encode("EXEC"))


def deaf_subscribers(port: int) -> None:
    with ExitStack() as stack:
        for channel in range(20):
            stack.enter_context(rude_clients(port, 5, encode("SUBSCRIBE", channel)))
        messages = [encode("PUBLISH", channel, bytes(10_000)) for channel in range(20)]
        Connection(port).load(messages * 3_000)


def huge_madd(port: int) -> None:
    # The largest of these is more than maxmemory-clients allows.
    for items in [2_000_000, 4_000_000, 8_000_000]:
        with suppress(ConnectionError):
            Connection(port).pipeline(encode_with_items("BF.MADD", "large", items=range(items)))


def concurrent_dumps(port: int) -> None:
    hold(port, 50, encode("DUMP", "large"))


def release(by_expiry: bool) -> Result:
    with start() as server:
        control = Connection(server.port)
        started = time.time()
        control.load(numbered(SMALL, range(SMALL_FILTERS)))
        freed = time.time()
        if by_expiry:
            # All keys expire at one moment, which leaves twice as long to set it as their creation took.
            freed += 2 * (freed - started)
            control.load(numbered(encode("PEXPIREAT", NUMBER, int(freed * 1e3)), range(SMALL_FILTERS)))
            time.sleep(max(0, freed - time.time()))
        else:
            control.ask("FLUSHALL")
        while (resident := server.memory("VmRSS")) >= EMPTY_MIB and time.time() < freed + RELEASE_SECONDS + 5:
            time.sleep(0.05)
        seconds = time.time() - freed if resident < EMPTY_MIB else math.inf
        return Result(seconds, "s", RELEASE_SECONDS, f"from {server.memory('VmHWM'):.0f} to {resident:.0f} MiB")


def many_mappings() -> Result:
    """Reserves more large filters than a process may have mappings by default. The figure is the time of the restart."""
    with tempfile.TemporaryDirectory() as directory:
        problems = []
        # In the native layout, these empty filters would be sparse and have no mapping.
        with start("--maxmemory", "0", "--bf-layout", "redisbloom", directory=directory) as server:
            control = Connection(server.port)
            for batch in batches(numbered(encode("BF.RESERVE", NUMBER, 0.01, 1_600_000), range(MAPPED_FILTERS))):
                if error := first_error(control.pipeline(batch)):
                    problems.append(f"{error[:3]} after {control.ask('DBSIZE')} filters")
                    break
            try:
                control.ask("SAVE")
            except (ErrorReply, OSError) as error:
                problems.append(f"SAVE: {error}")
            resident = server.memory("VmHWM") if not problems else math.nan
        started = time.perf_counter()
        try:
            with start("--maxmemory", "0", directory=directory) as server:
                control = Connection(server.port)
                while control.info()["loading"] == "1":
                    time.sleep(0.01)
                seconds = time.perf_counter() - started
                if (filters := control.ask("DBSIZE")) != MAPPED_FILTERS:
                    problems.append(f"{filters} filters after the restart")
                note = f"to restart; a peak of {resident:.0f} MiB before, and {server.memory('VmHWM'):.0f} MiB after"
        except (OSError, RuntimeError) as error:
            problems.append(f"restart: {error}")
        if problems:
            raise RuntimeError("; ".join(problems))
        return Result(seconds, "s", None, note)


HABITS = [slow_readers, unfinished_requests, large_transactions, deaf_subscribers, huge_madd, concurrent_dumps]
CASES: dict[str, Callable[[], Result]] = {
    **{name: partial(filled, shape) for name, shape in SHAPES.items()},
    "redisbloom": partial(filled, SMALL, "--bf-layout", "redisbloom"),
    "fragmented": fragmented,
    "unread-chunks": unread_chunks,
    "half-auth": partial(half_auth, tls=False),
    "half-auth-tls": partial(half_auth, tls=True),
    **{habit.__name__.replace("_", "-"): partial(when_full, habit) for habit in HABITS},
    "release-flushall": partial(release, by_expiry=False),
    "release-expiry": partial(release, by_expiry=True),
    "many-mappings": many_mappings,
}

if __name__ == "__main__":
    options = choose(argparse.ArgumentParser(description=__doc__), CASES)
    allow_many_connections()
    run(CASES, options.cases)
