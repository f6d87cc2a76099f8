"""Real client libraries and tools against the release binary: `cargo build --release && pytest tests/clients`.

The environment variable TESTED_BINARY names another binary, such as a debug build.
"""

import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import redis
from cluster import Cluster
from processes import BINARY, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"
PORTS_GIVEN = set()


def run(*command, stdin=None, is_quiet=True):
    environment = {**os.environ, "NODE_PATH": "/usr/share/nodejs:/usr/lib/nodejs"}
    done = subprocess.run(
        list(map(str, command)), check=False, input=stdin, capture_output=True, encoding="utf-8", timeout=120, env=environment
    )
    assert done.returncode == 0 and not (is_quiet and done.stderr), done.stdout + done.stderr
    return done.stdout


def free_port():
    """Never returns a port twice, because the first caller may not have bound it yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in PORTS_GIVEN:
            PORTS_GIVEN.add(port)
            return port


@dataclass
class Server:
    process: subprocess.Popen
    port: int


@pytest.fixture
def spawn():
    """Starts programs, which are killed after the test."""
    processes = []

    def spawn(*command, **options):
        processes.append(subprocess.Popen(list(map(str, command)), text=True, **options))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def start(spawn, tmp_path):
    """Starts servers on free ports, all on the test's own directory."""

    def start(*flags):
        port = free_port()
        process = spawn(BINARY, "--port", port, "--dir", tmp_path / "data", *flags, stdout=subprocess.PIPE)
        assert any("Ready to accept connections" in line for line in process.stdout)
        return Server(process, port)

    return start


@pytest.fixture
def start_redis(spawn, tmp_path):
    def start_redis(*flags, program="redis-server"):
        port = free_port()
        (tmp_path / str(port)).mkdir()
        options = ("--bind", "127.0.0.1", "--dir", tmp_path / str(port), "--save", "", "--repl-diskless-sync-delay", 0)
        spawn(program, "--port", port, *options, *flags, stdout=subprocess.DEVNULL)
        client = redis.Redis(port=port)
        wait_for(client.ping, errors=(redis.ConnectionError,))
        return port, client

    return start_redis


@pytest.fixture
def port(start):
    return start().port


@pytest.fixture
def tool(port):
    """Runs a subcommand against the server on `port`."""
    return lambda *arguments, stdin=None: run(
        BINARY, *arguments, "--url", f"redis://127.0.0.1:{port}", stdin=stdin, is_quiet=False
    )


@pytest.fixture
def start_cluster(tmp_path):
    """Starts etcd for a `Cluster` with these options, which has no nodes yet. A test that fails shows the logs."""
    clusters = []

    def start_cluster(**options):
        clusters.append(Cluster(tmp_path / f"cluster{len(clusters) + 1}", **options))
        clusters[-1].start_etcd()
        return clusters[-1]

    yield start_cluster
    for cluster in clusters:
        cluster.close()
        print(cluster.logs())
    assert not [node for cluster in clusters for node in cluster.nodes if "panicked" in node.log()]


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()
