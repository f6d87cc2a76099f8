"""Runs a long mixed load, and checks every reply and the server's memory: python3 benches/soak.py MINUTES

Connections come and go, some in the middle of a request. Filters grow, expire, and are renamed and deleted.
Scripts, subscribers, monitors, metrics scrapes and snapshots run at the same time, and a replica's link is broken repeatedly.
Filters of odd shapes fill maxmemory again and again, while slow readers and half requests fill maxmemory-clients.

Any step that needs memory may get OOM, and clients with large buffers may be evicted. The run fails on any other error,
on a wrong answer, and if the primary's resident memory ever exceeds its bound.
"""

import argparse
import itertools
import random
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from http.client import HTTPConnection
from threading import Event
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry
from shapes import SHAPES, create_large, fill, first_chunk
from support import MIB, Server, free_port, memory_bound, parse_options, server, start, start_in_container
from wire import Connection, encode, read_slowly, rude_clients

ADD_SCRIPT = "return redis.call('BF.MADD', KEYS[1], unpack(ARGV))"
LIMITS_MIB = {"maxmemory": 160, "maxmemory-clients": 64, "repl-backlog-size": 4, "repl-buffer-limit": 16, "lua-memory-limit": 2}
# A script's limit applies separately to its values, its reply and its writes.
BOUND_MIB = (
    memory_bound(LIMITS_MIB["maxmemory"], LIMITS_MIB["maxmemory-clients"])
    + LIMITS_MIB["repl-backlog-size"]
    + LIMITS_MIB["repl-buffer-limit"]
    + 3 * LIMITS_MIB["lua-memory-limit"]
)
LARGE_MIB = 20
LARGE_MEMBERS = [f"{number:08}" for number in range(0, 80_000, 80)]

Step = Callable[[Any, int], None]


def port_of(client: Any) -> int:
    return int(client.get_connection_kwargs()["port"])


def raise_errors(replies: list[Any]) -> None:
    """An add of several items reports an item's error within its reply."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply


def grow_and_remove(client: Any, turn: int) -> None:
    items = [f"{turn}:{number}" for number in range(random.choice([10, 1_000, 20_000]))]
    client.delete("growing")
    raise_errors(client.execute_command("BF.MADD", "growing", *items))
    client.rename("growing", "grown")
    assert all(client.bf().mexists("grown", *items))
    assert sum(client.bf().mexists("grown", *range(1_000))) < 50
    assert client.delete("grown") and not client.bf().exists("grown", items[0])


def expire(client: Any, turn: int) -> None:
    with client.pipeline() as transaction:
        for key in (f"brief:{turn}:{number}" for number in range(100)):
            transaction.execute_command("BF.ADD", key, turn).execute_command("BF.EXISTS", key, turn).pexpire(key, 2_000)
        assert all(transaction.execute())


def window_and_script(client: Any, turn: int) -> None:
    items = [f"{turn}:{number}" for number in range(200)]
    raise_errors(client.execute_command("BF.INSERT", "window", "CAPACITY", 200_000, "WINDOW", 20, "ITEMS", turn))
    raise_errors(client.eval(f"{ADD_SCRIPT} -- {turn}", 1, "window", *items))
    assert all(client.bf().mexists("window", *items))


def lasting(client: Any, turn: int) -> None:
    # The filter was reserved at the start, so this add must work even when memory is full.
    assert client.execute_command("BF.MADD", "lasting", turn)[0] in (0, 1)
    assert all(client.bf().mexists("lasting", *random.choices(range(turn + 1), k=1_000)))


def disturb(client: Any, turn: int) -> None:
    port = port_of(client)
    for request in [
        b"*3\r\n$6\r\nBF.ADD\r\n$900000\r\n",
        b"MONITOR\r\n",
        b"SUBSCRIBE a\r\n",
        b"WAIT 9 0\r\n",
        b"WATCH a\r\nMULTI\r\n",
    ]:
        with socket.create_connection(("127.0.0.1", port)) as leaver:
            leaver.sendall(request)
            client.publish("a", turn)
    if turn % 100 == 0:
        client.bgsave()
        client.client_kill_filter(_type="replica")
        scraper = HTTPConnection("127.0.0.1", int(client.config_get("metrics-port")["metrics-port"]))
        scraper.request("GET", "/metrics")
        assert b"mayhold_filters" in scraper.getresponse().read()


def odd_shapes(client: Any, turn: int) -> None:
    filler = Connection(port_of(client))
    filler.ask("SELECT", 1)
    fill(filler, list(SHAPES.values())[turn % len(SHAPES)])
    time.sleep(1)
    filler.ask("FLUSHDB")
    time.sleep(1)


def copy_and_dump(client: Any, turn: int) -> None:
    time.sleep(0.5)
    client.delete("copy")
    if turn % 2:
        assert client.copy("large", "copy")
    else:
        client.restore("copy", 0, client.dump("large"), replace=True)
    assert all(client.bf().mexists("copy", *LARGE_MEMBERS))


def slow_readers(client: Any, turn: int) -> None:
    port = port_of(client)
    request = first_chunk(Connection(port), "large") * 2 if turn % 2 else encode("ECHO", bytes(100_000)) * 150
    with rude_clients(port, 20, request) as readers:
        read_slowly(readers, 3)
    time.sleep(2)


def half_requests(client: Any, turn: int) -> None:
    port, request = port_of(client), encode("BF.ADD", "never", bytes(16 * MIB))
    with rude_clients(port, 200, request[:10]), rude_clients(port, 10, request[: 8 * MIB]):
        time.sleep(5)
    assert not client.exists("never")
    time.sleep(2)


# Each step, and the errors that may end one of its turns.
STEPS: dict[Step, tuple[type[Exception], ...]] = {
    grow_and_remove: (OutOfMemoryError,),
    expire: (OutOfMemoryError,),
    window_and_script: (OutOfMemoryError,),
    lasting: (),
    disturb: (),
    odd_shapes: (),
    copy_and_dump: (OutOfMemoryError, Disconnected),
    slow_readers: (),
    half_requests: (),
}


def repeat(step: Step, port: int, stop: Event) -> Counter[str]:
    """Returns how often the step's turns ended in each way."""
    endings: Counter[str] = Counter()
    for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
        with Redis(port=port, protocol=random.choice([2, 3]), retry=Retry(NoBackoff(), 0), socket_timeout=60) as client:
            try:
                step(client, turn)
                endings["finished"] += 1
            except STEPS[step] as error:
                endings[type(error).__name__] += 1
                time.sleep(0.05)
    return endings


