"""One run: a cluster, the workload, the nemesis, and the verdict."""

import asyncio
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import redis
from cluster import Cluster, Node, parse_slots, slot_of
from ledger import Ledger, Request
from links import CuttableSite
from nemesis import Nemesis
from processes import wait_for
from workload import Workload

SHARD_SIZES = {"a": 2, "b": 3, "c": 2}
HEALING_SECONDS = 60
AUDIT_BATCH = 5000
# With less than this for each fault, a run without violations would prove little.
MINIMUM_PER_FAULT = {
    "items called new": 50,
    "checks of acknowledged items": 50,
    "other items found absent": 5,
    "replica reads": 10,
}


class Checker:
    def __init__(self, cluster: Cluster, site: CuttableSite, seed: int, uses_fencing: bool) -> None:
        self.cluster = cluster
        self.uses_fencing = uses_fencing
        nodes = [cluster.new_node(shard) for shard, size in SHARD_SIZES.items() for _ in range(size)]
        self.ledger = Ledger()
        self.workload = Workload(nodes, self.ledger, seed)
        self.nemesis = Nemesis(cluster, site, self.workload, seed)

    def run(self, faults: int) -> list[str]:
        """Returns what has gone wrong. The first round with a violation is the last."""
        problems = []
        try:
            self.cluster.start_etcd()
            for node in self.cluster.nodes:
                node.start()
            self.cluster.settle()
            self.cluster.spread_slots()
            self.run_under_load(faults)
            if not self.ledger.violations:
                self.audit()
                problems += self.shortfalls()
        except AssertionError as error:
            problems.append("".join(traceback.format_exception(error)))
        problems += [f"the log of {node} shows a panic" for node in self.cluster.nodes if "panicked" in node.log()]
        return [*self.ledger.violations, *self.workload.unexpected_errors.values(), *problems]

    def run_under_load(self, faults: int) -> None:
        with ThreadPoolExecutor(1) as thread:
            load = thread.submit(asyncio.run, self.workload.run())
            try:
                self.await_healing()
                while (left := faults - self.nemesis.counts.total()) and not self.ledger.violations:
                    self.nemesis.play_round(left, self.await_healing)
            finally:
                self.workload.should_stop = True
                load.result()

    def await_healing(self) -> None:
        """Every node must be back in sync, and every shard must acknowledge adds."""
        self.cluster.settle(HEALING_SECONDS)
        before = {shard: self.acknowledged_adds(shard) for shard in SHARD_SIZES}
        try:
            wait_for(lambda: all(self.acknowledged_adds(shard) > before[shard] for shard in before), seconds=HEALING_SECONDS)
        except AssertionError:
            raise AssertionError("the cluster has settled, but a shard acknowledges no adds") from None
        for program in self.cluster.programs:
            assert program.is_up, f"{program} has exited by itself"
        for node in [] if self.uses_fencing else self.cluster.nodes:
            node.call("DEBUG", "NO-FENCING")

    def acknowledged_adds(self, shard: str) -> int:
        return self.workload.acknowledged_adds([node for node in self.cluster.nodes if node.shard == shard])

    def audit(self) -> None:
        """Asks every node for every item of its shard."""
        self.cluster.settle(HEALING_SECONDS)
        shards = self.cluster.topology()["shards"]
        for node in self.cluster.nodes:
            slots = parse_slots(shards[node.shard]["slots"])
            for filter in (filter for filter in self.ledger.filters if slot_of(filter.key) in slots):
                for first in range(0, len(filter.items), AUDIT_BATCH):
                    request = Request(filter, "MEXISTS", range(len(filter.items))[first : first + AUDIT_BATCH])
                    answers = wait_for(partial(ask, node, request), (redis.RedisError,), HEALING_SECONDS)
                    self.ledger.record_check(f"{node} at the end", request, answers)
                    self.ledger.counts["items checked at the end"] += len(answers)

    def shortfalls(self) -> list[str]:
        counts, faults = self.ledger.counts, max(1, self.nemesis.counts.total())
        return [f"too few {what}: {counts[what]}" for what, least in MINIMUM_PER_FAULT.items() if counts[what] < least * faults]

    def print_counts(self) -> None:
        nemesis = self.nemesis
        tables = {
            f"{nemesis.counts.total()} faults in {nemesis.rounds} rounds": dict(nemesis.counts),
            "Their effects": {**nemesis.effects, "ms of the longest healing": round(nemesis.longest_healing * 1000)},
            "Replies": {" ".join(key): count for key, count in self.workload.replies.items()},
            "History": {**self.ledger.counts, "violations": self.ledger.violation_count},
        }
        for title, counts in tables.items():
            print(f"\n{title}")
            for name, count in sorted(counts.items()):
                print(f"{count:>12,} {name}")


def ask(node: Node, request: Request) -> list[int]:
    pipeline = node.client.pipeline(transaction=False)
    pipeline.execute_command("READONLY")
    pipeline.execute_command(*request.arguments())
    answers: list[int] = pipeline.execute()[1]
    return answers
