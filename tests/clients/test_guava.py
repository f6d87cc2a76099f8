"""Filters go to and from Guava itself, with the same answers."""

from pathlib import Path

import pytest
import redis
from conftest import run

SPELLINGS = {
    "string": lambda number: f"{number} ключ" + "x" * (number % 37),
    "long": lambda number: str((number - 30_000) * 10**14),
    "int": lambda number: str((number - 30_000) * 10**4),
}


def guava(*arguments, stdin):
    return run("java", "-cp", "/usr/share/java/guava.jar", Path(__file__).with_name("Guava.java"), *arguments, stdin=stdin)


@pytest.mark.parametrize("funnel", SPELLINGS)
def test_both_ways(funnel, port, tool, tmp_path):
    def lines(*bounds):
        return "".join(SPELLINGS[funnel](number) + "\n" for number in range(*bounds))

    written, exported, expected = (tmp_path / name for name in ["written", "exported", "expected"])
    guava(funnel, written, 20_000, stdin=lines(15_000))
    tool("guava", "import", "f", written, "--funnel", funnel)
    answers = tool("check", "f", stdin=lines(60_000))
    assert answers == guava(funnel, written, stdin=lines(60_000))
    assert answers.startswith(lines(15_000)) and answers.count("\n") > 15_100, "false positives are compared too"
    info = redis.Redis(port=port).bf().info("f")
    assert (info.insertedNum, info.capacity) == (pytest.approx(15_000, rel=0.02), pytest.approx(20_000, rel=0.1))

    # Past its capacity it neither grows nor refuses.
    tool("add", "f", stdin=lines(15_000, 40_000))
    tool("guava", "export", "f", exported)
    guava(funnel, expected, 20_000, stdin=lines(40_000))
    assert exported.read_bytes() == expected.read_bytes()
    assert tool("check", "f", stdin=lines(60_000)) == guava(funnel, exported, stdin=lines(60_000))


def test_a_filter_of_several_chunks(tool, tmp_path):
    written, exported = tmp_path / "written", tmp_path / "exported"
    members = "".join(f"{number}\n" for number in range(10_000))
    guava("string", written, 40_000_000, stdin=members)
    tool("guava", "import", "f", written)
    assert tool("check", "f", stdin=members + "stranger\n") == members
    tool("guava", "export", "f", exported)
    assert exported.read_bytes() == written.read_bytes()
