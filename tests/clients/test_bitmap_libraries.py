"""Libraries that keep a Bloom filter in a bitmap go on with what they stored in Redis."""

import json
from pathlib import Path

import pytest
import redis
from conftest import BINARY, run

# feapder needs a redis-py that is too old for the other tests, so `.ci/run` gives the libraries a Python of their own.
PYTHON = Path(__file__).parents[2] / "target/bitmap-libraries/bin/python"
DRIVER = Path(__file__).with_name("bitmap_libraries.py")


@pytest.mark.parametrize(("library", "pattern"), [("feapder", "dedup:*"), ("scrapy_redis_bloomfilter", "urls:*")])
def test_a_library_finds_its_items_and_sets_the_same_bits_as_in_redis(start_redis, port, library, pattern):
    def ask(server_port, action, start, stop):
        return json.loads(run(PYTHON, DRIVER, library, server_port, action, start, stop, is_quiet=False).splitlines()[-1])

    redis_port, source = start_redis()
    assert ask(redis_port, "add", 0, 500) == [True] * 500
    run(BINARY, "copy", f"redis://127.0.0.1:{redis_port}", f"redis://127.0.0.1:{port}", "--strings", pattern, is_quiet=False)
    assert ask(port, "check", 0, 1000) == [True] * 500 + [False] * 500
    for server_port in port, redis_port:
        assert ask(server_port, "add", 400, 1000) == [False] * 100 + [True] * 500
    destination = redis.Redis(port=port)
    assert sorted(destination.keys()) == sorted(source.keys())
    assert all(destination.get(key) == source.get(key) for key in source.scan_iter())
