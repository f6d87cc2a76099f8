import asyncio
import resource
import time

import pytest
import redis


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_filter_call(start, protocol):
    port = start("--requirepass", "secret").port
    client = redis.Redis(port=port, password="secret", db=3, protocol=protocol, client_name="me", health_check_interval=1)
    bloom = client.bf()
    assert bloom.reserve("f", 0.001, 2, expansion=4)
    assert [bloom.add("f", "a"), bloom.add("f", "a")] == [1, 0]
    assert bloom.madd("f", "a", "b", b"\xff\x00") == [0, 1, 1]
    assert [bloom.exists("f", "b"), bloom.mexists("f", "c", b"\xff\x00"), bloom.card("f")] == [1, [0, 1], 3]
    assert bloom.insert("g", ["a", "a"], capacity=5, error=0.01, noScale=True) == [1, 0]
    with pytest.raises(redis.ResponseError, match="item exists"):
        bloom.reserve("f", 0.01, 10)

    info = bloom.info("f")
    if isinstance(info, dict):
        assert (info[b"Capacity"], info[b"Number of filters"], info[b"Expansion rate"]) == (10, 2, 4)
    else:
        assert (info.capacity, info.filterNum, info.expansionRate) == (10, 2, 4)


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("layout", ["native", "redisbloom"])
def test_every_cuckoo_call(start, protocol, layout):
    cuckoo = redis.Redis(port=start("--bf-layout", layout).port, protocol=protocol).cf()
    assert cuckoo.reserve("f", 1000, expansion=2, bucket_size=4, max_iterations=30)
    assert [cuckoo.add("f", "a"), cuckoo.add("f", "a"), cuckoo.addnx("f", "a"), cuckoo.count("f", "a")] == [1, 1, 0, 2]
    assert cuckoo.insert("f", ["b", b"\xff\x00"], nocreate=True) == [1, 1]
    assert cuckoo.insertnx("g", ["a", "a"], capacity=50) == [1, 0]
    assert [cuckoo.delete("f", "b"), cuckoo.delete("f", "b"), cuckoo.exists("f", "b")] == [1, 0, 0]

    iterator, chunk = cuckoo.scandump("f", 0)
    while iterator != 0:
        cuckoo.loadchunk("copy", iterator, chunk)
        iterator, chunk = cuckoo.scandump("f", iterator)
    assert cuckoo.mexists("copy", "a", "b", b"\xff\x00") == [1, 0, 1]
    info = cuckoo.info("copy")
    if isinstance(info, dict):
        assert (info[b"Number of items inserted"], info[b"Number of items deleted"], info[b"Bucket size"]) == (3, 1, 4)
    else:
        assert (info.insertedNum, info.deletedNum, info.bucketSize) == (3, 1, 4)


def test_server_calls(port):
    client = redis.Redis(port=port, decode_responses=True, client_name="me")
    client.bf().add("f", "a")
    assert client.expire("f", 100) and 0 < client.ttl("f") <= 100
    assert list(client.scan_iter(match="f*", _type="MBbloom--")) == ["f"]
    assert client.info()["redis_version"] == "8.8.0" and client.info("keyspace")["db0"]["keys"] == 1
    assert client.client_info()["name"] == "me" and len(client.client_list()) == 1
    assert client.config_set("timeout", 9) and client.config_get("timeout") == {"timeout": "9"}
    assert client.command()["bf.add"]["arity"] == 3 and client.module_list()[0]["name"] == "bf"
    assert client.save() and client.bgsave() and client.lastsave()


def test_the_default_pipeline_is_a_transaction(port):
    client = redis.Redis(port=port)
    pipeline = client.pipeline()
    pipeline.bf().add("f", "a")
    pipeline.bf().madd("f", "a", "b")
    pipeline.bf().exists("f", "c")
    assert pipeline.execute() == [1, [0, 1], 0]
    with client.pipeline() as pipeline:
        pipeline.watch("f")
        assert client.bf().add("f", "a") == 0
        pipeline.multi()
        pipeline.delete("f")
        with pytest.raises(redis.WatchError):
            pipeline.execute()


@pytest.mark.parametrize("transaction", [True, False])
def test_a_pipeline_of_a_million_commands(port, transaction):
    client = redis.Redis(port=port, socket_timeout=60)
    client.bf().reserve("f", 1e-12, 1_000_000)
    pipeline = client.pipeline(transaction=transaction)
    for item in range(1_000_000):
        pipeline.execute_command("BF.ADD", "f", item)
    assert sum(pipeline.execute()) == client.bf().card("f") == 1_000_000


def test_asyncio(port):
    async def race():
        async with redis.asyncio.Redis(port=port) as client:
            answers = await asyncio.gather(*(client.bf().add("f", "a") for _ in range(50)))
            return sum(answers), await client.pipeline().execute_command("BF.MEXISTS", "f", "a", "b").execute()

    assert asyncio.run(race()) == (1, [[1, 0]])


@pytest.mark.parametrize("policy", ["always", "everysec"])
def test_a_log_that_cannot_grow(start, policy):
    server = start("--appendfsync", policy, "--bf-error-rate", "1e-12")
    bloom = redis.Redis(port=server.port).bf()
    # Too large for the limit, so that no snapshot can take the log's place.
    bloom.insert("large", list(range(100)), capacity=100_000)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (9_000, resource.RLIM_INFINITY))
    with pytest.raises(redis.ResponseError, match="MISCONF.*File too large"):
        for item in range(1_000):
            bloom.add("f", item)
    with pytest.raises(redis.ResponseError, match="MISCONF"):
        bloom.add("f", item)
    assert item > 50 and bloom.exists("f", 0)

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    deadline = time.monotonic() + 60
    while bloom.client.info("persistence")["aof_last_write_status"] != "ok":
        assert time.monotonic() < deadline
    bloom.add("f", item)
    server.process.kill()
    server.process.wait()
    assert all(redis.Redis(port=start().port).bf().mexists("f", *range(item + 1)))
