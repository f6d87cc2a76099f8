"""The faults. Each is a generator that does its harm, yields while that lasts, and then undoes it."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

import redis
from cluster import Cluster, Node, Program
from links import CuttableSite, Link

Fault = Iterator[None]


class Faults:
    def __init__(self, cluster: Cluster, site: CuttableSite, random: Random) -> None:
        self.cluster = cluster
        self.site = site
        self.random = random
        self.cuts: list[dict[Link, bool]] = []
        self.effects: Counter[str] = Counter()

    def kill(self, programs: Sequence[Program]) -> Fault:
        for program in programs:
            program.kill()
        yield
        for program in programs:
            program.launch()

    def wipe(self, node: Node) -> Fault:
        node.kill()
        yield
        is_expendable = self.is_expendable(node)
        self.effects["restarts with an empty directory"] += is_expendable
        node.launch(empty=is_expendable)

    def is_expendable(self, node: Node) -> bool:
        """Whether another node has all that this dead one has. The nodes may not know yet, so this asks etcd."""
        done = self.cluster.etcdctl("get", "/mayhold/mayhold/topology", "--print-value-only")
        if done.returncode != 0:
            return False
        shard = json.loads(done.stdout)["shards"][node.shard]
        in_sync = [self.cluster.node_at(it["address"]) for it in shard["nodes"].values() if it["sync"] == "in_sync"]
        return not shard["successor"] and any(other is not node for other in in_sync)

    def stop(self, programs: Sequence[Program]) -> Fault:
        for program in programs:
            program.process.begin_stop()
        yield
        for program in programs:
            status = program.process.wait()
            assert status == 0 or not isinstance(program, Node), f"{program} answered SIGTERM with exit status {status}"
            program.launch()

    def freeze(self, programs: Sequence[Program]) -> Fault:
        for program in programs:
            program.freeze()
        yield
        for program in programs:
            program.thaw()

    def cut(self, programs: Sequence[Program], others: Sequence[Program]) -> Fault:
        resets = self.random.random() < 0.25
        links = {frozenset((one.name, other.name)): resets for one in programs for other in others if one is not other}
        self.cuts.append(links)
        self.apply_cuts()
        yield
        self.cuts.remove(links)
        self.apply_cuts()

    def apply_cuts(self) -> None:
        self.site.cut({link: resets for links in self.cuts for link, resets in links.items()})

    def request(self, *arguments: object) -> Fault:
        """Amid other faults, a request may be refused, or take effect much later."""
        nodes = [node for node in self.cluster.nodes if node.is_up]
        self.random.shuffle(nodes)
        for node in nodes[:2]:
            with contextlib.suppress(redis.RedisError), node.connect(socket_timeout=0.5) as client:
                client.execute_command("MAYHOLD.CLUSTER", *arguments)
                break
        yield
