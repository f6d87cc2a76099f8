"""What the cluster has acknowledged, and the two rules that every later reply must keep.

A request notes which of its items were acknowledged before it was sent, so replies are judged as
they come, without clocks. All that is kept is one byte for each item.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

ACKNOWLEDGED = 1
CALLED_NEW = 2
MAX_VIOLATIONS_KEPT = 20


def timestamp() -> str:
    """As in the nodes' logs."""
    return f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3]


@dataclass(eq=False)
class Filter:
    """Its items are the numbers from 0."""

    key: str
    # The prefix of its commands: BF or CF.
    family: str
    # The states of the items, up to the highest one that has been acknowledged.
    items: bytearray = field(default_factory=bytearray)

    def is_acknowledged(self, item: int) -> bool:
        return item < len(self.items) and self.items[item] != 0


class Request:
    """Make it before it is sent."""

    def __init__(self, filter: Filter, verb: str, items: Sequence[int]) -> None:
        self.filter = filter
        self.command = f"{filter.family}.{verb}"
        self.items = items
        self.was_acknowledged = [filter.is_acknowledged(item) for item in items]

    def arguments(self) -> list[object]:
        return [self.command, self.filter.key, *(["ITEMS"] if "INSERT" in self.command else []), *self.items]


class Ledger:
    def __init__(self) -> None:
        self.filters: list[Filter] = []
        self.counts: Counter[str] = Counter()
        self.violation_count = 0
        self.violations: list[str] = []

    def record_add(self, node: str, request: Request, answers: Sequence[int]) -> None:
        states = request.filter.items
        for item, was_acknowledged, is_new in zip(request.items, request.was_acknowledged, answers, strict=True):
            states.extend(bytes(max(0, item + 1 - len(states))))
            if is_new and states[item] & CALLED_NEW:
                self.report("called new twice", node, request, item)
            elif is_new and was_acknowledged:
                self.report("denied", node, request, item)
            self.counts["items acknowledged"] += not states[item]
            self.counts["items called new"] += is_new
            states[item] |= ACKNOWLEDGED | (CALLED_NEW if is_new else 0)

    def record_check(self, node: str, request: Request, answers: Sequence[int]) -> None:
        for item, was_acknowledged, is_found in zip(request.items, request.was_acknowledged, answers, strict=True):
            if was_acknowledged and not is_found:
                self.report("denied", node, request, item)
            self.counts["checks of acknowledged items"] += was_acknowledged
            self.counts["other items found absent"] += not was_acknowledged and not is_found

    def report(self, what: str, node: str, request: Request, item: int) -> None:
        self.violation_count += 1
        if len(self.violations) < MAX_VIOLATIONS_KEPT:
            self.violations.append(
                f"{timestamp()} an acknowledged item was {what} by {node}: {request.command} {request.filter.key} {item}"
            )
