"""A cluster of real processes: etcd's members and mayhold's nodes. Tests get one from the fixtures in conftest.py.

def test_a_failover(cluster):
    first, second = cluster.add_shards(a=2)["a"]
    first.kill()
    cluster.settle()
    assert cluster.primary("a") is second
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import redis
from processes import BINARY, Process, wait_for
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

Json = dict[str, Any]
Address = tuple[str, int]

# The default is Debian's. The PATH may have another one, for Kubernetes.
ETCD = Path(os.environ.get("TESTED_ETCD") or "/usr/bin/etcd").absolute()
ETCDCTL = ETCD.with_name("etcdctl")
SLOT_COUNT = 16384


def parse_slots(text: str) -> set[int]:
    """Reads ranges such as `0-99,200`."""
    ranges = (part.split("-") for part in text.split(",") if part)
    return {slot for ends in ranges for slot in range(int(ends[0]), int(ends[-1]) + 1)}


def slot_of(key: str) -> int:
    return key_slot(key.encode())


class Loopback:
    """Where programs run and listen. The history checker has other sites, whose links it can cut."""

    def __init__(self) -> None:
        self.resources = contextlib.ExitStack()

    def process(self, directory: Path) -> Process:
        return Process(directory)

    def address(self, process: Process) -> Address:
        """A new address to listen on. It stays bound, so that nobody else gets it while the program is down."""
        reservation = self.resources.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return "127.0.0.1", reservation.getsockname()[1]

    def announced(self, process: Process, address: Address) -> Address:
        """Where the cluster's other programs reach this address."""
        return address


class Program:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.name = process.name
        self.directory = process.directory

    def __repr__(self) -> str:
        return self.name

    @property
    def is_up(self) -> bool:
        return self.process.is_running and not self.process.is_frozen

    def command(self) -> list[object]:
        raise NotImplementedError

    def launch(self, empty: bool = False) -> None:
        """Starts it, on an empty directory if asked, and does not wait."""
        if empty:
            shutil.rmtree(self.directory, ignore_errors=True)
        self.process.start(self.command())

    def kill(self) -> None:
        self.process.kill()

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.process.begin_stop()
        return self.process.wait()

    def freeze(self) -> None:
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def log(self) -> str:
        return self.process.log.read_text(errors="replace") if self.process.log.exists() else ""


class EtcdMember(Program):
    def __init__(self, site: Loopback, directory: Path, scheme: str) -> None:
        super().__init__(site.process(directory))
        client, peer = site.address(self.process), site.address(self.process)
        self.address = client
        self.url = "{}://{}:{}".format(scheme, *client)
        self.announced_url = "{}://{}:{}".format(scheme, *site.announced(self.process, client))
        self.peer_url = "http://{}:{}".format(*peer)
        self.announced_peer_url = "http://{}:{}".format(*site.announced(self.process, peer))
        self.flags: list[object] = []

    def command(self) -> list[object]:
        return [
            *(ETCD, "--name", self.name, "--data-dir", self.directory, "--logger", "zap", "--log-level", "error"),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.announced_url),
            *("--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.announced_peer_url),
            *("--heartbeat-interval", 100, "--election-timeout", 500, "--pre-vote", *self.flags),
        ]


