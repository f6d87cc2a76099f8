"""Starts the release binary for a benchmark."""

import argparse
import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BINARY = str(Path(__file__).parents[1] / "target/release/mayhold")
MIB = 2**20


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parses the command line, to which it adds --binary. Servers that start afterwards run that binary."""
    global BINARY
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--binary", default=BINARY, metavar="PATH", help="default: target/release/mayhold")
    options = parser.parse_args()
    BINARY = options.binary = os.path.abspath(options.binary)
    return options


def memory_bound(maxmemory: int, maxmemory_clients: int) -> float:
    """Returns the resident memory that a server may use beside its backlog and scripts. All three are in MiB."""
    return 1.1 * (maxmemory + maxmemory_clients) + 48


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object], seconds: float, failure: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(failure)
        time.sleep(0.01)


@dataclass
class Server:
    port: int
    pid: int
    # The server itself, or the Docker client that waits for it.
    process: subprocess.Popen[bytes]

    def memory(self, field: str) -> float:
        """Returns VmRSS, the resident memory, or VmHWM, its peak, in MiB."""
        if self.process.poll() is None:
            for line in Path(f"/proc/{self.pid}/status").read_text().splitlines():
                if line.startswith(field):
                    return int(line.split()[1]) / 1024
        raise RuntimeError(f"the server ended with status {self.process.wait()}")


@contextmanager
def launch(program: list[str], directory: str, *flags: str) -> Iterator[Server]:
    """Runs a command that starts a server, waits until the server is ready, and kills the command at the end."""
    port = free_port()
    command = [*program, "--bind", "127.0.0.1", "--port", str(port), "--dir", directory, *flags]
    with tempfile.NamedTemporaryFile() as output, subprocess.Popen(command, stdout=output) as process:
        try:
            while "Ready to accept" not in Path(output.name).read_text():
                if process.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.01)
            yield Server(port, process.pid, process)
        finally:
            process.kill()


@contextmanager
def start(*flags: str, cores: str = "", directory: str = "") -> Iterator[Server]:
    """Starts a server, by default on an empty temporary directory."""
    pinning = ["taskset", "-c", cores] if cores else []
    with tempfile.TemporaryDirectory() as empty, launch([*pinning, BINARY], directory or empty, *flags) as started:
        yield started


@contextmanager
def server(*flags: str, cores: str = "") -> Iterator[int]:
    """Starts a server on an empty temporary directory, and yields its port."""
    with start(*flags, cores=cores) as started:
        yield started.port


@contextmanager
def start_in_container(image: str, limit_mib: float, *flags: str) -> Iterator[Server]:
    """Starts a server in a container with a memory limit and no swap. The image only has to supply the shared libraries."""
    name, limit = f"mayhold-bench-{os.urandom(6).hex()}", str(int(limit_mib * MIB))

    def inspect(field: str) -> str:
        return subprocess.check_output(["docker", "inspect", "--format", "{{.State." + field + "}}", name], text=True).strip()

    with tempfile.TemporaryDirectory() as directory:
        run = ["docker", "run", "--name", name, "--pull", "never", "--network", "host", "--user", str(os.getuid())]
        run += ["--memory", limit, "--memory-swap", limit, "--volume", f"{directory}:/data"]
        run += ["--volume", f"{BINARY}:/mayhold:ro", "--entrypoint", "/mayhold", "--no-healthcheck", image]
        try:
            with launch(run, "/data", *flags) as started:
                try:
                    yield Server(started.port, int(inspect("Pid")), started.process)
                finally:
                    # Clients notice a kill before Docker does.
                    time.sleep(1)
                    if inspect("OOMKilled") == "true":
                        raise RuntimeError(f"the container was killed at its memory limit of {limit_mib:.0f} MiB")
        finally:
            subprocess.run(["docker", "rm", "--force", name], check=False, stdout=subprocess.DEVNULL)
