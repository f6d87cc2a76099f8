#!/bin/sh
# The image's entry point. It also runs under the names of Redis's servers, so that a compose file
# written for the image of Redis, Valkey or redis-stack keeps its command.
set -eu

case "${0##*/}" in
*-server) set -- "${0##*/}" "$@" ;;
esac

# redis-stack's image reads this file without being told. It may hold the password.
if [ $# -eq 0 ] && [ -f /redis-stack.conf ]; then
    set -- redis-stack-server /redis-stack.conf
fi
# Redis's image takes a file without a program before it. Read from /, such a file would put the data outside the volume.
case "${1:-}" in
/*.conf) if grep -Eqsi '^\s*dir\s+"?\./?"?\s*$' "$1"; then set -- redis-server "$@"; fi ;;
esac
if [ -n "${REDIS_DATA_DIR:-}" ]; then
    export MAYHOLD_DIR="${MAYHOLD_DIR:-$REDIS_DATA_DIR}"
fi

program=${1:-}
program=${program##*/}

# redis-stack overrides these two options of its file. The directory exists only as a mounted volume.
if [ "$program" = redis-stack-server ]; then
    directory=/var/lib/redis-stack
    [ -d "$directory" ] || directory=/data
    export MAYHOLD_DIR="${MAYHOLD_DIR:-$directory}" MAYHOLD_PROTECTED_MODE="${MAYHOLD_PROTECTED_MODE:-no}"
fi

case "$program" in
redis-server | redis-stack-server | valkey-server)
    # Redis's image starts in /data, which is what `dir ./` means in its files.
    # If it cannot be entered, mayhold says how to mend that.
    [ "$PWD" != / ] || cd /data 2>/dev/null || export MAYHOLD_DIR="${MAYHOLD_DIR:-/data}"
    ;;
sh)
    # Debian's sh would stay between Docker and the server, and keep the stop signal from it.
    case "$# ${2:-} ${3:-}" in
    *[\;\&\|]*) ;;
    "3 -c redis-"*) set -- "$1" -c "exec $3" ;;
    esac
    exec "$@"
    ;;
bash | mayhold | redis-cli | redis-sentinel)
    exec "$@"
    ;;
esac
exec mayhold "$@"
