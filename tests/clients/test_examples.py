"""The programs in examples/, and a real word list."""

import re
import sys

import redis
from conftest import EXAMPLES, run


def example(name, port, *arguments):
    return run(sys.executable, EXAMPLES / name, f"redis://127.0.0.1:{port}", *arguments)


def test_the_guard_saves_reads_and_loses_no_id(start):
    output = example("guard.py", start("--bf-strict", "yes").port)
    assert int(re.search(r"(\d+) reached the database", output)[1]) <= 30
    assert "Products that the guard turns away: 0" in output


def test_the_crawler_fetches_each_page_once_a_window(start):
    port = start("--bf-strict", "yes").port
    assert example("crawler.py", port) == "Followed 3001 links, and fetched 1000 pages\n"
    assert example("crawler.py", port) == "Followed 1 links, and fetched 0 pages\n"
    assert redis.Redis(port=port, protocol=3).execute_command("BF.STATS", "crawl:seen")[b"window"] == 7 * 24 * 3600


def test_the_blacklist_lifts_a_ban_and_no_other(start, tmp_path):
    port = start("--bf-strict", "yes").port

    def blacklist(*arguments):
        return example("blacklist.py", port, tmp_path / "bans.db", *arguments)

    assert blacklist("ban", "a", "a", "b") == "a is banned\na is banned\nb is banned\n"
    assert blacklist("lift", "a", "a", "c") == "a may pass\na may pass\nc may pass\n"
    server = redis.Redis(port=port)
    assert server.delete("banned") == 1
    assert blacklist("check", "a", "b") == "a may pass\nb is banned\n"


def test_a_word_list_checks_spelling(tool):
    words = "/usr/share/dict/american-english"
    tool("add", "words", words, "--error-rate", "0.0001")
    assert tool("check", "words", words, "--absent") == ""
    text = "the quick brown fox jumsp over the lazzy dog's éclair"
    assert tool("check", "words", "--absent", stdin=text.replace(" ", "\n")) == "jumsp\nlazzy\n"
