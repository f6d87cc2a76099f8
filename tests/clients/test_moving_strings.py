"""`--strings` of copy, compare and import, with a real Redis that has no RedisBloom."""

import random
import subprocess

import pytest
import redis
from conftest import BINARY, wait_for

CHOSEN = [f"s:{name}" for name in "abcdef"]
KEYS = [*CHOSEN, "other"]
DATABASES = range(3)
LATER = 4_000_000_000_000
READER = "%R~* +scan +type +strlen +get +getrange +pexpiretime"
WRITER = "~* +exists +set +setrange +multi +exec +expire +pexpireat +persist +rename +renamenx +del"


def mayhold(*arguments):
    return subprocess.run([BINARY, *map(str, arguments)], check=False, capture_output=True, text=True, timeout=120)


def succeeds(*arguments):
    done = mayhold(*arguments)
    assert done.returncode == 0, done.stderr


def url(port, user=""):
    return f"redis://{user and user + '@'}127.0.0.1:{port}"


def strings_of(port):
    found = {}
    for db in DATABASES:
        client = redis.Redis(port=port, db=db)
        for key in client.keys("s:*"):
            if client.type(key) == b"string":
                found[db, key] = (client.get(key), client.pexpiretime(key))
    return found


def random_command(rng, client):
    key, other = rng.choice(KEYS), rng.choice(KEYS)
    value = rng.choice([b"", b"%d" % rng.randint(-99, 99), rng.randbytes(rng.randint(1, 9)), rng.randbytes(20_000)])
    offset = rng.randrange(rng.choice([64, 300_000, 300_000, 50_000_000]))
    deadline, db = LATER + rng.randrange(10**6), rng.choice(DATABASES)
    field = (rng.choice(["u1", "u8", "u63", "i5", "i64"]), offset, rng.randint(-300, 300))
    # Redis 7.0 lengthens the string for a field that overflows with FAIL, but does not log that.
    overflow = ("OVERFLOW", rng.choice(["WRAP", "SAT"]))
    is_string = client.type(key) in (b"string", b"none")
    options = [(), ("NX",), ("XX", "GET"), ("PXAT", deadline), ("EX", 10**6), *[("KEEPTTL",)] * is_string]
    commands = [
        *[("SETBIT", key, offset, rng.randrange(2))] * 4,
        *[("BITFIELD", key, *overflow, "INCRBY", *field, "GET", "u8", 0, "SET", "i7", f"#{offset % 9}", 99)] * 2,
        ("SETRANGE", key, offset // 8, value),
        ("APPEND", key, value),
        ("SET", key, value, *rng.choice(options)),
        (rng.choice(["SETNX", "GETSET"]), key, value),
        (rng.choice(["SETEX", "PSETEX"]), key, 10**8, value),
        (rng.choice(["MSET", "MSETNX"]), key, value, other, 7),
        (rng.choice(["INCR", "DECR", "GETDEL", "DEL", "PERSIST"]), key),
        (rng.choice(["INCRBY", "DECRBY", "INCRBYFLOAT"]), key, rng.randint(-99, 99)),
        ("GETEX", key, *rng.choice([("PERSIST",), ("PXAT", deadline), ("EXAT", 5)])),
        ("PEXPIREAT", key, deadline),
        ("RESTORE", key, rng.choice([0, 10**9]), client.dump(other) or b"", "REPLACE"),
        ("COPY", key, other, "DB", db, *rng.choice([(), ("REPLACE",)])),
        (rng.choice(["RENAME", "RENAMENX"]), key, other),
        rng.choice([("MOVE", key, db), ("SWAPDB", 0, db), ("SADD", key, 1), ("SUNIONSTORE", key, other)]),
    ]
    return ("FLUSHDB",) if rng.random() < 0.005 else rng.choice(commands)


def run_random_commands(rng, port, count):
    clients = [redis.Redis(port=port, db=db) for db in DATABASES]
    for _ in range(count):
        client = rng.choice(clients)
        pipeline = client.pipeline(transaction=rng.random() < 0.2)
        pipeline.execute_command(*random_command(rng, client)).execute(raise_on_error=False)


@pytest.mark.parametrize("seed", range(4))
def test_random_commands_leave_the_same_strings_by_every_way(start_redis, port, tmp_path, seed):
    preamble = "yes" if seed % 2 else "no"
    redis_port, source = start_redis("--appendfsync", "always", "--aof-use-rdb-preamble", preamble)
    rng = random.Random(seed)
    run_random_commands(rng, redis_port, 200)
    source.config_set("appendonly", "yes")
    wait_for(lambda: not source.info("persistence")["aof_rewrite_in_progress"])
    directory = tmp_path / str(redis_port)
    for _ in range(5):
        run_random_commands(rng, redis_port, 100)
        source.save()
        expected = strings_of(redis_port)
        for way in [
            ("import", directory / "appendonlydir", "--url", url(port)),
            ("import", directory / "dump.rdb", "--url", url(port)),
            ("copy", url(redis_port), url(port), "--all-databases"),
        ]:
            redis.Redis(port=port).flushall()
            succeeds(*way, "--strings", "s:*")
            assert strings_of(port) == expected, way
    succeeds("compare", url(redis_port), url(port), "--all-databases", "--strings", "s:*")
    source.flushall()
    succeeds("copy", url(port), url(redis_port), "--all-databases", "--strings", "s:*")
    assert strings_of(redis_port) == expected


def test_a_result_of_bitop_is_imported_only_after_a_rewrite(start_redis, port, tmp_path):
    redis_port, source = start_redis("--appendonly", "yes", "--appendfsync", "always")
    source.setbit("other", 9, 1)
    source.bitop("NOT", "s:a", "other")
    arguments = ("import", tmp_path / str(redis_port), "--url", url(port), "--strings", "s:*")
    done = mayhold(*arguments)
    assert done.returncode == 1 and all(text in done.stderr for text in ('"s:a"', "BITOP", "BGREWRITEAOF"))
    assert strings_of(port) == {}
    source.bgrewriteaof()
    wait_for(lambda: not source.info("persistence")["aof_rewrite_in_progress"])
    succeeds(*arguments)
    assert strings_of(port) == {(0, b"s:a"): (b"\xff\xbf", -1)}


def test_a_bitmap_of_the_greatest_length_moves_both_ways_with_the_least_rights(start_redis, port):
    redis_port, source = start_redis()
    for user, rights in (("reader", READER), ("writer", WRITER)):
        source.execute_command("ACL", "SETUSER", user, "on", "nopass", *rights.split())
    offsets = [*random.Random(1).sample(range(2**32), 100), 2**32 - 1]
    for offset in offsets:
        source.setbit("s:bits", offset, 1)
    source.set("s:lock", "token", pxat=LATER)
    succeeds("copy", url(redis_port, "reader"), url(port), "--strings", "s:*")
    assert redis.Redis(port=port).memory_usage("s:bits") < 2**21
    source.flushall()
    succeeds("copy", url(port), url(redis_port, "writer"), "--strings", "s:*")
    assert (source.strlen("s:bits"), source.bitcount("s:bits"), source.ttl("s:bits")) == (2**29, len(offsets), -1)
    assert all(source.getbit("s:bits", offset) for offset in offsets)
    assert (source.get("s:lock"), source.pexpiretime("s:lock")) == (b"token", LATER)
