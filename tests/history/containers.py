"""A site of containers on a private Docker network, whose links are cut by packet filters. It needs root."""

import secrets
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster import Address
from links import CuttableSite, Link
from processes import Process, wait_for


def run(*command: object, stdin: str = "") -> str:
    done = subprocess.run(list(map(str, command)), check=False, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{' '.join(map(str, command))}: {done.stderr}"
    return done.stdout.strip()


class Container(Process):
    """As in a pod, a second container holds the address and the packet filter while the program's own is down."""

    def __init__(self, site: "Containers", directory: Path) -> None:
        super().__init__(directory)
        self.site = site
        self.id = ""
        self.holder = site.create(f"{self.name}-network", "--network", site.network, site.image, "sleep", "infinity")
        run("docker", "start", self.holder)
        form = "{{.State.Pid}} {{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        self.holder_pid, self.ip = run("docker", "inspect", "--format", form, self.holder).split()
        self.last_port = 7000
        self.rules: list[str] = []

    def start(self, command: Sequence[object]) -> None:
        if not self.id:
            program, data = command[0], self.directory.parent
            mounts = ("--volume", f"{program}:{program}:ro", "--volume", f"{data}:{data}")
            self.id = self.site.create(self.name, "--network", f"container:{self.holder}", *mounts, self.site.image, *command)
        super().start(["docker", "start", "--attach", self.id])
        wait_for(lambda: not self.is_running or run("docker", "inspect", "--format", "{{.State.Running}}", self.id) == "true")

    def send(self, number: signal.Signals) -> None:
        if self.is_running:
            self.note(number.name)
            # Signals freeze it too, because `docker pause` can fail on a busy machine.
            run("docker", "kill", "--signal", number.name, self.id)

    def filter_packets(self, rules: list[str]) -> None:
        if rules != self.rules:
            self.rules = rules
            table = "\n".join(["*filter", *rules, "COMMIT", ""])
            run("nsenter", "--target", self.holder_pid, "--net", "iptables-restore", stdin=table)


class Containers(CuttableSite):
    """The programs are mounted from this machine, so any image will do that has their libraries."""

    def __init__(self, image: str) -> None:
        super().__init__()
        self.image = image
        self.containers: dict[str, Container] = {}
        self.network = f"mayhold-history-{secrets.token_hex(4)}"
        run("docker", "network", "create", "--internal", self.network)
        self.resources.callback(run, "docker", "network", "rm", self.network)

    def create(self, name: str, *arguments: object) -> str:
        id = run("docker", "create", "--pull", "never", "--name", f"{self.network}-{name}", *arguments)
        self.resources.callback(run, "docker", "rm", "--force", "--volumes", id)
        return id

    def process(self, directory: Path) -> Process:
        self.containers[directory.name] = Container(self, directory)
        return self.containers[directory.name]

    def address(self, process: Process) -> Address:
        container = self.containers[process.name]
        container.last_port += 1
        return container.ip, container.last_port

    def cut(self, links: Mapping[Link, bool]) -> None:
        for name, container in self.containers.items():
            container.filter_packets(
                [
                    f"-A INPUT -p tcp -s {self.containers[other].ip} -j {'REJECT --reject-with tcp-reset' if resets else 'DROP'}"
                    for link, resets in links.items()
                    if name in link
                    for other in link - {name}
                ]
            )
