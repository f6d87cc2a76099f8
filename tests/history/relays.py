"""A site on loopback, where programs reach each other through TCP relays that can be cut."""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Thread

from cluster import Address
from links import CuttableSite, Link
from processes import Process
from sockets import has_socket, socket_inode


class Relays(CuttableSite):
    def __init__(self) -> None:
        super().__init__()
        self.processes: dict[str, Process] = {}
        self.cuts: Mapping[Link, bool] = {}

    def process(self, directory: Path) -> Process:
        self.processes[directory.name] = Process(directory)
        return self.processes[directory.name]

    def announced(self, process: Process, address: Address) -> Address:
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]

        def accept() -> None:
            while True:
                caller, (_, caller_port) = listener.accept()
                Thread(target=self.relay, args=(caller, (caller_port, port), process.name, address), daemon=True).start()

        Thread(target=accept, daemon=True).start()
        return "127.0.0.1", port

    def cut(self, links: Mapping[Link, bool]) -> None:
        self.cuts = dict(links)

    def relay(self, caller: socket.socket, ports: tuple[int, int], target: str, address: Address) -> None:
        # A node announces one address to all, so only the caller's socket tells which link this is.
        @cache
        def is_from(name: str) -> bool:
            child = self.processes[name].child
            return child is not None and has_socket(child.pid, socket_inode(*ports))

        def cut() -> bool | None:
            cuts = (resets for link, resets in self.cuts.items() if target in link and is_from(*link - {target}))
            return next(cuts, None)

        with contextlib.suppress(OSError), caller, socket.create_connection(address) as callee:
            replies = Thread(target=pump, args=(callee, caller, cut), daemon=True)
            replies.start()
            pump(caller, callee, cut)
            replies.join()


def pump(source: socket.socket, sink: socket.socket, cut: Callable[[], bool | None]) -> None:
    """As with TCP, what is sent into a silent link arrives late, once the link is back."""
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            data = b""
            with contextlib.suppress(OSError):
                data = source.recv(1 << 16)
            while (resets := cut()) is False:
                time.sleep(0.05)
            if resets or not data:
                break
            sink.sendall(data)
    # This ends the other direction too.
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
