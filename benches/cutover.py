"""Moves from a Redis with RedisBloom to mayhold under constant writes, as docs/migration.md describes.

The Redis must be empty and on this machine. It gets one filter of 500 MB and 50,000 small ones.
The exit status is 1 if a write was refused, or if mayhold lacks an acknowledged item in the end.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import redis
import support

LARGE_CAPACITY = 363_000_000
SMALL_FILTERS = 50_000
WRITERS = 4


def fill(source: redis.Redis) -> None:
    """A quarter of the large filter's bits are set at random, so that its snapshot does not compress."""
    source.execute_command("BF.RESERVE", "large", 0.01, LARGE_CAPACITY)
    iterator = 1
    while True:
        iterator, zeros = source.execute_command("BF.SCANDUMP", "large", iterator)
        if iterator == 0:
            break
        bits = int.from_bytes(os.urandom(len(zeros))) & int.from_bytes(os.urandom(len(zeros)))
        source.execute_command("BF.LOADCHUNK", "large", iterator, bits.to_bytes(len(zeros)))
    pipeline = source.pipeline(transaction=False)
    for number in range(SMALL_FILTERS):
        pipeline.execute_command("BF.MADD", f"small:{number}", *range(20))
    pipeline.execute()


class Writer(threading.Thread):
    """Adds to the large filter, to small ones, and to new ones that all writers create at the same time."""

    def __init__(self, name: str, port: int) -> None:
        super().__init__(name=name, daemon=True)
        self.client = redis.Redis(port=port)
        self.acknowledged: dict[str, list[str]] = defaultdict(list)
        self.refused = 0
        self.is_stopping = False

    def run(self) -> None:
        numbers = itertools.count()
        while not self.is_stopping:
            keys = ["large"] * 50 + [f"small:{random.randrange(SMALL_FILTERS)}" for _ in range(49)] + [f"new:{time.time():.1f}"]
            adds = [(key, f"{self.name}:{next(numbers)}") for key in keys]
            # A client closes its connections when it is dropped, so hold it in case the writer is moved meanwhile.
            client = self.client
            pipeline = client.pipeline(transaction=False)
            for key, item in adds:
                pipeline.execute_command("BF.ADD", key, item)
            for (key, item), reply in zip(adds, pipeline.execute(raise_on_error=False), strict=True):
                if isinstance(reply, Exception):
                    self.refused += 1
                else:
                    self.acknowledged[key].append(item)


def replication(client: redis.Redis) -> Any:
    return client.info("replication")


def wait_until(condition: Callable[[], bool]) -> None:
    support.wait_until(condition, 600, "mayhold did not catch up; see its master_link_error")


def catch_up(source: redis.Redis, follower: redis.Redis) -> None:
    offset = replication(source)["master_repl_offset"]
    wait_until(lambda: (now := replication(follower))["master_link_status"] == "up" and now["slave_repl_offset"] >= offset)


def count_missing(client: redis.Redis, acknowledged: dict[str, list[str]]) -> int:
    pipeline = client.pipeline(transaction=False)
    for key, items in acknowledged.items():
        for start in range(0, len(items), 1_000):
            pipeline.execute_command("BF.MEXISTS", key, *items[start : start + 1_000])
    return sum(answers.count(0) for answers in pipeline.execute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("redis_port", type=int)
    options = support.parse_options(parser)
    source = redis.Redis(port=options.redis_port)
    if source.info("keyspace"):
        sys.exit("the Redis is not empty")
    fill(source)
    writers = [Writer(f"writer-{number}", options.redis_port) for number in range(WRITERS)]
    for writer in writers:
        writer.start()
    began = time.monotonic()

    with support.start("--replicaof", "127.0.0.1", str(options.redis_port), "--replica-read-only", "no") as server:
        follower = redis.Redis(port=server.port)
        wait_until(lambda: bool(replication(follower)["master_link_status"] == "up"))
        catch_up(source, follower)
        print(f"in sync after {time.monotonic() - began:.1f} s, with a peak of {server.memory('VmHWM'):.0f} MiB resident")
        urls = [f"redis://127.0.0.1:{port}" for port in (options.redis_port, server.port)]
        subprocess.run([options.binary, "compare", *urls], check=True)
        for writer in writers:
            writer.client = redis.Redis(port=server.port)
            time.sleep(3)
        catch_up(source, follower)
        follower.execute_command("REPLICAOF", "NO", "ONE")
        time.sleep(3)
        for writer in writers:
            if not writer.is_alive():
                sys.exit("a writer has failed")
            writer.is_stopping = True
            writer.join()
        seconds = time.monotonic() - began
        adds = sum(len(items) for writer in writers for items in writer.acknowledged.values())
        refused = sum(writer.refused for writer in writers)
        missing = sum(count_missing(follower, writer.acknowledged) for writer in writers)
    print(f"{adds} adds in {seconds:.0f} s: {refused} refused, {missing} missing")
    sys.exit(int(refused + missing > 0))


if __name__ == "__main__":
    main()