def soak(minutes: int, started: Server, replica: Any) -> None:
    primary: Any = Redis(port=started.port)
    primary.bf().reserve("lasting", 0.01, 10_000_000)
    create_large(Connection(started.port), "large", LARGE_MIB)
    stop = Event()
    with ThreadPoolExecutor(len(STEPS)) as pool:
        runs = {step.__name__: pool.submit(repeat, step, started.port, stop) for step in STEPS}
        try:
            for minute in range(1, minutes + 1):
                for failed in wait(runs.values(), 60, FIRST_EXCEPTION).done:
                    failed.result()
                info = primary.info()
                names = [
                    "used_memory_rss",
                    "used_memory",
                    "mem_replication_backlog",
                    "total_connections_received",
                    "evicted_clients",
                    "expired_keys",
                    "rdb_saves",
                ]
                print(minute, {name: info[name] for name in names}, "replica:", replica.info()["used_memory_rss"], flush=True)
        finally:
            stop.set()
    for name, run in runs.items():
        print(f"{name:<18}", dict(run.result()))
        assert run.result()["finished"], f"{name} never finished a turn"
    primary.delete("copy")
    assert primary.bf().add("last", "a") and primary.wait(1, 60_000) and primary.dump("lasting") == replica.dump("lasting")
    print(f"No wrong answer in {primary.info()['total_commands_processed']} commands.")


def main(minutes: int, image: str | None) -> bool:
    flags = ["--metrics-port", str(free_port())]
    for name, mib in LIMITS_MIB.items():
        flags += [f"--{name}", f"{mib}mb"]
    with (
        start_in_container(image, BOUND_MIB, *flags) if image else start(*flags) as primary,
        server("--replicaof", "127.0.0.1", str(primary.port)) as replica_port,
    ):
        soak(minutes, primary, Redis(port=replica_port))
        peak = primary.memory("VmHWM")
    print(f"Peak resident memory: {peak:.0f} MiB, {'within' if peak <= BOUND_MIB else 'ABOVE'} the bound of {BOUND_MIB:.0f} MiB.")
    return peak <= BOUND_MIB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", type=int, metavar="MINUTES")
    parser.add_argument(
        "--image", metavar="NAME", help="run the primary in this Docker image, with the bound as its memory limit"
    )
    options = parse_options(parser)
    sys.exit(not main(options.minutes, options.image))
