"""Real client libraries and tools against the release binary: `cargo build --release && pytest tests/clients`."""

import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BINARY = Path(__file__).parents[2] / "target/release/mayhold"


def run(*command, stdin=None, is_quiet=True):
    environment = {**os.environ, "NODE_PATH": "/usr/share/nodejs:/usr/lib/nodejs"}
    done = subprocess.run(
        list(map(str, command)), check=False, input=stdin, capture_output=True, encoding="utf-8", timeout=120, env=environment
    )
    assert done.returncode == 0 and not (is_quiet and done.stderr), done.stdout + done.stderr
    return done.stdout


@dataclass
class Server:
    process: subprocess.Popen
    port: int


@pytest.fixture
def start(tmp_path):
    """Starts servers on free ports, all on the test's own directory."""
    processes = []

    def start(*flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [BINARY, "--port", str(port), "--dir", tmp_path / "data", *flags]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert any("Ready to accept connections" in line for line in processes[-1].stdout)
        return Server(processes[-1], port)

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def port(start):
    return start().port


@pytest.fixture
def tool(port):
    """Runs a subcommand against the server on `port`."""
    return lambda *arguments, stdin=None: run(
        BINARY, *arguments, "--url", f"redis://127.0.0.1:{port}", stdin=stdin, is_quiet=False
    )
