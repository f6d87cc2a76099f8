"""TLS, the Unix socket, scripts and monitoring, through the tools that people use for them."""

import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
import redis
from conftest import BINARY, free_port, run, wait_for

ALERTS = Path(__file__).parents[2] / "docker/alerts.yaml"


def scrape(port):
    return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=60).read().decode()


def test_tls_with_redis_cli_and_redis_py(start, tmp_path):
    authority, authority_key, certificate, key = (tmp_path / name for name in ["ca.crt", "ca.key", "own.crt", "own.key"])
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    run(*make, "-subj", "/CN=ca", "-addext", "keyUsage=keyCertSign", "-out", authority, "-keyout", authority_key, is_quiet=False)
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE", "-subj", "/CN=mayhold"]
    run(*make, *leaf, "-CA", authority, "-CAkey", authority_key, "-out", certificate, "-keyout", key, is_quiet=False)
    port = free_port()
    start("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", authority)

    cli = ["redis-cli", "-p", port, "--tls", "--cacert", authority, "--cert", certificate, "--key", key]
    assert run(*cli, "BF.ADD", "f", "a") == "1\n"
    options = {"host": "127.0.0.1", "port": port, "ssl": True, "ssl_ca_certs": str(authority), "retry": None}
    client = redis.Redis(**options, ssl_certfile=str(certificate), ssl_keyfile=str(key))
    assert client.bf().mexists("f", "a", "b") == [1, 0]
    assert client.echo(b"x" * 20_000_000) == b"x" * 20_000_000
    with pytest.raises(redis.ConnectionError):
        redis.Redis(**options).ping()

    # What `openssl req -x509` makes by default is an authority.
    port = free_port()
    files = ["--tls-cert-file", authority, "--tls-key-file", authority_key]
    start("--dir", tmp_path / "other", "--tls-port", port, "--tls-auth-clients", "no", *files)
    with pytest.raises(AssertionError, match="basicConstraints=CA:FALSE"):
        run(BINARY, "ping", "--url", f"rediss://127.0.0.1:{port}", "--cacert", authority)


@pytest.mark.parametrize("protocol", [2, 3])
def test_scripts_slow_log_and_monitor_over_the_unix_socket(start, tmp_path, protocol):
    path = str(tmp_path / "socket")
    start("--unixsocket", path, "--slowlog-log-slower-than", 0)
    client = redis.Redis(unix_socket_path=path, protocol=protocol)
    # Like Spring, it tries EVALSHA first.
    add = client.register_script("return redis.call('BF.MADD', KEYS[1], unpack(ARGV))")
    assert add(["f"], ["a", "a"]) == [1, 0]
    assert b"BF.MADD f a a" in [entry["command"] for entry in client.slowlog_get()]
    assert client.info("commandstats")["cmdstat_evalsha"]["failed_calls"] == 1
    with client.monitor() as monitor:
        add(["f"], ["it's"])
        from_script = next(command for command in monitor.listen() if command["client_type"] == "lua")
    assert from_script["command"] == "BF.MADD f it's"


def test_promtool_accepts_the_metrics_and_the_alerts(cluster):
    metrics_port = free_port()
    node = cluster.add_node("a", "--metrics-port", metrics_port, "--metrics-keys", "*")
    cluster.settle()
    node.client.bf().add(b'f"\n\\\xff', "a")
    page = scrape(metrics_port)
    assert run("promtool", "check", "metrics", stdin=page) == ""
    assert "SUCCESS" in run("promtool", "check", "rules", ALERTS)
    assert "SUCCESS" in run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yaml"))
    assert set(re.findall(r"mayhold_\w+", ALERTS.read_text())) <= set(re.findall(r"^mayhold_\w+", page, re.MULTILINE))


def test_a_node_is_ready_only_while_it_could_serve(cluster):
    def is_ready(port):
        try:
            return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/ready", timeout=60).status == 200
        except HTTPError as error:
            assert error.code == 503
            return False

    ports = [free_port(), free_port()]
    primary, replica = (cluster.add_node("a", "--metrics-port", port) for port in ports)
    wait_for(lambda: all(map(is_ready, ports)))
    replica.kill()
    primary.freeze()
    replica.start(empty=True)
    assert not is_ready(ports[1])
    primary.thaw()
    wait_for(lambda: all(map(is_ready, ports)))
    replica.stop()
    cluster.etcd[0].kill()
    wait_for(lambda: not is_ready(ports[0]) and primary.client.info("cluster")["cluster_reaches_etcd"] == 0)


def test_the_redis_exporter_gives_true_figures(start, spawn):
    port, exporter_port = start("--maxmemory", "100mb").port, free_port()
    client = redis.Redis(port=port)
    assert [client.bf().add(key, "a") for key in "abc"] == [1, 1, 1] and client.expire("a", 1_000)
    spawn("prometheus-redis-exporter", "-redis.addr", f"127.0.0.1:{port}", "-web.listen-address", f"127.0.0.1:{exporter_port}")
    lines = wait_for(lambda: scrape(exporter_port), [OSError]).splitlines()
    series = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line.startswith("redis_"))}
    expected = {
        "redis_up": 1,
        'redis_db_keys{db="db0"}': 3,
        'redis_db_keys_expiring{db="db0"}': 1,
        'redis_commands_total{cmd="bf.add"}': 3,
        "redis_memory_used_bytes": client.info()["used_memory"],
        "redis_memory_max_bytes": 100 << 20,
        "redis_connected_clients": 2,
        "redis_aof_enabled": 1,
    }
    assert {name: series.get(name) for name in expected} == expected
