"""Loads a blacklist and checks against it: python3 examples/blacklist.py redis://127.0.0.1:6379 FILE ADDRESS..."""

import sys
from pathlib import Path

import redis

LIVE, NEXT = "banned", "banned:next"


def load(server: redis.Redis, path: Path) -> None:
    """Builds the filter under a temporary key and renames it, so that no check sees a partly loaded list.

    `mayhold add banned FILE --replace` does the same.
    """
    entries = path.read_text(encoding="utf-8-sig").split()
    server.delete(NEXT)
    # A false positive bans someone who is not on the list, so the error rate is low. It costs 29 bits per entry.
    server.execute_command("BF.RESERVE", NEXT, 1e-6, max(len(entries), 1), "NONSCALING")
    for start in range(0, len(entries), 1_000):
        server.execute_command("BF.INSERT", NEXT, "NOCREATE", "ITEMS", *entries[start : start + 1_000])
    server.rename(NEXT, LIVE)


if __name__ == "__main__":
    url, file, *addresses = sys.argv[1:]
    server = redis.Redis.from_url(url)
    load(server, Path(file))
    for address in addresses:
        print(address, "is banned" if server.execute_command("BF.EXISTS", LIVE, address) else "may pass")
