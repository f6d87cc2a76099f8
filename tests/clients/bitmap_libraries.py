"""Runs a library that keeps a Bloom filter in a bitmap: bitmap_libraries.py LIBRARY PORT add|check START STOP

It prints, for each of the numbered items, whether that was new or is there.
"""

import json
import sys

import redis


def feapder(port, is_add, items):
    from feapder.dedup import Dedup

    seen = Dedup(Dedup.BloomFilter, name="urls", redis_url=f"redis://127.0.0.1:{port}/0")
    return seen.add(items) if is_add else seen.get(items)


def scrapy_redis_bloomfilter(port, is_add, items):
    from scrapy import Request
    from scrapy_redis_bloomfilter.dupefilter import RFPDupeFilter

    seen = RFPDupeFilter(redis.Redis("127.0.0.1", port), "urls:dupefilter", debug=False, bit=30, hash_number=6)
    requests = [Request(url) for url in items]
    return [not seen.request_seen(each) if is_add else seen.bf.exists(seen.request_fingerprint(each)) for each in requests]


library, port, action, start, stop = sys.argv[1:]
urls = [f"https://example.com/{number}" for number in range(int(start), int(stop))]
print(json.dumps([bool(answer) for answer in globals()[library](int(port), action == "add", urls)]))
