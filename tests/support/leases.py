"""Steering a host's sequence numbers from outside."""

import json
import socket
import struct

from lab import ROOT, agent, hooks
from lab.machine import Socket
from support import store_lease

LEASE = 2**44


def without_chance(node):
    """What `node.load` draws at random is then 0."""
    node.loader = f"env LD_PRELOAD={ROOT}/build/tests/no-chance.so hopperctl"


def count_from(node, instance, start):
    """For the next load on a node that has no keys."""
    store_lease(node, instance, start)
    without_chance(node)


def _ask_netlink(node, family, command, attributes):
    link = Socket(node, node.machine.call(agent.open_socket, node.key, socket.AF_NETLINK, socket.SOCK_RAW, 16))
    body = b"".join(struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4) for kind, data in attributes)
    link.send(struct.pack("IHH8xB3x", 20 + len(body), family, 5, command) + body)
    return link.recv(1 << 16)


def lend_module(node, bundle, start, end):
    """Loads the module with a lease that hopperctl would never give it."""
    answer = _ask_netlink(node, 16, 3, [(2, b"hopper\0")])
    (family,) = struct.unpack_from("H", answer, answer.index(b"\6\0\1\0") + 4)
    lease = (6, b"\7\0"), (5, struct.pack("Q", start)), (7, struct.pack("Q", end))
    assert _ask_netlink(node, family, 1, [(2, bundle), *lease])[16:20] == bytes(4)


def use_up_lease(node):
    """Leaves one number at most to each flow that the node has sent on."""
    if node.show()["host"]["datapath"] == "module":
        lend_module(node, node.read("/var/lib/hopper/bundle"), 2**64 - 2, 2**64 - 1)
        return

    def ask(command):
        return json.loads(node.run(command))

    (program,) = node.machine.call(hooks.programs, node.key, "hopper1", "ingress")
    maps = ask(f"bpftool -j prog show id {program}")["map_ids"]
    (sent,) = (one for one in maps if ask(f"bpftool -j map show id {one}")["name"] == "hopper_sent")
    used = " ".join(map(str, struct.pack("Q", LEASE)))
    for entry in ask(f"bpftool -j map dump id {sent}"):
        node.run(f"bpftool map update id {sent} key {' '.join(entry['key'])} value {used}")
