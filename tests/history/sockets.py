"""Asks Linux which process has made a connection on loopback."""

import contextlib
import os
import socket
import struct

NETLINK_SOCK_DIAG = 4
SOCK_DIAG_BY_FAMILY = 20
NLM_F_REQUEST = 1
INODE_OFFSET = 84


def socket_inode(local_port: int, remote_port: int) -> int | None:
    """See sock_diag(7). Reading /proc/net/tcp for each connection would be too slow."""
    host = socket.inet_aton("127.0.0.1")
    any_state = no_cookie = b"\xff" * 8
    request = struct.pack("BB2x4s", socket.AF_INET, socket.IPPROTO_TCP, any_state)
    request += struct.pack("!HH16s16s4x8s", local_port, remote_port, host, host, no_cookie)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST) + request)
        reply = kernel.recv(4096)
    is_found = struct.unpack_from("H", reply, 4)[0] == SOCK_DIAG_BY_FAMILY
    return struct.unpack_from("I", reply, INODE_OFFSET)[0] if is_found else None


def has_socket(pid: int, inode: int | None) -> bool:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{inode}]":
                    return True
    return False
