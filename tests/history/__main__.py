"""The history checker: `python tests/history --faults 200`.

It runs writers and readers against a real cluster while nodes and etcd's members are killed, frozen
and cut off, and slots move. It fails if an acknowledged item is denied, or called new twice.
"""

import argparse
import contextlib
import secrets
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

# The harness is shared with the tests of clients.
sys.path.append(str(Path(__file__).parents[1] / "clients"))

from checker import Checker
from cluster import Cluster
from containers import Containers
from relays import Relays
from workload import NODE_FLAGS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python tests/history", description=__doc__)
    parser.add_argument("--faults", type=int, default=40, help="how many faults to cause (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32), help="for the choice of faults and items")
    parser.add_argument("--timeout", type=int, default=700, help="cluster-node-timeout in ms (default: %(default)s)")
    parser.add_argument("--no-fencing", action="store_true", help="make nodes ignore their deadlines, so that the run must fail")
    parser.add_argument("--containers", action="store_true", help="run each program in a container; needs root and Docker")
    parser.add_argument("--image", default="mayhold-stand-in-runtime", help="a local image of Debian (default: %(default)s)")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    # This lets the clean-up run.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    directory = Path(tempfile.mkdtemp(prefix="mayhold-history-"))
    print(f"Seed {arguments.seed}. Logs and data are in {directory}, and are kept if the run fails.", flush=True)
    site = Containers(arguments.image) if arguments.containers else Relays()
    flags = [*NODE_FLAGS, "--enable-debug-command", "yes", "--auto-aof-rewrite-min-size", "256kb"]
    with site.resources, contextlib.closing(Cluster(directory, 3, arguments.timeout, flags, site=site)) as cluster:
        checker = Checker(cluster, site, arguments.seed, uses_fencing=not arguments.no_fencing)
        problems = checker.run(arguments.faults)
    checker.print_counts()
    print(f"\n{'FAILED' if problems else 'Passed'} after {time.monotonic() - began:.0f} s", *problems, sep="\n")
    if not problems:
        shutil.rmtree(directory)
    return 1 if problems else 0


sys.exit(main())
