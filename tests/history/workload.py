"""Writers and readers. Every node has its own, which keep asking it whatever has become of it."""

import asyncio
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial
from random import Random

from cluster import Node
from connection import Connection, Reply
from ledger import Filter, Ledger, Request

# Filters start small so that they grow, and a false positive seldom hides a lost item.
NODE_FLAGS = [
    *("--bf-initial-size", 20, "--bf-error-rate", 0.000001),
    *("--cf-initial-size", 32, "--cf-expansion-factor", 2, "--cf-error-rate", 0.0001),
]
OPEN_FILTERS = 64
TICK_SECONDS = 0.025
# Any other error fails the run.
EXPECTED_ERRORS = {"MOVED", "CLUSTERDOWN", "UNCONFIRMED", "LOADING", "LOST"}


class Workload:
    def __init__(self, nodes: Sequence[Node], ledger: Ledger, seed: int) -> None:
        self.ledger = ledger
        self.random = Random(seed)
        self.open_filters = [self.new_filter() for _ in range(OPEN_FILTERS)]
        self.clients = {node: Clients(self, node) for node in nodes}
        self.replies: Counter[tuple[str, str]] = Counter()
        self.unexpected_errors: dict[str, str] = {}
        self.should_stop = False

    def new_filter(self) -> Filter:
        filter = Filter(f"filter{len(self.ledger.filters)}", self.random.choice(["BF", "BF", "CF"]))
        self.ledger.filters.append(filter)
        return filter

    def acknowledged_adds(self, nodes: Sequence[Node]) -> int:
        return sum(self.clients[node].acknowledged_adds for node in nodes)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each.run()) for clients in self.clients.values() for each in clients.connections]
            while not self.should_stop:
                for clients in self.clients.values():
                    clients.write()
                    clients.read()
                # Filters give way to new ones, so that some are always being created and growing.
                index = self.random.randrange(OPEN_FILTERS)
                if len(self.open_filters[index].items) > 50 * (index + 1):
                    self.open_filters[index] = self.new_filter()
                await asyncio.sleep(TICK_SECONDS)
            for task in tasks:
                task.cancel()


class Clients:
    """The clients of one node."""

    def __init__(self, workload: Workload, node: Node) -> None:
        self.workload = workload
        self.ledger = workload.ledger
        self.random = workload.random
        self.name = node.name
        self.writers = [Connection(node.address), Connection(node.address)]
        self.reader = Connection(node.address)
        self.replica_reader = Connection(node.address, is_read_only=True)
        self.connections = [*self.writers, self.reader, self.replica_reader]
        # What the node has served lately is what it would get wrong if it were stale.
        self.served: deque[Filter] = deque(maxlen=16)
        self.acknowledged_adds = 0

    def pick_filter(self) -> Filter:
        chance = self.random.random()
        if self.served and chance < 0.6:
            return self.random.choice(self.served)
        return self.random.choice(self.workload.open_filters if chance < 0.95 else self.ledger.filters)

    def pipeline_length(self) -> int:
        return self.random.choice([1, 1, 1, 1, 1, 1, 1, 8])

    def write(self) -> None:
        """All writers of all nodes add the items after a filter's last acknowledged one, so they race for them."""
        requests = []
        for _ in range(self.pipeline_length()):
            filter = self.pick_filter()
            single, batch = ("ADD", "MADD") if filter.family == "BF" else ("ADDNX", "INSERTNX")
            end = len(filter.items)
            if self.random.random() < 0.6:
                requests.append(Request(filter, single, [max(0, end - self.random.choice([0, 0, 0, 1]))]))
            else:
                requests.append(Request(filter, batch, range(max(0, end - 3), end + self.random.randint(1, 20))))
        for writer in self.random.sample(self.writers, self.random.choice([1, 1, 2])):
            writer.send([(request.arguments(), partial(self.take_add, request)) for request in requests])

    def read(self) -> None:
        """Asks for the newest items, which a stale node lacks, and for old ones, which a move or a sync could lose."""
        requests = []
        for _ in range(self.pipeline_length()):
            filter = self.pick_filter()
            end = len(filter.items)
            if self.random.random() < 0.6:
                requests.append(Request(filter, "EXISTS", [max(0, end - 1)]))
            else:
                old = [self.random.randrange(end + 1) for _ in range(4)]
                requests.append(Request(filter, "MEXISTS", [*old, *range(max(0, end - 4), end + 1)]))
        checks: list[tuple[Request, dict[Connection, str]]] = [(request, {}) for request in requests]
        for reader in (self.reader, self.replica_reader):
            reader.send([(it.arguments(), partial(self.take_check, it, reader, outcomes)) for it, outcomes in checks])

    def take_add(self, request: Request, reply: Reply) -> None:
        self.count(request, reply)
        if isinstance(reply, list):
            self.ledger.record_add(self.name, request, reply)
            self.acknowledged_adds += 1

    def take_check(self, request: Request, reader: Connection, outcomes: dict[Connection, str], reply: Reply) -> None:
        outcomes[reader] = self.count(request, reply)
        if isinstance(reply, list):
            self.ledger.record_check(self.name + " after READONLY" * reader.is_read_only, request, reply)
        # Only a replica answers with READONLY what it redirects without.
        self.ledger.counts["replica reads"] += outcomes == {self.reader: "MOVED", self.replica_reader: "answered"}

    def count(self, request: Request, reply: Reply) -> str:
        if isinstance(reply, list):
            outcome = "answered"
            if request.filter not in self.served:
                self.served.append(request.filter)
        else:
            outcome = reply.split()[0]
            if outcome not in EXPECTED_ERRORS:
                self.workload.unexpected_errors[outcome] = f"{self.name} answered {request.command} with {reply}"
        self.workload.replies[request.command, outcome] += 1
        return outcome
