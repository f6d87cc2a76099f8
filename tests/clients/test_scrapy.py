"""examples/scrapy_dupefilter.py in real Scrapy, against a local site."""

import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import redis
from conftest import EXAMPLES, free_port, wait_for

PAGES = 100
WEEK = 7 * 24 * 3600


class Site(ThreadingHTTPServer):
    """Serves numbered pages, and records who has fetched which. A test may replace `links`."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), PageHandler)
        self.fetches = []

    def links(self, page):
        return [(page + 1) % PAGES, page * 7 % PAGES, 25]

    def take_fetched_pages(self):
        fetches, self.fetches = self.fetches, []
        return sorted(page for _, page in fetches)


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = int(self.path.removeprefix("/"))
        self.server.fetches.append((self.headers["User-Agent"], page))
        body = "".join(f'<a href="/{link}">link</a>' for link in self.server.links(page)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.02,)).start()
        yield site
        site.shutdown()


@pytest.fixture
def start_crawler(spawn, site, tmp_path):
    def start_crawler(port, first_page=0, **settings):
        settings |= {
            "DUPEFILTER_CLASS": "scrapy_dupefilter.MayholdDupeFilter",
            "MAYHOLD_URL": f"redis://127.0.0.1:{port}",
            "USER_AGENT": f"from-{first_page}",
            "LOG_LEVEL": "INFO",
            # The first two would listen on ports, and the third would obey the machine's proxy variables.
            "TELNETCONSOLE_ENABLED": False,
            "REMOTE_CONTROL_ENABLED": False,
            "HTTPPROXY_ENABLED": False,
        }
        return spawn(
            *(sys.executable, "-m", "scrapy", "runspider", Path(__file__).with_name("spider.py")),
            *("-a", f"first_url=http://127.0.0.1:{site.server_port}/{first_page}"),
            *(f"--set={name}={value}" for name, value in settings.items()),
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(EXAMPLES)},
            stderr=subprocess.PIPE,
        )

    return start_crawler


def finish(crawler, status=0):
    """Returns the crawler's log."""
    log = crawler.communicate(timeout=120)[1]
    assert crawler.returncode == status and (status or "ERROR" not in log), log
    return log


def test_two_crawlers_fetch_each_page_once_between_them(start, site, start_crawler):
    port = start("--bf-strict", "yes").port
    both_are_fetching, links = threading.Barrier(2, timeout=120), site.links

    def links_in_step(page):
        # Neither crawler gets its first two pages before the other has asked for its own.
        if page in (0, 50, 1, 51):
            both_are_fetching.wait()
        return [page + 1] if page in (0, 50) else links(page)

    site.links = links_in_step
    for crawler in [start_crawler(port, first_page, MAYHOLD_WINDOW=WEEK) for first_page in (0, 50)]:
        log = finish(crawler)
        assert "'dupefilter/filtered'" in log and "WARNING" not in log
    shares = Counter(crawler for crawler, _ in site.fetches)
    assert shares["from-0"] >= 2 and shares["from-50"] >= 2
    assert site.take_fetched_pages() == list(range(PAGES))
    stats = redis.Redis(port=port, protocol=3).execute_command("BF.STATS", "site:seen")
    assert (stats[b"items"], stats[b"window"], stats[b"refresh"]) == (PAGES, WEEK, False)

    # Inside the window, a later crawl fetches a new page but none of those that it links to.
    log = finish(start_crawler(port, PAGES + 1, MAYHOLD_WINDOW=WEEK))
    assert site.take_fetched_pages() == [PAGES + 1]
    assert "'dupefilter/filtered': 3," in log


def test_pages_are_fetched_again_after_the_window(port, site, start_crawler):
    # Each page is linked once, so it does not matter whether a crawl outlasts the window.
    site.links = lambda page: [] if page else range(1, 10)
    server = redis.Redis(port=port)

    def crawl():
        finish(start_crawler(port, MAYHOLD_WINDOW=1, MAYHOLD_KEY="recent"))
        return site.take_fetched_pages()

    assert crawl() == list(range(10))
    wait_for(lambda: server.bf().card("recent") == 0)
    assert server.exists("recent")
    assert crawl() == list(range(10))


def test_a_crawl_loses_no_page_when_the_server_dies(start, site, start_crawler):
    server, links = start(), site.links

    def links_after_a_crash(page):
        server.process.kill()
        server.process.wait()
        return links(page)

    site.links = links_after_a_crash
    log = finish(start_crawler(server.port))
    assert "mayhold failed" in log and f"'dupefilter/checked_locally': {3 * (PAGES + 1)}," in log
    # Only the server knew of the first page.
    assert site.take_fetched_pages() == [0, *range(PAGES)]


def test_a_crawl_does_not_start_without_its_server_or_with_another_window(port, site, start_crawler):
    redis.Redis(port=port).execute_command("BF.RESERVE", "site:seen", 0.01, 100, "WINDOW", 60)
    unreachable, mismatched = start_crawler(free_port()), start_crawler(port, MAYHOLD_WINDOW=WEEK)
    assert "Connection refused" in finish(unreachable, status=1)
    assert "MAYHOLD_WINDOW is 604800, but the filter 'site:seen' was created with 60" in finish(mismatched, status=1)
    assert site.fetches == []


def test_a_filter_that_cannot_grow_loses_no_page(port, site, start_crawler):
    redis.Redis(port=port).execute_command("BF.RESERVE", "site:seen", 0.0001, 10, "NONSCALING")
    assert "non scaling filter is full" in finish(start_crawler(port))
    assert set(site.take_fetched_pages()) == set(range(PAGES))
