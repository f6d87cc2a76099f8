"""Real client libraries and tools against the release binary: `cargo build --release && pytest tests/clients`."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BINARY = Path(__file__).parents[2] / "target/release/mayhold"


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
