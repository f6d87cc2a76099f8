"""A blacklist that can lift a ban: python3 examples/blacklist.py redis://127.0.0.1:6379 DATABASE ban|lift|check ADDRESS..."""

import sqlite3
import sys

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

LIVE, NEXT = "banned", "banned:next"
CAPACITY = 100_000


class Blacklist:
    """The table is the record of the bans. The filter answers the checks, and has one copy for each row."""

    def __init__(self, server: redis.Redis, database: sqlite3.Connection) -> None:
        self.server = server
        self.database = database
        database.execute("CREATE TABLE IF NOT EXISTS bans (address TEXT PRIMARY KEY)")
        if not server.exists(LIVE):
            self.rebuild()

    def rebuild(self) -> None:
        """Builds the filter under a temporary key and renames it, so that no check sees a partly loaded list."""
        with self.database:
            # The lock keeps the table from changing meanwhile.
            self.database.execute("BEGIN IMMEDIATE")
            self.server.delete(NEXT)
            # A false positive bans someone who is not on the list, so the error rate is low. It costs 26 bits per entry.
            self.server.execute_command("CF.RESERVE", NEXT, CAPACITY, "ERROR", 1e-6)
            rows = self.database.execute("SELECT address FROM bans")
            while addresses := [address for (address,) in rows.fetchmany(1_000)]:
                self.server.execute_command("CF.INSERT", NEXT, "NOCREATE", "ITEMS", *addresses)
            self.server.rename(NEXT, LIVE)

    def ban(self, address: str) -> None:
        # The row is committed only after the add, so there is never a row without a copy.
        with self.database:
            if self.database.execute("INSERT OR IGNORE INTO bans VALUES (?)", [address]).rowcount:
                self.server.execute_command("CF.ADD", LIVE, address)

    def lift(self, address: str) -> None:
        # Deleting an address that has no copy could lift someone else's ban. So only the one who removes the row deletes, once.
        with self.database:
            was_banned = self.database.execute("DELETE FROM bans WHERE address = ?", [address]).rowcount
        if was_banned:
            self.server.execute_command("CF.DEL", LIVE, address)

    def is_banned(self, address: str) -> bool:
        return bool(self.server.execute_command("CF.EXISTS", LIVE, address))


if __name__ == "__main__":
    if sys.argv[3:4] not in (["ban"], ["lift"], ["check"]):
        sys.exit(__doc__)
    url, path, action, *addresses = sys.argv[1:]
    # Without retries, because a delete whose reply was lost must not be sent again.
    server = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0))
    blacklist = Blacklist(server, sqlite3.connect(path))
    for address in addresses:
        if action == "ban":
            blacklist.ban(address)
        elif action == "lift":
            blacklist.lift(address)
        print(address, "is banned" if blacklist.is_banned(address) else "may pass")
