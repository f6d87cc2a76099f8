"""Scripts compute the same values as in a real Redis, for seeded random inputs."""

import json
import math
import random
import struct

import pytest
import redis

CASES = 2_000

# Calls `compute` with each group of ARGV[1] arguments. Numbers come back with all their bits, and errors as their message.
HARNESS = """
local function compute(a, b, c) %s end
local results, width = {}, tonumber(ARGV[1])
for first = 2, #ARGV, width do
    local succeeded, result = pcall(compute, unpack(ARGV, first, first + width - 1))
    if type(result) == 'number' then
        result = result ~= result and 'nan' or string.format('%%.17g', result)
    end
    results[#results + 1] = (succeeded and '' or 'error: ') .. tostring(result)
end
return results
"""

# Describes a decoded value, whatever the order of its keys.
DESCRIBE = """
local function describe(value)
    if type(value) ~= 'table' then
        return value == cjson.null and 'null' or type(value) == 'number' and string.format('%.17g', value)
            or type(value) .. ' ' .. tostring(value)
    end
    local members = {}
    for key, member in pairs(value) do
        members[#members + 1] = redis.sha1hex(describe(key) .. '=' .. describe(member))
    end
    table.sort(members)
    return '{' .. table.concat(members, ',') .. '}'
end
"""


@pytest.fixture
def rng():
    return random.Random(1)


@pytest.fixture
def evaluate(start, start_redis):
    """Returns mayhold's results and Redis's for a function's body, and tuples of arguments."""
    servers = redis.Redis(port=start("--lua-time-limit", 60_000).port), start_redis()[1]

    def evaluate(body, cases):
        arguments = [argument for case in cases for argument in case]
        return [server.eval(HARNESS % body, 0, len(cases[0]), *arguments) for server in servers]

    return evaluate


@pytest.fixture
def compare(evaluate):
    """Checks that both servers give the same results, and returns how many of them are errors."""

    def compare(body, cases):
        ours, theirs = evaluate(body, cases)
        assert [row for row in zip(cases, ours, theirs, strict=True) if row[1] != row[2]][:3] == [], body
        return sum(result.startswith(b"error: ") for result in ours)

    return compare


def number(rng):
    magnitude = rng.choice(
        [
            rng.randrange(70),
            rng.getrandbits(32),
            rng.getrandbits(rng.randrange(1, 70)),
            2 ** rng.randrange(66) + rng.randrange(-2, 3),
            rng.getrandbits(rng.randrange(1, 50)) + 0.5,
            rng.random() * 10 ** rng.randrange(-8, 20),
            struct.unpack("d", rng.randbytes(8))[0],
        ]
    )
    return rng.choice([1, -1]) * magnitude if rng.random() < 0.99 else rng.choice([math.inf, -math.inf, -0.0])


def numbers(rng, width):
    return [tuple(number(rng) for _ in range(width)) for _ in range(CASES)]


def document(rng, depth=0):
    def text():
        return "".join(rng.choices('ab/"\\\0\b\f\n\r\t\x1f\x7fé€😀', k=rng.randrange(5)))

    match rng.randrange(5 if depth < 4 else 3):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            return number(rng)
        case 2:
            return text()
        case 3:
            return [document(rng, depth + 1) for _ in range(rng.randrange(4))]
        case _:
            return {text(): document(rng, depth + 1) for _ in range(rng.randrange(4))}


def json_text(rng):
    return json.dumps(document(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, "\t"])).encode()


def damaged(rng, text):
    start = rng.randrange(len(text) + 1)
    piece = rng.choice([*b'{ } [ ] : , " \\ \\u \\ud83d + - . e 0x p nan( \0 \xff'.split(), b"", rng.randbytes(1)])
    return text[:start] + piece + text[start + rng.choice([0, 1, len(text)]) :]


def test_bit(compare, rng):
    cases = numbers(rng, 3)
    for name in ("tobit", "tohex", "bnot", "bswap"):
        assert compare(f"return bit.{name}(a + 0)", cases) == 0
    for name in ("band", "bor", "bxor", "lshift", "rshift", "arshift", "rol", "ror"):
        assert compare(f"return bit.{name}(a + 0, b, c + 0)", cases) == 0
    assert compare("return bit.tohex(a, b)", [(number(rng), rng.uniform(-12, 12)) for _ in range(CASES)]) == 0
    spellings = [("".join(rng.choices("0011789afx.e- ", k=rng.randrange(6))),) for _ in range(CASES)]
    assert 0 < compare("return (bit.tobit(a))", spellings) < CASES


