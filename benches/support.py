"""Starts the release binary for a benchmark."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BINARY = str(Path(__file__).parents[1] / "target/release/mayhold")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def server(*flags: str, cores: str = "") -> Iterator[int]:
    """Starts a server on an empty temporary directory, and yields its port."""
    port, pinning = free_port(), ["taskset", "-c", cores] if cores else []
    with tempfile.TemporaryDirectory() as directory:
        command = [*pinning, BINARY, "--port", str(port), "--dir", directory, *flags]
        with open(Path(directory) / "output", "w") as output, subprocess.Popen(command, stdout=output) as process:
            try:
                while "Ready to accept" not in Path(output.name).read_text():
                    if process.poll() is not None:
                        raise RuntimeError("the server did not start")
                    time.sleep(0.01)
                yield port
            finally:
                process.kill()
