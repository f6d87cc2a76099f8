"""redis-cli and redis-benchmark, and the libraries of other languages."""

import os
import pty
import select
import subprocess
import termios
from pathlib import Path

import pytest
from conftest import run


def cli(port, *arguments, stdin=None):
    return run("redis-cli", "-p", port, *arguments, stdin=stdin)


def test_both_protocols(port):
    assert cli(port, "--no-raw", "BF.MADD", "f", "a", "a") == "1) (integer) 1\n2) (integer) 0\n"
    assert cli(port, "--no-raw", "-3", "BF.MEXISTS", "f", "a", "b") == "1) (true)\n2) (false)\n"
    assert cli(port, "--no-raw", "-3", "BF.INFO", "f", "ITEMS") == "1# Number of items inserted => (integer) 1\n"


def test_pipe_scan_and_memkeys(port):
    commands = "".join(f"BF.ADD key{item % 500} {item}\n" for item in range(20_000)) + "BF.RESERVE big 0.01 1000000\n"
    assert "errors: 0, replies: 20001" in cli(port, "--pipe", stdin=commands)
    assert sorted(cli(port, "--scan", "--pattern", "key*").split()) == sorted(f"key{key}" for key in range(500))
    biggest = next(line for line in cli(port, "--memkeys").splitlines() if line.startswith("Biggest"))
    assert "big" in biggest and f"has {cli(port, 'MEMORY', 'USAGE', 'big').strip()} bytes" in biggest


@pytest.mark.parametrize(
    "typed, hint",
    [
        ("bf.reserve ", "key error_rate capacity [EXPANSION expansion] [NONSCALING]"),
        ("bf.madd f ", "item [item ...]"),
        ("expire f 10 ", "[NX|XX|GT|LT]"),
    ],
)
def test_interactive_hints(port, tmp_path, typed, hint):
    terminal, child = pty.openpty()
    termios.tcsetwinsize(child, (24, 200))
    environment = {**os.environ, "TERM": "xterm", "HOME": str(tmp_path)}
    process = subprocess.Popen(["redis-cli", "-p", str(port)], stdin=child, stdout=child, stderr=child, env=environment)

    def read_until(text):
        screen = b""
        while text.encode() not in screen:
            assert select.select([terminal], [], [], 20)[0], f"{text!r} is not in {screen!r}"
            screen += os.read(terminal, 4096)

    try:
        read_until(f"{port}> ")
        os.write(terminal, typed.encode())
        read_until(hint)
    finally:
        process.kill()
        process.wait()


def test_redis_benchmark(port):
    benchmark = ["redis-benchmark", "-p", port, "-n", 20_000, "-q"]
    assert run(*benchmark, "-t", "ping").count("requests per second") == 2
    assert "requests per second" in run(*benchmark, "-P", 16, "-r", 1_000_000_000, "BF.ADD", "f", "__rand_int__")
    assert 19_000 < int(cli(port, "BF.CARD", "f")) <= 21_000


@pytest.mark.parametrize("interpreter, script", [("node", "node.js"), ("php", "php.php"), ("ruby", "ruby.rb")])
def test_other_languages(start, interpreter, script):
    port = start("--requirepass", "secret").port
    assert run(interpreter, Path(__file__).parent / script, port).split() == ["[1,1,0]", "[1,0]", "[1,1]", "1000"]
