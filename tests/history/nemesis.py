"""Deals out faults in rounds. Those of a round overlap, and the cluster must heal before the next."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from cluster import Cluster, Json, Node, Program, parse_slots
from faults import Fault, Faults
from ledger import timestamp
from links import CuttableSite
from processes import wait_for
from workload import Workload

# A kind of fault is a harm and a victim.
Kind = tuple[str, str]

PROCESS_HARMS = ("kill", "stop", "freeze")
NODE_HARMS = (*PROCESS_HARMS, "wipe", "cut off", "cut from etcd", "cut from nodes")
KINDS: list[Kind] = [
    *((harm, victim) for harm in NODE_HARMS for victim in ("primary", "primary", "replica")),
    *((harm, "shard") for harm in ("kill", "stop", "cut from etcd")),
    *((harm, victim) for harm in ("kill", "freeze", "cut off") for victim in ("etcd member", "etcd quorum")),
    ("stop", "etcd member"),
    ("fail over", "shard"),
    ("fail over", "shard"),
]
# These leave a stale node that clients still reach, so even a short run has them.
FIRST_KINDS = [("cut off", "primary"), ("freeze", "primary")]
ADDS_BY_A_SUCCESSOR = 100
MOVE = ("move slots of", "shard")


@dataclass
class Plan:
    kind: Kind
    victims: list[Program]
    fault: Fault
    # Both are in node timeouts.
    start: float
    duration: float


class Nemesis:
    """The seed fixes its choices. What they hit also depends on how earlier faults have turned out."""

    def __init__(self, cluster: Cluster, site: CuttableSite, workload: Workload, seed: int) -> None:
        self.cluster = cluster
        self.workload = workload
        self.random = Random(seed)
        self.faults = Faults(cluster, site, Random(seed))
        self.deck: list[Kind] = []
        self.rounds = 0
        self.counts: Counter[str] = Counter()
        self.effects = self.faults.effects
        self.longest_healing = 0.0

    def play_round(self, max_faults: int, await_healing: Callable[[], None]) -> None:
        before = self.cluster.topology()
        plans = self.plan_round(before, max_faults)
        self.rounds += 1
        events = [(plan.start + plan.duration * is_end, is_end, plan) for plan in plans for is_end in (False, True)]
        began = time.monotonic()
        for moment, is_end, plan in sorted(events, key=lambda event: event[:2]):
            time.sleep(max(0, began + moment * self.cluster.timeout_ms / 1000 - time.monotonic()))
            next(plan.fault, None)
            if plan.victims or not is_end:
                print(timestamp(), f"round {self.rounds}:", "end  " if is_end else "begin", *plan.kind, *plan.victims, flush=True)
        self.counts.update(" ".join(plan.kind) for plan in plans)

        undone = time.monotonic()
        await_healing()
        self.longest_healing = max(self.longest_healing, time.monotonic() - undone)
        pairs = [(shard, before["shards"][name]) for name, shard in self.cluster.topology()["shards"].items()]
        self.effects["changes of a primary"] += sum(now["primary"] != then["primary"] for now, then in pairs)
        if plans[0].kind == MOVE:
            has_moved = any(now["slots"] != then["slots"] for now, then in pairs)
            self.effects["moves completed" if has_moved else "moves cancelled"] += 1

    def plan_round(self, topology: Json, max_faults: int) -> list[Plan]:
        random = self.random
        shards = sorted(topology["shards"])
        if self.rounds < len(FIRST_KINDS):
            shard = random.choice(shards)
            plan = self.plan(FIRST_KINDS[self.rounds], shard, start=0, duration=0)
            return [replace(plan, fault=self.until_replaced(plan.fault, self.cluster.replicas(shard)))]

        plans = []
        focus = [random.choice(shards)]
        if self.rounds % 3 == 2:
            move, focus = self.plan_move(topology)
            plans.append(move)
        size = min(max_faults, len(plans) + random.choice([1, 1, 2, 2, 3]))
        self.deck += random.sample(KINDS, len(KINDS)) if len(self.deck) < size else []
        for kind in list(self.deck):
            if len(plans) == size:
                break
            # A move changes the owner shortly after the source's replicas are fenced.
            aims_at_handover = plans and plans[0].kind == MOVE and random.random() < 0.5
            start = random.uniform(1.05, 1.35) if aims_at_handover else random.uniform(0, 1.5)
            # A fault ends at once, or about when it is noticed, or after the cluster has gone on without its victim.
            duration = random.uniform(*random.choice([(0, 0.3), (0.7, 2.3), (2.3, 3.5), (2.3, 3.5)]))
            plan = self.plan(kind, random.choice(focus if random.random() < 0.8 else shards), start, duration)
            if not any(conflicts(plan, other) or conflicts(other, plan) for other in plans):
                self.deck.remove(kind)
                plans.append(plan)
        return plans

    def until_replaced(self, fault: Fault, replicas: list[Node]) -> Fault:
        """Makes a primary's fault last until a successor has acknowledged many items that it lacks."""
        goal = self.workload.acknowledged_adds(replicas) + ADDS_BY_A_SUCCESSOR
        next(fault)
        yield
        wait_for(lambda: self.workload.acknowledged_adds(replicas) >= goal)
        next(fault, None)

    def plan_move(self, topology: Json) -> tuple[Plan, list[str]]:
        """Also returns the two shards. The source is never the smallest, so every shard keeps filters."""
        slots = {name: sorted(parse_slots(shard["slots"])) for name, shard in topology["shards"].items()}
        source = self.random.choice(sorted(slots, key=lambda name: len(slots[name]))[1:])
        target = self.random.choice(sorted(slots.keys() - {source}))
        count = self.random.randint(1, len(slots[source]) // 3)
        first = self.random.randrange(len(slots[source]) - count)
        fault = self.faults.request("MOVE", ",".join(map(str, slots[source][first : first + count])), target)
        return Plan(MOVE, [], fault, start=0, duration=0), [source, target]

    def plan(self, kind: Kind, shard: str, start: float, duration: float) -> Plan:
        cluster, faults = self.cluster, self.faults
        harm, victim = kind
        if harm == "fail over":
            return Plan(kind, [], faults.request("FAILOVER", shard), start, duration=0)
        primary, replicas = cluster.primary(shard), cluster.replicas(shard)
        nodes = {"primary": [primary], "replica": [self.random.choice(replicas)], "shard": [primary, *replicas]}
        members = self.random.sample(cluster.etcd, 1 if victim == "etcd member" else self.random.choice([2, 2, 3]))
        victims: list[Program] = [*nodes.get(victim, members)]
        choices: dict[str, Callable[[], Fault]] = {
            "kill": lambda: faults.kill(victims),
            "stop": lambda: faults.stop(victims),
            "freeze": lambda: faults.freeze(victims),
            "wipe": lambda: faults.wipe(nodes[victim][0]),
            "cut off": lambda: faults.cut(victims, cluster.programs),
            "cut from etcd": lambda: faults.cut(victims, cluster.etcd),
            "cut from nodes": lambda: faults.cut(victims, cluster.nodes),
        }
        return Plan(kind, victims, choices[harm](), start, duration)


def conflicts(plan: Plan, other: Plan) -> bool:
    shares_victim = bool(set(plan.victims) & set(other.victims))
    if plan.kind[0] == "wipe":
        # A late proposal of the wiped node could put the last copy out of sync, and a second wipe
        # could hit that copy. The shard would be right to stay down then.
        return shares_victim or other.kind[1].startswith("etcd") or other.kind[0] == "wipe"
    return shares_victim and plan.kind[0] in PROCESS_HARMS and other.kind[0] in PROCESS_HARMS
