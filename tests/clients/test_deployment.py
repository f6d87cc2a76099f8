"""The systemd unit and the Kubernetes manifests, through systemd's tools and a real API server."""

import json
import os
import re
import resource
import shlex
import signal
import socket
import subprocess
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest
import redis
from conftest import BINARY, free_port, run, wait_for

DOCKER = Path(__file__).parents[2] / "docker"
UNIT = (DOCKER / "systemd/mayhold.service").read_text().replace("/usr/local/bin/mayhold", str(BINARY))
MIB = 1 << 20


def unit_values(name):
    return re.findall(rf"^{name}=(.*)$", UNIT, re.MULTILINE)


def system_calls(names):
    """Expands the groups among these names."""
    calls = set()
    for name in names:
        if name.startswith("@"):
            members = re.findall(r"^ +([@\w-]+)$", run("systemd-analyze", "syscall-filter", name), re.MULTILINE)
            calls |= system_calls(members)
        else:
            calls.add(name)
    return calls


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(tmp_path):
    unit = tmp_path / "mayhold.service"
    unit.write_text(UNIT)
    # An unknown or invalid setting is only a warning, on which `run` fails too.
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""
    run("systemd-analyze", "security", "--offline=yes", "--threshold=15", unit)


def test_the_server_stays_within_the_units_filters(spawn, tmp_path):
    port, trace, config = free_port(), tmp_path / "trace", tmp_path / "mayhold.conf"
    (tmp_path / "password").write_text("secret")
    config.write_text(f"port {port}\nrequirepass-file {tmp_path}/password\nunixsocket {tmp_path}/socket\npidfile pid\n")
    command = unit_values("ExecStart")[0].replace("/etc/mayhold", str(tmp_path)).replace("/var/lib/mayhold", f"{tmp_path}/data")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(120)
        environment = {"PATH": os.environ["PATH"], "NOTIFY_SOCKET": str(tmp_path / "notify")}
        tracer = spawn("strace", "--follow-forks", "--output", trace, *shlex.split(command), env=environment)
        assert systemd.recv(256) == b"READY=1\n"
        pid = int((tmp_path / "data/pid").read_text())
        try:
            client = redis.Redis(port=port, password="secret")
            client.bf().reserve("f", 0.01, 50_000_000)
            assert client.eval("return redis.call('BF.ADD', KEYS[1], 'a')", 1, "f") == 1
            assert client.save() and client.config_set("timeout", 600) and client.config_rewrite()
            run(BINARY, "backup", "--url", f"redis://:secret@127.0.0.1:{port}", tmp_path / "backup")
            run(*shlex.split(unit_values("ExecReload")[0].replace("$MAINPID", str(pid))))
            assert systemd.recv(256).startswith(b"RELOADING=1\n") and systemd.recv(256).startswith(b"READY=1\n")
            client.delete("f")
        finally:
            os.kill(pid, signal.SIGTERM)
        assert tracer.wait() == 0

    allowed, denied = unit_values("SystemCallFilter")
    text = trace.read_text()
    used = set(re.findall(r"^\d+ +(\w+)\(", text, re.MULTILINE))
    assert "fdatasync" in used and used - (system_calls(allowed.split()) - system_calls(denied.lstrip("~").split())) == set()
    assert set(re.findall(r" socket(?:pair)?\((\w+)", text)) <= set(unit_values("RestrictAddressFamilies")[0].split())
    # MemoryDenyWriteExecute
    assert not re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", text)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """An API server on loopback, without nodes, that has the manifests in a namespace of the restricted level."""
    home = tmp_path_factory.mktemp("kubernetes")
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    run("openssl", "genrsa", "-out", home / "key", "2048")
    (home / "tokens").write_text("token,admin,1,system:masters\n")
    commands = [
        f"""etcd --data-dir {home}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}
            --initial-advertise-peer-urls {peer} --initial-cluster default={peer}""",
        f"""kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
            --cert-dir {home} --token-auth-file {home}/tokens --endpoint-reconciler-type none
            --service-cluster-ip-range 10.0.0.0/24 --disable-admission-plugins ServiceAccount --service-account-issuer test
            --service-account-key-file {home}/key --service-account-signing-key-file {home}/key""",
    ]
    login = f"--kubeconfig /dev/null --cache-dir {home}/cache --server https://127.0.0.1:{port} --token token"
    login += f" --certificate-authority {home}/apiserver.crt --warnings-as-errors"

    def kubectl(*arguments, stdin=None):
        return run("kubectl", *login.split(), *arguments, stdin=stdin)

    processes = []
    try:
        with (home / "log").open("w") as log:
            processes.extend(subprocess.Popen(command.split(), stdout=log, stderr=log) for command in commands)
        wait_for(lambda: kubectl("get", "--raw", "/readyz") and kubectl("get", "namespace", "default"), [AssertionError])
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ["enforce", "warn"]]
        kubectl("label", "namespace", "default", *levels)
        kubectl("apply", "--server-side", "--validate=strict", "--kustomize", DOCKER / "kubernetes")
        yield kubectl
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def stateful_set(kubectl):
    return json.loads(kubectl("get", "statefulset", "mayhold", "--output", "json"))["spec"]


def test_the_pod_is_admitted_as_restricted_and_its_services_select_it(kubectl, stateful_set):
    pod = {"apiVersion": "v1", "kind": "Pod", **stateful_set["template"]}
    pod["metadata"]["name"] = "mayhold-0"
    pod["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data-mayhold-0"}})
    create = ["create", "--dry-run=server", "--validate=strict", "--filename", "-"]
    wait_for(lambda: "violates PodSecurity" in refusal(kubectl, create, json.dumps(pod).replace("RuntimeDefault", "Unconfined")))
    kubectl(*create, stdin=json.dumps(pod))

    labels = {**pod["metadata"]["labels"], "statefulset.kubernetes.io/pod-name": "mayhold-0"}
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    for name in ["mayhold", stateful_set["serviceName"]]:
        service = json.loads(kubectl("get", "service", name, "--output", "json"))["spec"]
        assert service["selector"].items() <= labels.items() and {port["targetPort"] for port in service["ports"]} <= ports


def refusal(kubectl, arguments, stdin):
    try:
        kubectl(*arguments, stdin=stdin)
    except AssertionError as error:
        return str(error)
    return ""


class Pod:
    """Runs the container's arguments, with its volumes under `root` and its ports moved to free ones on loopback."""

    def __init__(self, kubectl, spec, root):
        self.container = spec["containers"][0]
        self.root = root
        self.ports = {port["name"]: free_port() for port in self.container["ports"]}
        self.mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        for name in self.mounts:
            (root / name).mkdir()
        (root / "secrets/password").write_text("secret")
        config_map = next(volume["configMap"]["name"] for volume in spec["volumes"] if volume["name"] == "config")
        for name, text in json.loads(kubectl("get", "configmap", config_map, "--output", "json"))["data"].items():
            (root / "config" / name).write_text(self.localized(text))

    def localized(self, text):
        for port in self.container["ports"]:
            text = text.replace(f"port {port['containerPort']}\n", f"port {self.ports[port['name']]}\n")
        for name, path in self.mounts.items():
            text = text.replace(path, str(self.root / name))
        return text

    def start(self, spawn):
        environment = {variable["name"]: variable["value"] for variable in self.container["env"]}
        arguments = [*map(self.localized, self.container["args"]), "--bind", "127.0.0.1"]
        return spawn(BINARY, *arguments, env=environment, stdout=subprocess.PIPE)

    def passing_probes(self):
        return [kind for kind in ["startup", "liveness", "readiness"] if self.passes(self.container[f"{kind}Probe"]["httpGet"])]

    def passes(self, probe):
        try:
            build_opener(ProxyHandler({})).open(
                f"http://127.0.0.1:{self.ports[probe['port']]}{probe['path']}", timeout=60
            ).close()
        except URLError:
            return False
        return True

    def client(self):
        return redis.Redis(port=self.ports["redis"], password="secret", retry=None)


