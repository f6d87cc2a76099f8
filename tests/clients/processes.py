"""The binary under test, and programs that a test can kill, stop, freeze and start again."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

BINARY = Path(os.environ.get("TESTED_BINARY") or Path(__file__).parents[2] / "target/release/mayhold").absolute()

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], errors: tuple[type[Exception], ...] = (), seconds: float = 120) -> T:
    """Returns the first true result. Only a test that fails waits to the end."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(*errors):
            if result := condition():
                return result
        time.sleep(0.02)
    raise AssertionError("the condition never came true")


class Process:
    """A program with a data directory and a log, both of which outlast its runs."""

    def __init__(self, directory: Path) -> None:
        self.name = directory.name
        self.directory = directory
        self.log = directory.with_suffix(".log")
        self.is_frozen = False
        # A process that has ended while this is true has ended by itself.
        self.should_run = False
        self.child: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def note(self, event: str) -> None:
        with self.log.open("a") as log:
            log.write(f"== {event}\n")

    def start(self, command: Sequence[object]) -> None:
        assert not self.is_running, f"{self.name} still runs"
        self.note("start")
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.should_run = True

    def send(self, number: signal.Signals) -> None:
        if self.child and self.is_running:
            self.note(number.name)
            self.child.send_signal(number)

    def wait(self) -> int:
        """Returns the exit status."""
        assert self.child
        status = self.child.wait(timeout=120)
        self.should_run = self.is_frozen = False
        return status

    def kill(self) -> None:
        if self.child:
            self.should_run = False
            self.send(signal.SIGKILL)
            self.wait()

    def begin_stop(self) -> None:
        self.should_run = False
        self.send(signal.SIGTERM)

    def freeze(self) -> None:
        self.is_frozen = True
        self.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)
        self.is_frozen = False
