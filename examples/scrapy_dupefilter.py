"""A duplicate filter for Scrapy that several crawlers can share, and that forgets a request after a window.

Copy this file into your project, and set DUPEFILTER_CLASS to its MayholdDupeFilter. docs/examples.md has the other settings.
"""

import time
from typing import Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter

TIMEOUT_SECONDS = 5
# The crawler stands still while it waits for a reply, so after a failure it leaves the server alone for this long.
PAUSE_SECONDS = 30


class MayholdDupeFilter(RFPDupeFilter):
    """Scrapy's own filter supplies the log and `dupefilter/filtered`, and stands in while the server fails."""

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        super().__init__(debug=settings.getbool("DUPEFILTER_DEBUG"), fingerprinter=crawler.request_fingerprinter)
        assert crawler.spider
        self.stats = crawler.stats
        self.key = settings.get("MAYHOLD_KEY", f"{crawler.spider.name}:seen")
        self.capacity = settings.getint("MAYHOLD_CAPACITY", 1_000_000)
        self.error_rate = settings.getfloat("MAYHOLD_ERROR_RATE", 0.0001)
        self.window = settings.getint("MAYHOLD_WINDOW")
        # Without NOREFRESH, a page that is linked often would never be fetched again.
        self.window_options = ["WINDOW", self.window, "NOREFRESH"] if self.window else []
        self.paused_until = 0.0
        self.server = redis.Redis.from_url(
            settings.get("MAYHOLD_URL", "redis://127.0.0.1:6379"),
            protocol=3,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            # If an add's reply is lost, a second try would report the new request as a duplicate.
            retry=Retry(NoBackoff(), retries=0),
        )

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self) -> None:
        """Stops the crawl before its first request if the server or the settings are wrong."""
        try:
            self.server.execute_command("BF.RESERVE", self.key, self.error_rate, self.capacity, *self.window_options)
        except redis.ResponseError as error:
            if str(error) != "item exists":
                raise
        window = self.server.execute_command("BF.STATS", self.key)[b"window"] or 0
        if window != self.window:
            raise ValueError(
                f"MAYHOLD_WINDOW is {self.window}, but the filter {self.key!r} was created with {window}: "
                "delete it, or set another MAYHOLD_KEY"
            )

    def request_seen(self, request: Request) -> bool:
        if time.monotonic() >= self.paused_until:
            try:
                return not self.add(self.fingerprinter.fingerprint(request))
            except redis.RedisError as error:
                self.logger.warning("mayhold failed, so this crawler filters alone for %d seconds: %s", PAUSE_SECONDS, error)
                self.paused_until = time.monotonic() + PAUSE_SECONDS
        # An exception would make Scrapy drop the request. Fetching a page twice is the smaller harm.
        self.stats.inc_value("dupefilter/checked_locally")
        return super().request_seen(request)

    def add(self, fingerprint: bytes) -> bool:
        """Returns whether the fingerprint is new. If several crawlers add the same one, only one of them gets True."""
        # The options create the filter again if it has been deleted during the crawl.
        options = ["CAPACITY", self.capacity, "ERROR", self.error_rate, *self.window_options]
        [answer] = self.server.execute_command("BF.INSERT", self.key, *options, "ITEMS", fingerprint)
        if isinstance(answer, redis.RedisError):
            raise answer
        return bool(answer)

    def close(self, reason: str) -> None:
        self.server.close()
