"""Keeps lookups of ids that don't exist away from a database: python3 examples/guard.py redis://127.0.0.1:6379"""

import sqlite3
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import redis

LIVE, NEXT = "products", "products:next"


class Shop:
    """A product table with a filter in front of it. Each thread or process needs its own instance."""

    def __init__(self, url: str, database: Path) -> None:
        self.server = redis.Redis.from_url(url)
        self.database = sqlite3.connect(database, isolation_level=None)
        self.database.execute("PRAGMA journal_mode = WAL")
        self.database.execute("CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name TEXT)")
        self.reads = 0

    def find(self, product: int) -> str | None:
        # Only a reply of 0 skips the query. Any error falls back to the database, as does a missing filter with bf-strict.
        with suppress(redis.RedisError):
            if not self.server.execute_command("BF.EXISTS", LIVE, product):
                return None
        self.reads += 1
        row = self.database.execute("SELECT name FROM products WHERE id = ?", (product,)).fetchone()
        return row[0] if row else None

    def create(self, product: int, name: str) -> None:
        # Add the id before the row, so that the filter never rejects an existing row, even if this process dies here.
        self.announce(product)
        self.database.execute("INSERT INTO products VALUES (?, ?)", (product, name))
        # Add it again, in case a rebuild began after the first add and read the table before the insert.
        self.announce(product)

    def announce(self, product: int) -> None:
        # A transaction keeps the rebuild's rename from running between the two adds. Either filter may be missing.
        transaction = self.server.pipeline(transaction=True)
        for key in (LIVE, NEXT):
            transaction.execute_command("BF.INSERT", key, "NOCREATE", "ITEMS", product)
        for reply in transaction.execute(raise_on_error=False):
            error = reply[0] if isinstance(reply, list) else reply
            if isinstance(error, Exception) and str(error) != "not found":
                raise error

    def rebuild(self) -> None:
        """Builds the filter from the table, which drops deleted ids. Run one rebuild at a time."""
        (count,) = self.database.execute("SELECT count(*) FROM products").fetchone()
        self.server.delete(NEXT)
        self.server.execute_command("BF.RESERVE", NEXT, 0.001, 2 * count + 1_000)
        # From here on, new ids go to both filters.
        rows = self.database.execute("SELECT id FROM products")
        while batch := rows.fetchmany(1_000):
            replies = self.server.execute_command("BF.INSERT", NEXT, "NOCREATE", "ITEMS", *(product for (product,) in batch))
            if errors := [reply for reply in replies if isinstance(reply, Exception)]:
                raise errors[0]
        self.server.rename(NEXT, LIVE)


def demonstrate(url: str, database: Path) -> None:
    shop = Shop(url, database)
    shop.database.execute(
        "WITH RECURSIVE ids(id) AS (VALUES (1) UNION SELECT id + 1 FROM ids WHERE id < 20000) "
        "INSERT INTO products SELECT id, 'product ' || id FROM ids"
    )
    shop.rebuild()
    for product in range(1_000_000, 1_020_000):
        shop.find(product)
    print(f"Of 20000 lookups of ids that don't exist, {shop.reads} reached the database")

    is_adding, is_rebuilt = threading.Event(), threading.Event()

    def keep_adding() -> int:
        writer, added = Shop(url, database), 0
        while not is_rebuilt.is_set():
            added += 1
            is_adding.set()
            writer.create(20_000 + added, "new")
        return added

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_adding)
        try:
            is_adding.wait(10)
            shop.rebuild()
        finally:
            is_rebuilt.set()
    print(f"{writer.result()} products were added during a rebuild")
    denied = sum(shop.find(product) is None for product in range(1, 20_001 + writer.result()))
    print(f"Products that the guard turns away: {denied}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        demonstrate(sys.argv[1], Path(directory) / "shop.sqlite")
