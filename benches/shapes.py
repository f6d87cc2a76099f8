"""Fills a server with filters of various shapes."""

import itertools
from collections.abc import Iterable, Iterator

from wire import Connection, ErrorReply, batches, encode, encode_with_items, first_error

# In a shape's requests, this stands for the number of the filter.
NUMBER = "########"
BYTES_PER_ITEM = 1.35
# With this many items for each page of 4 KiB, 98% of a filter's pages are written.
ITEMS_PER_PAGE = 4
# With this many, a filter of up to 20 kB is no longer sparse.
MIN_DENSE_ITEMS = 300


def written(size: int, key: str = NUMBER) -> bytes:
    """Returns the request that creates a filter of about this many bytes, and makes its pages resident."""
    items = range(max(ITEMS_PER_PAGE * (size // 4096 + 1), MIN_DENSE_ITEMS))
    return encode_with_items("BF.INSERT", key, "CAPACITY", int(size / BYTES_PER_ITEM), "ITEMS", items=items)


SMALL = encode("BF.ADD", NUMBER, "a")
SHAPES = {
    "small-windows": encode("BF.INSERT", NUMBER, "CAPACITY", 10, "WINDOW", 3600, "ITEMS", "a"),
    "capacity-1": encode_with_items("BF.INSERT", NUMBER, "CAPACITY", 1, "EXPANSION", 1, "ITEMS", items=range(20)),
    "with-expiry": SMALL + encode("EXPIRE", NUMBER, 3600),
    "long-keys": encode("BF.ADD", NUMBER + "k" * 1_030, "a"),
    "3kb": written(3_000),
    "20kb": written(20_000),
    "1.1mb": written(1_100_000),
    "2.2mb": written(2_200_000),
}


def numbered(shape: bytes, numbers: Iterable[int]) -> Iterator[bytes]:
    placeholder = NUMBER.encode()
    return (shape.replace(placeholder, b"%08d" % number) for number in numbers)


def fill(connection: Connection, shape: bytes) -> None:
    """Creates filters until the server answers OOM."""
    for batch in batches(numbered(shape, itertools.count())):
        if error := first_error(connection.pipeline(batch)):
            if not error.startswith("OOM"):
                raise ErrorReply(error)
            return


def create_large(connection: Connection, key: str, mib: int) -> None:
    """Creates a filter of about this size with all its pages written. It holds the items 00000000, 00000001 and so on."""
    connection.ask("BF.RESERVE", key, 0.01, int(mib * 2**20 / BYTES_PER_ITEM))
    firsts = range(0, mib * 256 * 16, 4096)
    connection.load(encode_with_items("BF.MADD", key, items=range(first, first + 4096)) for first in firsts)


def first_chunk(connection: Connection, key: str) -> bytes:
    """Returns the request for the chunk that follows the header of a filter's dump."""
    iterator, _ = connection.ask("BF.SCANDUMP", key, 0)
    return encode("BF.SCANDUMP", key, iterator)
