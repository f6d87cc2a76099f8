"""A raw connection. It follows no redirection, repeats nothing, and sends without waiting for replies."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence

from cluster import Address

# An error's text, or the integers of a reply.
Reply = str | list[int]
LOST = "LOST the connection broke"
# Enough to go on asking a frozen node for as long as a fault lasts.
MAX_UNANSWERED = 1000


def encode(arguments: Sequence[object]) -> bytes:
    words = [str(argument) for argument in arguments]
    return (f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()


async def read_reply(reader: asyncio.StreamReader) -> Reply:
    line = (await reader.readuntil(b"\r\n")).decode().strip()
    if line[0] == ":":
        return [int(line[1:])]
    if line[0] != "*":
        return line.removeprefix("-")
    integers: list[int] = []
    error = None
    for _ in range(int(line[1:])):
        element = await read_reply(reader)
        if isinstance(element, str):
            error = element
        else:
            integers += element
    return error or integers


class Connection:
    def __init__(self, address: Address, is_read_only: bool = False) -> None:
        self.address = address
        self.is_read_only = is_read_only
        self.writer: asyncio.StreamWriter | None = None
        self.unanswered: deque[Callable[[Reply], None]] = deque()

    def send(self, requests: Sequence[tuple[Sequence[object], Callable[[Reply], None]]]) -> None:
        """Sends a pipeline of arguments, each with what takes its reply. Does nothing while the node cannot be reached."""
        if self.writer and not self.writer.is_closing() and len(self.unanswered) < MAX_UNANSWERED:
            self.unanswered.extend(take for _, take in requests)
            self.writer.write(b"".join(encode(arguments) for arguments, _ in requests))

    async def run(self) -> None:
        while True:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                await self.converse()
            while self.unanswered:
                self.unanswered.popleft()(LOST)
            await asyncio.sleep(0.02)

    async def converse(self) -> None:
        reader, writer = await asyncio.open_connection(*self.address)
        try:
            if self.is_read_only:
                writer.write(encode(["READONLY"]))
                if await read_reply(reader) != "+OK":
                    return
            self.writer = writer
            while True:
                reply = await read_reply(reader)
                self.unanswered.popleft()(reply)
        finally:
            self.writer = None
            writer.close()
