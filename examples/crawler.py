"""Fetches each URL at most once a week, however many workers run: python3 examples/crawler.py redis://127.0.0.1:6379"""

import sys

import redis

WEEK = 7 * 24 * 3600
# BF.INSERT uses these options only if the filter is missing, so no worker has to create it beforehand.
SEEN = ["crawl:seen", "CAPACITY", 1_000_000, "ERROR", 0.0001, "WINDOW", WEEK, "NOREFRESH"]


def fetch(url: str) -> list[str]:
    """Stands in for a download, and returns the page's links. The site has 1,000 pages, which link to each other."""
    site, page = url.rsplit("/", 1)
    return [f"{site}/{number % 1_000}" for number in (int(page) + 1, int(page) * 7, 0)]


def crawl(server: redis.Redis, start: str) -> None:
    links, followed, fetched = [start], 0, 0
    while links:
        followed += len(links)
        # If several workers add the same URL, only one of them gets 1.
        answers = server.execute_command("BF.INSERT", *SEEN, "ITEMS", *links)
        if errors := [answer for answer in answers if isinstance(answer, Exception)]:
            raise errors[0]
        new = [url for url, is_new in zip(links, answers, strict=True) if is_new]
        fetched += len(new)
        links = [link for url in new for link in fetch(url)]
    print(f"Followed {followed} links, and fetched {fetched} pages")


if __name__ == "__main__":
    crawl(redis.Redis.from_url(sys.argv[1]), "https://example.com/0")