class Node(Program):
    def __init__(self, cluster: "Cluster", directory: Path, shard: str, flags: Sequence[object]) -> None:
        super().__init__(cluster.site.process(directory))
        self.cluster = cluster
        self.shard = shard
        self.flags = list(flags)
        self.address = self.host, self.port = cluster.site.address(self.process)
        self.announced = cluster.site.announced(self.process, self.address)
        self.url = f"{'rediss' if cluster.uses_tls else 'redis'}://{self.host}:{self.port}"
        self.client = self.connect()

    def command(self) -> list[object]:
        cluster = self.cluster
        port = "tls-port" if cluster.uses_tls else "port"
        return [
            *(BINARY, "--dir", self.directory, "--bind", self.host, "--io-threads", 2),
            *(("--port", 0) if cluster.uses_tls else ()),
            *(f"--{port}", self.port, "--cluster-announce-ip", self.announced[0]),
            *((f"--cluster-announce-{port}", self.announced[1]) if self.announced != self.address else ()),
            *("--cluster-etcd", ",".join(member.announced_url for member in cluster.etcd)),
            *("--cluster-shard", self.shard, "--cluster-node-timeout", cluster.timeout_ms, *cluster.flags, *self.flags),
        ]

    def connect(self, **options: Any) -> redis.Redis:
        """A client of this node alone, which follows no redirection and repeats nothing."""
        defaults = {"socket_timeout": 30, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        return redis.Redis(self.host, self.port, **{**defaults, **self.cluster.client_options, **options})

    def call(self, *arguments: object) -> Any:
        return self.client.execute_command(*arguments)

    def status(self) -> Json:
        status: Json = json.loads(self.call("MAYHOLD.CLUSTER", "STATUS"))
        return status

    def start(self, empty: bool = False) -> None:
        """Starts it, and waits until it has joined. It may not be in sync yet."""

        def has_joined() -> bool:
            assert self.process.is_running, f"{self.name} has exited:\n{self.log()}"
            return self.status()["id"] is not None

        self.launch(empty)
        wait_for(has_joined, errors=(redis.RedisError,))

    def restart(self, empty: bool = False) -> None:
        """Kills it if it runs, and starts it at the same address."""
        self.kill()
        self.start(empty)


class Cluster:
    """`flags` go to every node. `client_options` go to redis-py, and with `ssl` among them the nodes listen only for TLS."""

    def __init__(
        self,
        directory: Path,
        etcd_members: int = 1,
        timeout_ms: int = 1000,
        flags: Sequence[object] = (),
        client_options: Json | None = None,
        etcd_flags: Sequence[object] = (),
        etcdctl_flags: Sequence[object] = (),
        site: Loopback | None = None,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.timeout_ms = timeout_ms
        self.flags = list(flags)
        self.client_options = client_options or {}
        self.uses_tls = bool(self.client_options.get("ssl"))
        self.etcdctl_flags = list(etcdctl_flags)
        self.site = site or Loopback()
        self.nodes: list[Node] = []
        scheme = "https" if "--cert-file" in etcd_flags else "http"
        self.etcd = [EtcdMember(self.site, directory / f"etcd{index + 1}", scheme) for index in range(etcd_members)]
        peers = ",".join(f"{member.name}={member.announced_peer_url}" for member in self.etcd)
        for member in self.etcd:
            member.flags = ["--initial-cluster", peers, *etcd_flags]

    @property
    def programs(self) -> list[Program]:
        return [*self.nodes, *self.etcd]

    def close(self) -> None:
        with self.site.resources:
            for program in self.programs:
                program.kill()
            for node in self.nodes:
                node.client.close()

    def logs(self, lines: int = 60) -> str:
        return "\n".join(f"---- {it.process.log}\n" + "\n".join(it.log().splitlines()[-lines:]) for it in self.programs)

    def start_etcd(self, empty: bool = False) -> None:
        """Starts the members that do not run, and waits for a quorum."""
        for member in self.etcd:
            if not member.process.is_running:
                member.launch(empty)
        for member in self.etcd:
            # etcdctl would take a second to try again.
            wait_for(partial(socket.create_connection, member.address), errors=(OSError,)).close()
        wait_for(lambda: self.etcdctl("get", "any").returncode == 0)

    def etcdctl(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return run_to_end(ETCDCTL, "--endpoints", ",".join(it.url for it in self.etcd), *self.etcdctl_flags, *arguments)

    def new_node(self, shard: str, *flags: object) -> Node:
        """Gives a node its name, address and directory, and does not start it."""
        number = sum(node.shard == shard for node in self.nodes) + 1
        self.nodes.append(Node(self, self.directory / f"{shard}{number}", shard, flags))
        return self.nodes[-1]

    def add_node(self, shard: str, *flags: object) -> Node:
        node = self.new_node(shard, *flags)
        node.start()
        return node

    def add_shards(self, **sizes: int) -> dict[str, list[Node]]:
        """`add_shards(a=2, b=1)` starts three nodes and settles. Each shard's first node is its primary, and `a` has all slots."""
        shards = {shard: [self.add_node(shard) for _ in range(size)] for shard, size in sizes.items()}
        self.settle()
        return shards

    def statuses(self) -> dict[Node, Json]:
        """What those nodes say that answer."""
        statuses = {}
        for node in self.nodes:
            with contextlib.suppress(redis.RedisError):
                if node.is_up:
                    statuses[node] = node.status()
        return statuses

    def topology(self) -> Json:
        """The latest one that a node knows."""
        topologies: list[Json] = [status["topology"] for status in wait_for(self.statuses).values()]
        return max(topologies, key=lambda topology: topology["version"])

    def node_at(self, address: Json) -> Node:
        return next(node for node in self.nodes if node.announced == (address["host"], address["port"] or address["tls_port"]))

    def primary(self, shard: str) -> Node:
        """The node that the topology names, which may be dead."""
        entry = self.topology()["shards"][shard]
        return self.node_at(entry["nodes"][entry["primary"]]["address"])

    def replicas(self, shard: str) -> list[Node]:
        primary = self.primary(shard)
        return [node for node in self.nodes if node.shard == shard and node.is_up and node is not primary]

    def slots(self, shard: str) -> set[int]:
        return parse_slots(self.topology()["shards"][shard]["slots"])

    def owner(self, key: str) -> Node:
        """The primary of the key's shard."""
        shards = self.topology()["shards"]
        return self.primary(next(name for name, shard in shards.items() if slot_of(key) in parse_slots(shard["slots"])))

    def unsettled(self) -> str | None:
        """Says what is still under way, if anything is. Shards of which no node is up do not count."""
        statuses = self.statuses()
        for node in self.nodes:
            assert node.process.is_running or not node.process.should_run, f"{node} has exited:\n{node.log()[-2000:]}"
            if node.is_up and node not in statuses:
                return f"{node} does not answer"
        if len({status["topology"]["version"] for status in statuses.values()}) != 1:
            return "the nodes have different topologies"
        for node, status in statuses.items():
            if not (status["id"] and status["reaches_etcd"] and status["is_serving"]):
                return f"{node} does not serve, or does not reach etcd"
            shard = status["topology"]["shards"][node.shard]
            running = {other["id"] for other in statuses.values() if other["shard"] == node.shard}
            expected = {id: "in_sync" if id in running else "out_of_sync" for id in shard["nodes"]}
            if {id: entry["sync"] for id, entry in shard["nodes"].items()} != expected or shard["successor"]:
                return f"the shard {node.shard} is changing: {shard}"
            if shard["nodes"][status["id"]]["run_id"] not in status["present"]:
                return f"{node} is not present"
            if status["topology"]["moves"]:
                return f"slots are moving: {status['topology']['moves']}"
        return None

    def settle(self, seconds: float = 120) -> None:
        """Waits until exactly the nodes that are up are in sync, all agree and serve, and nothing moves."""
        reasons: list[str | None] = [None]

        def is_settled() -> bool:
            reasons[0] = self.unsettled()
            return reasons[0] is None

        try:
            wait_for(is_settled, seconds=seconds)
        except AssertionError as error:
            raise AssertionError(f"the cluster has not settled: {reasons[0]}; {error}") from None

    def any_node(self) -> Node:
        return next(node for node in self.nodes if node.is_up)

    def request(self, *arguments: object) -> int:
        """Sends `MAYHOLD.CLUSTER ...`, and waits until a node has the topology that results, whose version it returns."""
        version: int = self.any_node().call("MAYHOLD.CLUSTER", *arguments)
        wait_for(lambda: self.topology()["version"] >= version)
        return version

    def move(self, slots: str | Iterable[int], to: str) -> None:
        """Moves slots of one shard, such as `"0-99,200"`, and settles. The move must succeed."""
        text = slots if isinstance(slots, str) else ",".join(map(str, sorted(slots)))
        self.request("MOVE", text, to)
        self.settle()
        assert parse_slots(text) <= self.slots(to), f"the move was cancelled: {self.topology()}"

    def spread_slots(self) -> None:
        """Gives each shard an equal range, in the order of their names. One shard must have all slots."""
        shards = self.topology()["shards"]
        for index, name in enumerate(sorted(shards)):
            if not shards[name]["slots"]:
                self.move(f"{SLOT_COUNT * index // len(shards)}-{SLOT_COUNT * (index + 1) // len(shards) - 1}", name)

    def failover(self, shard: str) -> None:
        """Has the primary hand over, and settles."""
        former = self.primary(shard)
        self.request("FAILOVER", shard)
        self.settle()
        assert self.primary(shard) is not former

    def connect(self, **options: Any) -> redis.RedisCluster:
        return redis.RedisCluster(*self.any_node().address, **{**self.client_options, **options})

    def tool(
        self, *arguments: object, node: Node | None = None, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs `mayhold ARGUMENTS --url URL`, which must succeed unless `check` is false."""
        done = run_to_end(BINARY, *arguments, "--url", (node or self.any_node()).url, stdin=stdin)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done


def run_to_end(*command: object, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=False, input=stdin, capture_output=True, encoding="utf-8", timeout=120)