@pytest.fixture
def pod(kubectl, stateful_set, tmp_path):
    return Pod(kubectl, stateful_set["template"]["spec"], tmp_path)


def test_a_pod_that_loads_is_alive_but_not_ready(pod, spawn):
    assert pod.passing_probes() == []
    # Opening a pipe that nobody writes to never ends.
    os.mkfifo(pod.root / "data/mayhold.snapshot")
    assert any("answering LOADING" in line for line in pod.start(spawn).stdout)
    assert pod.passing_probes() == ["startup", "liveness"]


def test_a_pod_with_a_password_and_a_full_disk_keeps_serving_checks(pod, spawn):
    process = pod.start(spawn)
    wait_for(lambda: len(pod.passing_probes()) == 3)
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=pod.ports["redis"], retry=None).ping()
    filters = pod.client().bf()
    assert filters.add("f", "a") == 1
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))
    with pytest.raises(redis.ResponseError, match="MISCONF"):
        filters.add("f", "b")
    assert len(pod.passing_probes()) == 3 and filters.exists("f", "a") == 1


def test_the_memory_limit_and_the_volume_cover_the_documented_bounds(pod, spawn, stateful_set):
    pod.start(spawn)
    options = wait_for(pod.client().config_get, [redis.ConnectionError])
    limit, volume = (
        int(quantity.removesuffix("Gi")) << 30
        for quantity in [
            pod.container["resources"]["limits"]["memory"],
            stateful_set["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"],
        ]
    )
    shares = dict(re.findall(r"^(maxmemory\S*) (\d+)%$", (pod.root / "config/mayhold.conf").read_text(), re.MULTILINE))
    filters, clients = (limit * int(shares[name]) / 100 for name in ["maxmemory", "maxmemory-clients"])
    scripts = 3 * int(options["lua-memory-limit"]) * int(options["io-threads"]) + 16 * MIB
    assert 1.1 * (filters + clients) + 48 * MIB + int(options["repl-buffer-limit"]) + scripts <= limit
    assert 3 * filters + 8 * MIB <= volume
