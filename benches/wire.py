"""Talks RESP over raw sockets, where a client library would be too slow or too well behaved."""

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Argument = bytes | str | float
END = b"end of the pipeline"


class ErrorReply(Exception):
    pass


def encode(*arguments: Argument) -> bytes:
    words = (word if isinstance(word, bytes) else str(word).encode() for word in arguments)
    return b"*%d\r\n" % len(arguments) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)


def encode_with_items(*arguments: Argument, items: range) -> bytes:
    """Encodes a command that ends in many numbered items."""
    _, words = encode(*arguments).split(b"\r\n", 1)
    return b"*%d\r\n" % (len(arguments) + len(items)) + words + b"".join(b"$8\r\n%08d\r\n" % item for item in items)


class Connection:
    def __init__(self, port: int, timeout: float = 120) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def read(self) -> Any:
        """Reads one reply, and raises the first error in it."""
        line = self.replies.readline()
        kind, text = line[:1], line[1:-2]
        if not line:
            raise ConnectionError("the server closed the connection")
        if kind == b"-":
            raise ErrorReply(text.decode())
        if kind == b"+":
            return text
        if kind == b":":
            return int(text)
        if text == b"-1":
            return None
        if kind == b"*":
            return [self.read() for _ in range(int(text))]
        data = self.replies.read(int(text))
        if self.replies.read(2) != b"\r\n":
            raise ConnectionError("the server closed the connection within a reply")
        return data

    def exchange(self, request: bytes) -> Any:
        self.socket.sendall(request)
        return self.read()

    def ask(self, *arguments: Argument) -> Any:
        return self.exchange(encode(*arguments))

    def pipeline(self, requests: bytes) -> bytearray:
        """Sends any number of requests, and returns their replies unparsed."""
        self.socket.sendall(requests)
        self.socket.sendall(encode("ECHO", END))
        replies = bytearray()
        while not replies.endswith(END + b"\r\n"):
            if not (received := self.replies.read1(1 << 20)):
                raise ConnectionError("the server closed the connection")
            replies += received
        return replies

    def load(self, requests: Iterable[bytes]) -> None:
        """Sends requests that must all succeed."""
        for batch in batches(requests):
            if error := first_error(self.pipeline(batch)):
                raise ErrorReply(error)

    def info(self) -> dict[str, str]:
        return dict(line.split(":", 1) for line in self.ask("INFO").decode().splitlines() if ":" in line)


def batches(requests: Iterable[bytes]) -> Iterator[bytes]:
    """Joins requests into pipelines that take little of the server's client memory."""
    batch = bytearray()
    for request in requests:
        batch += request
        if len(batch) >= 64 << 10:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def first_error(replies: bytearray) -> str:
    """Returns the first error among replies that hold no binary data, or an empty string."""
    return (b"\n" + replies).partition(b"\n-")[2].partition(b"\r")[0].decode()


@contextmanager
def rude_clients(port: int, count: int, request: bytes) -> Iterator[list[socket.socket]]:
    """Connects clients that all send the request side by side, and read nothing.

    It yields once each has sent everything or was disconnected, or when the server has taken no input for a second.
    """
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.socket()) for _ in range(count)]
        for client in clients:
            # Unread replies should pile up in the server, and not in the kernel.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
            client.connect(("127.0.0.1", port))
            client.setblocking(False)
        unsent, progressed = dict.fromkeys(clients, memoryview(request)), time.monotonic()
        while unsent and time.monotonic() < progressed + 1:
            for client, rest in unsent.items():
                try:
                    unsent[client], progressed = rest[client.send(rest[: 256 << 10]) :], time.monotonic()
                except BlockingIOError:
                    pass
                except ConnectionError:
                    unsent[client] = rest[:0]
            unsent = {client: rest for client, rest in unsent.items() if rest}
            time.sleep(0.001)
        yield clients


def read_slowly(clients: list[socket.socket], seconds: float) -> None:
    for _ in range(round(seconds * 10)):
        time.sleep(0.1)
        for client in clients:
            try:
                client.recv(16 << 10)
            except (BlockingIOError, ConnectionError):
                pass
