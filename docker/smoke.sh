#!/usr/bin/env bash
# Builds the image, runs it, and talks to it through its published port. Needs only bash and Docker.
# Arguments go to `docker build`, for example: --build-arg RUNTIME_IMAGE=debian:bookworm
set -euo pipefail
cd "$(dirname "$0")/.."

image=mayhold-smoke
name=mayhold-smoke-$$
trap 'docker rm --force --volumes "$name" >/dev/null 2>&1; docker volume rm --force "$name" >/dev/null' EXIT

expect() {
    if [ "$2" != "$3" ]; then
        echo "FAILED: $1: expected '$2', got '$3'" >&2
        docker logs "$name" >&2
        exit 1
    fi
    echo "ok: $1"
}

inspect() {
    docker inspect --format "$1" "$name"
}

start() {
    docker run --detach --name "$name" --publish 127.0.0.1::6379 --volume "$name:/data" --health-interval 1s "$@" >/dev/null
    for _ in $(seq 300); do
        [ "$(inspect '{{.State.Health.Status}}')" = starting ] || break
        sleep 0.2
    done
    expect "the health check passes" healthy "$(inspect '{{.State.Health.Status}}')"
    port=$(docker port "$name" 6379/tcp)
}

# Sends each argument as a command, and prints the first line of each reply.
ask() {
    local command reply replies=()
    exec 3<>"/dev/tcp/127.0.0.1/${port##*:}"
    for command in "$@"; do
        printf '%s\r\n' "$command" >&3
        read -r -t 10 reply <&3
        replies+=("${reply%$'\r'}")
    done
    exec 3>&-
    echo "${replies[*]}"
}

docker build --tag "$image" "$@" .

start "$image"
expect "it answers on the published port" "+OK :1 :0" "$(ask 'BF.RESERVE f 0.001 1000' 'BF.ADD f apple' 'BF.EXISTS f pear')"
expect "bash and redis-cli are in the image" 1 "$(docker exec "$name" bash -c 'redis-cli BF.EXISTS f apple')"
expect "it does not run as root" 10001 "$(docker exec "$name" id -u)"
expect "it warns that it has no password" 1 "$(docker logs "$name" | grep -c 'without a password')"
docker stop "$name" >/dev/null
expect "docker stop is clean" 0 "$(inspect '{{.State.ExitCode}}')"
docker rm "$name" >/dev/null

start --env MAYHOLD_REQUIREPASS=secret "$image" --bf-initial-size 7
expect "the password is asked for" "-NOAUTH Authentication required." "$(ask PING)"
expect "the volume has kept the filter" "+OK :1 :1" "$(ask 'AUTH secret' 'BF.EXISTS f apple' 'BF.ADD f plum')"
docker rm --force "$name" >/dev/null

start --volume "$PWD/docker/mayhold.conf:/etc/mayhold.conf:ro" "$image" /etc/mayhold.conf
expect "an add survives a kill" ":1" "$(ask 'BF.EXISTS f plum')"
docker rm --force "$name" >/dev/null

start --env REDIS_ARGS="--requirepass secret --hz 10" "$image" redis-server --dir ./
expect "REDIS_ARGS gives the password" "-NOAUTH Authentication required." "$(ask PING)"
expect "redis-server starts in the volume" "+OK :1" "$(ask 'AUTH secret' 'BF.EXISTS f plum')"
docker rm --force "$name" >/dev/null

start --health-cmd 'redis-cli ping | grep PONG' "$image" sh -c 'redis-stack-server --protected-mode yes'
expect "a shell finds redis-stack-server" 1 "$(docker exec "$name" redis-cli BF.EXISTS f plum)"
expect "protected mode turns the host away" -DENIED "$(ask PING | cut -d' ' -f1)"
docker stop "$name" >/dev/null
expect "docker stop gets past the shell" 0 "$(inspect '{{.State.ExitCode}}')"
docker rm --force "$name" >/dev/null

start --volume "$PWD/docker/mayhold.conf:/redis-stack.conf:ro" "$image"
expect "it reads /redis-stack.conf" 1 "$(docker exec "$name" redis-cli INFO server | grep -c config_file:/redis-stack.conf)"
docker rm --force "$name" >/dev/null

docker run --rm --volume "$name:/data" "$image" sh -c 'printf "dir ./\r\nhz 10\r\n" >/data/redis.conf'
start "$image" /data/redis.conf
expect "a file's dir ./ is the volume" ":1" "$(ask 'BF.EXISTS f plum')"
docker rm --force "$name" >/dev/null

# Redis's image leaves its volume to user 999.
docker run --rm --volume "$name:/data" --user 0 "$image" sh -c 'chown -R 999:999 /data && chmod 700 /data'
advice=$(timeout 60 docker run --name "$name" --volume "$name:/data" "$image" redis-server 2>&1 || true)
expect "a foreign volume gets advice" 1 "$(grep -c 'user: "999:999".*chown -R 10001:10001 /data' <<<"$advice")"
docker rm --force "$name" >/dev/null
start --user 999:999 "$image" redis-server
expect "the advice works" ":1 :1" "$(ask 'BF.EXISTS f plum' 'BF.ADD f fig')"
