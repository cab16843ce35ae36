"""Starting hopperd, and a router that follows a controller which the test plays."""

import signal
import socket

from lab import agent
from lab.machine import Socket, wait_until
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    DEFAULT,
    epoch,
    packed,
)
from support.control import Controller, control_epoch, controlled, enrolment
from support.topology import without_ipv6

HELD = epoch(held=[0, 1])
NEIGHBOURS = {packed(address): bytes.fromhex(A_MAC.replace(":", "")) for address in (A4, A6)}
STATE = "/var/lib/hopper"


def start(node, contents=None, options="", program="hopperd"):
    if contents:
        node.write("/var/lib/given", contents)
    return node.start(f"{program} {'--bundle /var/lib/given' if contents else ''} {options}", ready="loaded")


def attached(node):
    return {interface["name"] for interface in node.show()["forwarder"]["interfaces"]}


def local_socket(node):
    return Socket(node, node.machine.call(agent.open_socket, node.key, socket.AF_UNIX, socket.SOCK_DGRAM, 0))


def soon(condition):
    return wait_until(condition, 10)


class Site:
    """An enrolled router, and its controller."""

    def __init__(self, machine, ipv6=False, parameters=DEFAULT):
        self.node, peer = machine.node("router"), without_ipv6(machine.node("peer"))
        self.node.write("/proc/sys/net/ipv6/conf/default/addr_gen_mode", b"1")
        self.node.run("mount -t tmpfs dev /dev; mknod /dev/null c 1 3")  # so that syslog is ours
        source = B6 if ipv6 else B4
        control = [control_epoch(source=source, parameters=parameters)]
        self.settings = {"source": packed(source), "control": control, "neighbours": NEIGHBOURS}
        # It starts before there is a network.
        self.daemon = start(self.node, enrolment(**self.settings))
        self.node.connect("eth0", peer, "eth0", f"address {B_MAC}", f"address {A_MAC}")
        self.controller = Controller(peer.tap("eth0"), ipv6, parameters)
        self.node.ip(f"address add {source}/{64 if ipv6 else 24} dev eth0")
        self.controller.welcome()
        self.first_report = self.controller.report()

    def bundle(self, *epochs, **settings):
        return controlled(*epochs, **self.settings | settings)

    def offer(self, *epochs, trial=0, **settings):
        return self.controller.offer(self.bundle(*epochs, **settings), trial)

    def restart(self, between="true"):
        self.node.finish(self.daemon, signal.SIGKILL)
        self.node.run(between)
        self.daemon = start(self.node, options="--bundle /var/lib/given")
        self.hello = self.controller.welcome()
        return self.controller.report()
