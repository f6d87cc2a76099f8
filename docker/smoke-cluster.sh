#!/usr/bin/env bash
# Runs compose.cluster.yaml on the image that smoke.sh has built, and uses it from this Linux host.
# Needs Compose and redis-cli. ETCD_IMAGE names another image of etcd, and COMPOSE another command.
set -euo pipefail
cd "$(dirname "$0")"

export MAYHOLD_IMAGE=mayhold-smoke
trap 'compose down --volumes --timeout 0 >/dev/null 2>&1' EXIT

compose() {
    ${COMPOSE:-docker compose} --progress quiet --project-name "mayhold-smoke-$$" --file compose.cluster.yaml "$@"
}

# Repeats a command until it prints what is expected.
expect() {
    local description=$1 expected=$2 output deadline=$((SECONDS + 120))
    shift 2
    until output=$("$@" 2>&1) && [ "$output" = "$expected" ]; do
        if ((SECONDS > deadline)); then
            echo "FAILED: $description: expected '$expected', got '$output'" >&2
            compose logs --tail 40 >&2
            exit 1
        fi
        sleep 1
    done
    echo "ok: $description"
}

rebalance_state() {
    compose ps --all --format '{{.State}} {{.ExitCode}}' rebalance
}

healthy_containers() {
    compose ps --format '{{.Health}}' | grep -c '^healthy'
}

shards_with_slots() {
    redis-cli -h 172.29.80.11 CLUSTER INFO | grep -o 'cluster_size:[0-9]*'
}

nodes_in_sync() {
    redis-cli -h 172.29.80.11 MAYHOLD.CLUSTER STATUS | grep -o '"in_sync"' | wc -l
}

# Runs a command on 30 filters through one node, and counts the replies that are 1.
ones() {
    seq -f "$2 filter%g apple" 30 | timeout 20 redis-cli -c -h "$1" | grep -c '^1$'
}

compose up --detach --no-build
expect "the first rebalance ends" "exited 0" rebalance_state
expect "three shards have slots" cluster_size:3 shards_with_slots
expect "all health checks pass" 9 healthy_containers
expect "all nodes are in sync" 6 nodes_in_sync
expect "a client on the host can add" 30 ones 172.29.80.11 BF.ADD

primary=a1
[ "$(redis-cli -h 172.29.80.11 ROLE | head -1)" = master ] || primary=a2
compose kill "$primary"
expect "the adds survive a failover" 30 ones 172.29.80.21 BF.EXISTS
compose start "$primary"
expect "the killed node rejoins" 6 nodes_in_sync

compose exec --no-TTY a1 mayhold cluster drain c
compose down
compose up --detach --no-build
expect "the adds survive new containers" 30 ones 172.29.80.31 BF.EXISTS
expect "the rebalance service ends again" "exited 0" rebalance_state
expect "the drained shard stays empty" cluster_size:2 shards_with_slots