def test_arithmetic(compare, rng):
    expressions = ["a % b", "a % 4294967296", "a / b", "a * b + c", "a ^ 2", "a ^ 3", "a ^ 0.5", "a ^ (b % 9)", "2 ^ (a % 64)"]
    expressions += [f"math.{name}(a)" for name in ("floor", "ceil", "abs", "sqrt", "exp", "log", "log10", "modf", "frexp")]
    expressions += [f"math.{name}(a, b)" for name in ("pow", "fmod", "min", "max")]
    cases = numbers(rng, 3)
    for expression in expressions:
        assert compare(f"a, b = tonumber(a), tonumber(b) return {expression}", cases) == 0


def test_numbers_from_and_to_text(compare, rng):
    digits = [(f"{rng.getrandbits(rng.randrange(1, 80)):x}",) for _ in range(CASES)]
    for expression in ("tonumber(a, 16)", "tonumber(a:upper(), 16)", "tonumber('0x' .. a)", "tonumber(a, 36)", "tonumber(a)"):
        assert compare(f"return {expression}", digits) == 0

    def integers(limit):
        return [(rng.choice([1, -1]) * rng.randrange(limit >> rng.randrange(40)),) for _ in range(CASES)]

    for expression in ("'key:' .. a + 0", "redis.sha1hex(a + 0)", "table.concat({a + 0, 1}, ':')"):
        assert compare(f"return {expression}", integers(10**14)) == 0
    for expression in ("redis.call('ECHO', a + 0)", "string.format('%d %x %.0f %.14g', a, a, a, a)"):
        assert compare(f"return {expression}", integers(2**53)) == 0


def test_the_keys_and_offsets_of_a_scaling_filter(compare, rng):
    """Sizes a sub-filter by the textbook's formulas, and hashes twice with SHA-1 and once with FNV-1a."""
    body = """
        local level = math.ceil(math.log(math.ceil(a / 1000 + 1)) / math.log(2))
        local capacity = 1000 * math.pow(2, level - 1)
        local size = math.floor(-capacity * math.log(b * 0.5 ^ level) / math.log(2) ^ 2)
        local digest, fnv = redis.sha1hex(c), 2166136261
        for position = 1, #c do
            fnv = bit.bxor(fnv, c:byte(position)) * 16777619
        end
        local first, step = tonumber(digest:sub(1, 8), 16), tonumber(digest:sub(9, 24), 16)
        local found = {'filter:' .. level, redis.call('ECHO', fnv % size)}
        for round = 1, size / capacity * math.log(2) do
            found[#found + 1] = redis.call('ECHO', (first + round * step) % size)
        end
        return table.concat(found, ' ')
    """
    cases = [(rng.randint(1, 10 ** rng.randrange(9)), 10 ** rng.uniform(-9, -1), rng.randbytes(20)) for _ in range(CASES)]
    assert compare(body, cases) == 0


def test_cjson_decode(compare, rng):
    body = DESCRIBE + "return describe(cjson.decode(a))"
    assert compare(body, [(json_text(rng),) for _ in range(CASES)]) == 0
    assert CASES < compare(body, [(damaged(rng, json_text(rng)),) for _ in range(5 * CASES)]) < 5 * CASES


def test_cjson_encode(compare, evaluate, rng):
    entries = [(rng.random(), number(rng)) for _ in range(CASES)]
    assert 0 < compare("return (cjson.encode({[tonumber(a)] = tonumber(b)}))", entries) < CASES / 10
    assert compare("return cjson.encode({[a] = b})", [(rng.randbytes(3), rng.randbytes(20)) for _ in range(CASES)]) == 0
    positions = [(bytes(rng.sample(range(1, 20), rng.randrange(12))),) for _ in range(CASES)]
    body = "local list = {} for i = 1, #a do list[a:byte(i)] = i end return (cjson.encode(list))"
    assert 0 < compare(body, positions) < CASES

    # The order of an object's keys differs.
    def parse(text):
        return text if text.startswith(b"error: ") else (json.loads(text), sorted(text))

    ours, theirs = evaluate("return (cjson.encode(cjson.decode(a)))", [(json_text(rng),) for _ in range(CASES)])
    assert list(map(parse, ours)) == list(map(parse, theirs))
