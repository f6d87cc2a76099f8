"""redis-py's cluster clients, as workers of test_cluster_clients.py: cluster_client.py NAME PORT..."""

import asyncio
import itertools
import sys
import time

import redis
import redis.asyncio
from redis.exceptions import RedisClusterException, RedisError

KEY_COUNT = 16
NAME, *PORTS = sys.argv[1:]
KEYS = [f"{NAME}:{number}" for number in range(KEY_COUNT)]
# RedisClusterException is no RedisError.
ERRORS = (RedisError, RedisClusterException)


def report(keys, item, checks):
    for key, is_present in zip(keys, checks, strict=True):
        print("added" if is_present else "denied", key, item, flush=True)


def report_error(error):
    print("error", type(error).__name__, error, flush=True)
    time.sleep(0.1)


def run_sync():
    client = redis.RedisCluster(startup_nodes=[redis.cluster.ClusterNode("127.0.0.1", int(port)) for port in PORTS])
    for item in itertools.count():
        time.sleep(0.05)
        try:
            if NAME.endswith("pipeline"):
                pipeline = client.pipeline()
                for key in KEYS:
                    pipeline.bf().add(key, item)
                # A pipeline repeats only its refused commands, so a check in it could overtake its add.
                pipeline.execute()
                for key in KEYS:
                    pipeline.bf().exists(key, item)
                report(KEYS, item, pipeline.execute())
                continue
            for key in KEYS:
                client.bf().add(key, item)
                report([key], item, [client.bf().exists(key, item)])
        except ERRORS as error:
            report_error(error)


async def run_asyncio():
    nodes = [redis.asyncio.cluster.ClusterNode("127.0.0.1", int(port)) for port in PORTS]
    client = redis.asyncio.RedisCluster(startup_nodes=nodes)
    for item in itertools.count():
        await asyncio.sleep(0.05)
        try:
            if NAME.endswith("pipeline"):
                pipeline = client.pipeline()
                for key in KEYS:
                    pipeline.execute_command("BF.ADD", key, item)
                await pipeline.execute()
                for key in KEYS:
                    pipeline.execute_command("BF.EXISTS", key, item)
                report(KEYS, item, await pipeline.execute())
                continue
            for key in KEYS:
                await client.bf().add(key, item)
                report([key], item, [await client.bf().exists(key, item)])
        except ERRORS as error:
            report_error(error)


if "asyncio" in NAME:
    asyncio.run(run_asyncio())
else:
    run_sync()
