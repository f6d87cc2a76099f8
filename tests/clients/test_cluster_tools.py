"""The subcommands on a real cluster of several shards, through failovers and moves."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import run_to_end, slot_of
from processes import BINARY, wait_for

RDB = Path(__file__).parents[1] / "data/rdb/redis-8.8-cluster.rdb"


@pytest.fixture
def shards(cluster):
    """The key `b` is in the shard a, and the key `a` in the shard b."""
    cluster.add_shards(a=1, b=1)
    cluster.spread_slots()
    cluster.add_shards(a=1, b=1)
    return cluster


def mayhold(*arguments):
    done = run_to_end(BINARY, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


class Pipe:
    """A subcommand on the key `b` that reads its list from the test."""

    def __init__(self, node, subcommand, *flags):
        command = [BINARY, subcommand, "b", *flags, "--url", node.url]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def send(self, lines):
        self.process.stdin.writelines(lines)
        self.process.stdin.flush()

    def expect_back(self, lines):
        self.send(lines)
        assert [self.process.stdout.readline() for _ in lines] == lines

    def finish(self):
        assert self.process.communicate(timeout=120)[0] == "" and self.process.returncode == 0


def test_lists_go_on_through_a_crash_of_their_seed_a_frozen_primary_and_a_move(shards):
    seed = shards.primary("a")
    batches = [[f"{batch}-{number}\n" for number in range(1000)] for batch in range(4)]
    add = Pipe(seed, "add", "--new", "--error-rate", "1e-9")
    add.expect_back(batches[0])
    check = Pipe(seed, "check")
    check.expect_back(batches[0])
    faults = [seed.kill, lambda: shards.move([slot_of("b")], "b"), lambda: shards.primary("b").freeze()]
    for fault, batch in zip(faults, batches[1:], strict=True):
        fault()
        add.expect_back(batch)
        check.expect_back(batches[0] + batch)
    add.finish()
    check.finish()


def test_a_replacement_follows_its_slot(shards):
    shards.tool("add", "b", stdin="old\n")
    add = Pipe(shards.replicas("b")[0], "add", "--replace", "--new")
    add.expect_back(["first\n"])
    shards.move([slot_of("b")], "b")
    add.expect_back(["second\n"])
    shards.failover("b")
    add.finish()
    assert shards.tool("check", "b", stdin="old\nfirst\nsecond\n").stdout == "first\nsecond\n"
    assert shards.primary("b").client.keys() == [b"b"]


def test_a_copy_between_clusters_is_whole_while_both_change(shards, start_cluster):
    target = start_cluster()
    target.add_shards(x=2, y=1)
    with shards.connect() as client:
        for number in range(300):
            client.bf().add(f"small{number}", number)
        for key in ("a", "b", "{}c"):
            client.bf().insert(key, ["item"], capacity=4_000_000)
    urls = shards.replicas("a")[0].url, target.any_node().url
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(mayhold, "copy", *urls)
        wait_for(lambda: copying.done() or target.primary("x").client.keys("mayhold:staging:*"))
        shards.request("MOVE", "0-4000", "b")
        target.primary("x").kill()
        assert "Copied 303 filters" in copying.result()
    target.settle()
    target.request("MOVE", "0-8000", "y")
    assert "Confirmed 303 of 303" in mayhold("compare", urls[0], target.any_node().url)
    target.settle()
    assert sum(target.primary(shard).client.dbsize() for shard in "xy") == 303


def test_every_shard_is_imported_to_ranked_and_measured_and_a_dead_one_is_a_failure(shards, tmp_path):
    listed = shards.tool("import", RDB, "--dry-run").stdout.splitlines()
    shards.tool("import", RDB)
    for key in "ab":
        shards.tool("add", key, "--capacity", "1M", stdin="item\n")
        assert json.loads(shards.tool("stats", key, "--json").stdout)["items"] == 1
    ranking = json.loads(shards.tool("top", "--by", "memory", "--count", 1000, "--json").stdout)
    assert len(ranking) == len(listed) + 2 and {entry["key"] for entry in ranking[:2]} == {"a", "b"}
    assert "has only its shard" in shards.tool("backup", tmp_path / "backup").stderr
    assert shards.tool("ping").stdout == "PONG\n"

    seed = shards.replicas("a")[0]
    flags = "--items", 20_000, "--seconds", 0.05, "--rounds", 1, "--only", "fill,multi-add,scattered-check,script-single,fairness"
    assert "2 primaries" in mayhold("bench", seed.url, *flags)
    assert sum(shards.primary(shard).client.dbsize() for shard in "ab") == len(ranking)

    for node in [shards.primary("b"), *shards.replicas("b")]:
        node.kill()
    for arguments in (["top"], ["check", "a", "--absent", "--item", "item"]):
        done = shards.tool(*arguments, "--timeout", 1, node=seed, check=False)
        assert (done.returncode, done.stdout) == (1, "") and "cannot use the cluster" in done.stderr
    assert shards.tool("check", "b", "--item", "item", node=seed).stdout == "item\n"
