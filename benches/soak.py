"""Runs a long mixed load, checks every reply, and prints the server's memory: python3 benches/soak.py MINUTES

Connections come and go, some in the middle of a request. Filters grow, expire, and are renamed and deleted.
Scripts, subscribers, monitors, metrics scrapes and snapshots run at the same time, and a replica's link is broken repeatedly.
"""

import itertools
import random
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from support import free_port, server

ADD_SCRIPT = "return redis.call('BF.MADD', KEYS[1], unpack(ARGV))"


def grow_and_remove(client: Any, turn: int) -> None:
    items = [f"{turn}:{number}" for number in range(random.choice([10, 1_000, 20_000]))]
    client.bf().madd("growing", *items)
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
    client.execute_command("BF.INSERT", "window", "CAPACITY", 200_000, "WINDOW", 20, "ITEMS", turn)
    client.eval(f"{ADD_SCRIPT} -- {turn}", 1, "window", *items)
    assert all(client.bf().mexists("window", *items))


def lasting(client: Any, turn: int) -> None:
    client.bf().insert("lasting", [turn], capacity=10_000_000)
    assert all(client.bf().mexists("lasting", *random.choices(range(turn + 1), k=1_000)))


def disturb(client: Any, turn: int) -> None:
    port = client.get_connection_kwargs()["port"]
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


def repeat(step: Callable[[Any, int], None], port: int, deadline: float) -> None:
    for turn in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        with Redis(port=port, protocol=random.choice([2, 3]), retry=Retry(NoBackoff(), 0)) as client:
            step(client, turn)


def main(minutes: int) -> None:
    steps = [grow_and_remove, expire, window_and_script, lasting, disturb]
    with (
        server("--metrics-port", str(free_port())) as port,
        server("--replicaof", "127.0.0.1", str(port)) as replica_port,
        ThreadPoolExecutor(len(steps)) as pool,
    ):
        primary: Any = Redis(port=port)
        replica: Any = Redis(port=replica_port)
        runs = [pool.submit(repeat, step, port, time.monotonic() + 60 * minutes) for step in steps]
        for minute in range(1, minutes + 1):
            time.sleep(60)
            info = primary.info()
            names = [
                "used_memory_rss",
                "used_memory",
                "mem_replication_backlog",
                "total_connections_received",
                "expired_keys",
                "rdb_saves",
            ]
            print(minute, {name: info[name] for name in names}, "replica:", replica.info()["used_memory_rss"], flush=True)
        for run in runs:
            run.result()
        assert primary.bf().add("last", "a") and primary.wait(1, 0) and primary.dump("lasting") == replica.dump("lasting")
        print(f"No wrong answer in {primary.info()['total_commands_processed']} commands.")


if __name__ == "__main__":
    main(int(sys.argv[1]))
