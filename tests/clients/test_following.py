"""Following a real Redis. It has no filters, so mayhold's own show which of its commands have arrived."""

import subprocess

import pytest
import redis
from conftest import free_port, run, wait_for

WRITABLE = ("--replica-read-only", "no")


def replication(client):
    return client.info("replication")


def catch_up(source, follower):
    offset = replication(source)["master_repl_offset"]
    wait_for(lambda: (now := replication(follower))["master_link_status"] == "up" and now["slave_repl_offset"] >= offset)


def fill_with_every_type(client, name):
    client.set(f"{name}:string", "x" * 3_000_000, px=10**9)
    for size in (2, 2_000):
        client.rpush(f"{name}:list{size}", *range(size))
        client.sadd(f"{name}:set{size}", *range(size))
        client.zadd(f"{name}:zset{size}", {str(item): item for item in range(size)})
        client.hset(f"{name}:hash{size}", mapping={str(item): item for item in range(size)})
    client.xadd(f"{name}:stream", {"field": "value"})
    client.xgroup_create(f"{name}:stream", "group", 0)
    client.xreadgroup("group", "consumer", {f"{name}:stream": ">"})


@pytest.mark.parametrize("is_diskless", ["yes", "no"])
def test_other_types_are_passed_over_and_the_stream_is_resumed(start, start_redis, is_diskless):
    port, source = start_redis("--repl-diskless-sync", is_diskless, "--repl-backlog-size", "16mb")
    fill_with_every_type(source, "saved")
    flags = ("--replicaof", "127.0.0.1", port, *WRITABLE)
    server = start(*flags)
    report = next(line for line in server.process.stdout if "passed over" in line)
    assert "(hash: 2, list: 2, set: 2, stream: 1, string: 1, zset: 2)" in report
    assert "--strings PATTERN --no-filters" in next(server.process.stdout)
    follower = redis.Redis(port=server.port)
    catch_up(source, follower)
    for key in ("first", "second", "third", "kept"):
        follower.bf().add(key, "item")

    fill_with_every_type(source, "streamed")
    source.set("first", 1)
    assert source.wait(1, 60_000) == 1
    assert sorted(follower.keys()) == [b"kept", b"second", b"third"]
    with pytest.raises(redis.ResponseError, match="not its strings"):
        follower.getbit("saved:string", 1)
    source.client_kill_filter(_type="replica")
    source.pipeline().set("other", 1).rename("other", "second").execute()
    catch_up(source, follower)
    assert sorted(follower.keys()) == [b"kept", b"third"]
    wait_for(lambda: replication(follower)["redis_lag_bytes"] == 0)

    server.process.kill()
    server.process.wait()
    source.mset({"third": 1})
    follower = redis.Redis(port=start(*flags).port)
    catch_up(source, follower)
    assert follower.keys() == [b"kept"]
    stats = source.info("stats")
    assert (stats["sync_full"], stats["sync_partial_ok"]) == (1, 2)

    follower.execute_command("REPLICAOF", "127.0.0.1", start_redis()[0])
    wait_for(lambda: "would discard the writes" in str(replication(follower)))
    assert follower.execute_command("REPLICAOF", "NO", "ONE")
    with pytest.raises(redis.ResponseError, match="would discard the writes"):
        follower.execute_command("REPLICAOF", "127.0.0.1", port)
    assert follower.bf().exists("kept", "item")


def test_a_user_with_the_documented_rights_follows_over_tls(start, start_redis, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    subject = ("-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate, is_quiet=False)
    tls_port = free_port()
    _, source = start_redis(
        "--tls-port", tls_port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    )
    source.execute_command("ACL", "SETUSER", "mover", "on", ">secret", "+psync", "+replconf")
    source.config_set("requirepass", "another")
    follower = redis.Redis(port=start("--tls-replication", "yes", "--tls-ca-cert-file", certificate).port)
    follower.execute_command("REPLICAOF", "127.0.0.1", tls_port)
    wait_for(lambda: "set masterauth" in str(replication(follower)))
    follower.execute_command("CONFIG", "SET", "masteruser", "mover", "masterauth", "secret")
    catch_up(source, follower)
    assert (replication(follower)["redis_defaults"], replication(follower)["redis_lag_bytes"]) == ("assumed", -1)

    source.execute_command("ACL", "SETUSER", "mover", "+config|get", "+module|list", "+info")
    source.client_kill_filter(_type="replica")
    wait_for(lambda: (replication(follower)["redis_defaults"], replication(follower)["redis_lag_bytes"]) == ("learned", 0))


def test_sentinel_never_promotes_the_follower_and_moves_it_to_the_new_primary(spawn, start, start_redis, tmp_path):
    port, source = start_redis()
    follower = redis.Redis(port=start("--replicaof", "127.0.0.1", port, "--replica-priority", 1, *WRITABLE).port)
    catch_up(source, follower)
    follower.bf().add("own", "item")
    replica_port, replica = start_redis("--replicaof", "127.0.0.1", port)
    catch_up(source, replica)
    sentinel_port = free_port()
    configuration = tmp_path / "sentinel.conf"
    configuration.write_text(
        f"port {sentinel_port}\nbind 127.0.0.1\nsentinel monitor old 127.0.0.1 {port} 1\nsentinel down-after-milliseconds old 1000\n"
    )
    spawn("redis-sentinel", configuration, stdout=subprocess.DEVNULL)
    sentinel = redis.Redis(port=sentinel_port)
    wait_for(lambda: sentinel.sentinel_master("old")["num-slaves"] == 2, errors=(redis.ConnectionError,))
    wait_for(lambda: [other["port"] for other in sentinel.sentinel_slaves("old")] == [replica_port])

    source.shutdown(nosave=True)
    wait_for(lambda: replication(follower)["master_port"] == replica_port, errors=(redis.ConnectionError,))
    catch_up(replica, follower)
    assert replication(follower)["master_replid"] == replication(replica)["master_replid"]
    assert follower.bf().exists("own", "item")
