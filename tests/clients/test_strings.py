"""Seeded random commands on strings get the same replies from mayhold as from Redis 8."""

import random
import socket
from pathlib import Path

import pytest
import redis

# `.ci/run` installs it. Debian's Redis is too old for some options of SET.
REDIS_8 = Path(__file__).parents[2] / "target/redis-8/bin/redis-server"
KEYS = ["a", "b", "c"]
FAR_FUTURE = 4_102_444_800
DIGEST_OF_C = "8c40219a46b9f81b"
NOT_INTEGERS = ["", "x", "1.5", "+1", " 1", "01", "-0", str(2**63)]


class Commands:
    """Makes mostly valid commands, with numbers around every limit."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def rarely(self, usual, *unusual):
        return self.pick(*unusual) if self.random.random() < 0.03 else usual

    def number(self, bits):
        number = self.pick(1, -1) * self.pick(self.random.getrandbits(self.random.randint(1, bits)), 2**bits - 1, 0)
        return self.rarely(number, *NOT_INTEGERS)

    def position(self, scale):
        near = self.pick(0, 0, 0, 4096, 16384, 70_000) * scale
        return self.rarely(
            max(0, near + self.random.randint(-12, 12) * scale + self.random.randrange(scale)), -1, 2**32, *NOT_INTEGERS
        )

    def text(self):
        size = self.pick(0, 1, 3, 45, 4096, 20_000)
        return self.pick(self.number(63), self.pick("v", "w"), self.random.randbytes(size), bytes(size))

    def set_option(self):
        digest = self.pick(DIGEST_OF_C, DIGEST_OF_C.upper(), "0" * 16)
        return self.pick(
            ["GET"],
            ["get"],
            [self.pick("NX", "XX", "KEEPTTL", "PERSIST")],
            [self.pick("IFEQ", "IFNE"), self.pick("c", "v", self.text())],
            [self.pick("IFDEQ", "IFDNE"), digest],
            ["EXAT", self.rarely(self.pick(1, FAR_FUTURE), 0, -1, 2**62, "x")],
            ["PXAT", self.pick(1, FAR_FUTURE * 1000 + 1)],
            [self.pick("EX", "PX"), self.pick(0, -5, 2**63 - 1, "x")],
        )

    def field(self):
        encoding = self.rarely(
            self.pick("i", "u") + str(self.pick(1, 3, 8, 31, 63, self.random.randint(1, 64))), "u0", "i65", "U8", ""
        )
        field = [encoding, self.pick(self.position(8), f"#{self.random.randint(0, 9)}")]
        return self.rarely(
            self.pick(
                ["GET", *field],
                ["set", *field, self.number(self.pick(8, 62))],
                ["INCRBY", *field, self.number(self.pick(8, 62))],
                ["OVERFLOW", self.pick("WRAP", "sat", "FAIL")],
            ),
            ["OVERFLOW", "x"],
            ["GET", encoding],
            ["x"],
        )

    def some(self, make, most):
        return [word for _ in range(self.random.randint(0, most)) for word in make()]

    def burst(self, key):
        """Requests that the server runs as one batch."""
        name = self.pick("SETBIT", "GETBIT")
        value = lambda: [self.rarely(self.pick(0, 1, 1), 2, -1, "")] if name == "SETBIT" else []
        return [[name, key, self.position(8), *value()] for _ in range(self.pick(1, 5, 300))]

    def next(self):
        key, other = self.pick(*KEYS), self.pick(*KEYS)
        ends = [self.number(self.pick(3, 18, 40)) for _ in range(2)]
        command = self.pick(
            ["SET", key, self.pick("c", self.text()), *self.some(self.set_option, 3)],
            ["SET", key, self.text()],
            ["SETNX", key, self.text()],
            [self.pick("SETEX", "PSETEX"), key, self.pick(0, -1, "x", 2**63 - 1), "v"],
            ["MSET", key, self.text(), *self.some(lambda: self.rarely([other, self.text()], [other]), 2)],
            ["SETRANGE", key, self.position(1), self.text()],
            [self.pick("GET", "GETDEL", "STRLEN", "TYPE", "DEL", "PEXPIRETIME", "INCR", "DECR"), key],
            ["MGET", key, other],
            ["GETRANGE", key, *ends],
            [self.pick("INCRBY", "DECRBY"), key, self.rarely(self.number(self.pick(4, 63)), -(2**63))],
            ["BITCOUNT", key, *self.pick([], ends, [*ends, self.pick("BIT", "byte", "x")], ends[:1])],
            ["BITFIELD", key, *self.some(self.field, 5)],
            ["BITFIELD_RO", key, *self.some(self.field, 2)],
            [self.pick("RENAME", "COPY"), key, other],
            None,
        )
        requests = [self.rarely(command, command[:-1], [*command, "x"])] if command else self.burst(key)
        return [["MULTI"], *requests, ["EXEC"]] if self.random.random() < 0.1 else requests


def exchange(connection, requests):
    """Returns the bytes of all replies."""
    end = b"the end of the replies"
    encoded = bytearray()
    for request in [*requests, ["ECHO", end]]:
        words = [word if isinstance(word, bytes) else str(word).encode() for word in request]
        encoded += b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
    connection.sendall(encoded)
    replies = bytearray()
    while not replies.endswith(end + b"\r\n"):
        received = connection.recv(1 << 20)
        assert received
        replies += received
    return replies


@pytest.fixture
def redis_port(start_redis):
    return start_redis(program=REDIS_8)[0]


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_are_those_of_redis_and_the_strings_survive_a_kill(start, redis_port, protocol):
    server = start()
    commands = Commands(seed=protocol)
    with (
        socket.create_connection(("127.0.0.1", server.port)) as ours,
        socket.create_connection(("127.0.0.1", redis_port)) as theirs,
    ):
        for connection in ours, theirs:
            exchange(connection, [["HELLO", protocol]])
        for step in range(15_000):
            requests = commands.next()
            assert exchange(ours, requests) == exchange(theirs, requests), (step, str(requests)[:1000])
        server.process.kill()
        server.process.wait()
        with socket.create_connection(("127.0.0.1", start().port)) as restarted:
            exchange(restarted, [["HELLO", protocol]])
            requests = [[name, key] for key in KEYS for name in ["GET", "PEXPIRETIME"]]
            assert exchange(restarted, requests) == exchange(theirs, requests)


def test_dumps_of_strings_go_both_ways(port, redis_port):
    servers = [redis.Redis("127.0.0.1", each) for each in [port, redis_port]]
    noise = random.Random(1).randbytes(30_000)
    texts = [
        b"",
        b"7",
        b"-32769",
        b"text",
        b"a" * 99,
        noise,
        *(bytes(50_000 + extra) for extra in range(0, 4096, 67)),
        bytes(99_999) + noise,
    ]
    for source, destination in [servers, servers[::-1]]:
        for text in texts:
            source.set("key", text)
            destination.restore("copy", 0, source.dump("key"), replace=True)
            assert destination.get("copy") == text
