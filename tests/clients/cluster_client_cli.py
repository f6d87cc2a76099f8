"""One `redis-cli -c`, as a worker of test_cluster_clients.py: cluster_client_cli.py NAME PORT..."""

import itertools
import socket
import subprocess
import sys
import time

KEY_COUNT = 16
NAME, *PORTS = sys.argv[1:]

seeds = itertools.cycle(PORTS)
command = ["redis-cli", "-c", "--no-raw", "-p", next(seeds)]
cli = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def call(line):
    print(line, file=cli.stdin, flush=True)
    # It also prints redirections, and the time of a slow command.
    return next(reply for reply in cli.stdout if not reply.startswith("->") and not reply.endswith("s)\n")).strip()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


for item in itertools.count():
    time.sleep(0.05)
    for key in (f"{NAME}:{number}" for number in range(KEY_COUNT)):
        reply = call(f"BF.ADD {key} {item}")
        if reply.startswith("(integer)"):
            reply = call(f"BF.EXISTS {key} {item}")
        if reply.startswith("(integer)"):
            print("added" if reply == "(integer) 1" else "denied", key, item, flush=True)
            continue
        print("error", reply, flush=True)
        # It stays with a dead node until it is told of another.
        print("connect 127.0.0.1", next(port for port in seeds if is_listening(port)), file=cli.stdin, flush=True)
        break
