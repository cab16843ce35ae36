"""A plant that the last release has set up, in which each machine's software can be changed by itself.

admin ── router ── switch ── cell ── plc
scada ─────┘         └────── sensor
"""

import contextlib
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from scapy.layers.l2 import Ether

from lab import ROOT, load
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.cells import mac_of
from support.topology import without_ipv6

RELEASED = Path(ROOT, "build/released")
ADDRESSES = {"scada": "10.0.1.10", "cell": "10.0.2.2", "plc": "10.0.2.21", "sensor": "10.0.2.31"}
NODES = "router", "scada", "cell", "sensor"
GROUP, PROFINET = "239.192.1.1", 0x8892
MODES = {"unicast", "multicast", "ethernet"}

_POLICY = f"""\
version: 1
domain: plant
controller: {{host: admin, drain: 0.5s}}
legacy: [arp, igmp]
hosts:
  admin: {{addresses: 10.0.9.5}}
  scada: {{addresses: 10.0.1.10}}
  plc: {{addresses: 10.0.2.21, mac: "{mac_of("plc")}", via: cell}}
  sensor: {{addresses: 10.0.2.31, mac: "{mac_of("sensor")}"}}
delegates:
  cell: {{inside: inside, outside: eth0, address: 10.0.2.2}}
forwarders:
  router: {{address: 10.0.9.1}}
multicast:
  io: {{address: {GROUP}, members: [plc]}}
flows:
  - {{from: [scada, sensor], to: plc, services: [udp/5000-5001, tcp/502]}}
  - {{from: sensor, to: scada, services: [udp/5002, tcp/502]}}
  - {{from: sensor, to: io, services: [udp/2222], reply: false}}
  - {{from: sensor, to: plc, services: [profinet], reply: false}}
"""

needs_the_release = pytest.mark.skipif(
    not (RELEASED / "build/bin/hopper").exists(),
    reason="build/released is missing: 'make test' builds it, if git has the last release's commit",
)


def policy(sealed=False, encrypt=False, limit=False):
    settings, flows = _POLICY.split("flows:")
    settings = settings.replace("10.0.9.1}", "10.0.9.1, replay: limit}") if limit else settings
    flows = flows.replace("}", ", encrypt: true}") if encrypt else flows
    return f"{settings}flows:{flows}" + "crypto: {suite: siphash-chacha20}\n" * sealed


def install(node, released):
    """As a package does, it puts other files at the same paths, and leaves what runs alone."""
    for folder in ("build/bin", "build/bpf"):
        node.run(f"mount --bind {RELEASED}/{folder} {ROOT}/{folder}" if released else f"umount -l {ROOT}/{folder}")


@contextlib.contextmanager
def losing_nothing(machine, loads, drops, interval=0.005):
    """`loads` are pairs of connected sockets, by the message that they carry."""
    running = [
        machine.call(load.start, [(a.handle, b.handle) for a, b in pairs], interval, message)
        for message, pairs in loads.items()
    ]
    try:
        yield
    finally:
        tallies = [tally for one in reversed(running) for tally in machine.call(load.stop, one)]
    assert [tally.sent - tally.arrived for tally in tallies] == [0] * len(tallies), drops()
    assert min(tally.sent for tally in tallies) > 10
    assert not drops(), drops()


class EitherDomain(Domain):
    released = True

    def run(self, *arguments):
        if not self.released:
            return super().run(*arguments)
        command = [RELEASED / "build/bin/hopper", *arguments, "--state", "state"]
        done = subprocess.run(command, cwd=self.state.parent, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout


class ReleasedPlant(Fleet):
    """`uplink` cables the port `admin` of the router to the controller's `eth0`."""

    def __init__(self, machine, admin, uplink, folder):
        self.machine, self.switch = machine, without_ipv6(machine.node("switch"))
        nodes = {name: without_ipv6(machine.node(name)) for name in (*NODES, "plc")}
        super().__init__(EitherDomain(folder, policy()), admin, nodes)
        uplink(nodes["router"])
        self._cable()
        self.domain.run("enrol", *NODES, "-o", "files")
        for name in (CONTROLLER, *NODES):
            install(self.nodes[name], released=True)
        assert admin.run("hopper --version").split() == ["hopper", "0.1.0"]
        self.start(CONTROLLER)
        for name in NODES:
            self.enrol(name, (folder / f"files/{name}.enrolment").read_bytes())
        assert wait_until(self.are_current)
        self._loads = self._connect()

    def _cable(self):
        router, cell = self.nodes["router"], self.nodes["cell"]
        self.nodes[CONTROLLER].ip("address add 10.0.9.5/24 dev eth0", "route add default via 10.0.9.1")
        for node in (self.switch, cell):
            node.ip("link add name bridge up type bridge mcast_snooping 0")
        router.connect("near", self.nodes["scada"], "eth0")
        self.switch.connect("router", router, "far", "master bridge")
        for name in ("cell", "sensor"):
            self.switch.connect(name, self.nodes[name], "eth0", "master bridge", f"address {mac_of(name)}")
        cell.connect("inside", self.nodes["plc"], "eth0", "master bridge", f"address {mac_of('plc')}")
        cell.ip("link set dev eth0 master bridge", f"link set dev bridge address {mac_of('cell')}")
        router.ip(*(f"address add 10.0.{net}.1/24 dev {port}" for port, net in (("admin", 9), ("near", 1), ("far", 2))))
        router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        for name, address in ADDRESSES.items():
            port, gateway = "bridge" if name == "cell" else "eth0", address.rpartition(".")[0] + ".1"
            self.nodes[name].ip(f"address add {address}/24 dev {port}", f"route add default via {gateway}")

    def _connect(self):
        """UDP and TCP both ways on three paths, in messages that take two packets; a group; and Ethernet mode."""
        unicast, listeners = [], {}
        for port, (client, server) in enumerate((("scada", "plc"), ("sensor", "plc"), ("sensor", "scada")), 5000):
            near, far = self._socket(client), self._socket(server, port=port)
            near.connect(far.getsockname())
            far.connect(near.getsockname())
            near.send(b"so that replies are expected")
            far.recv(99)
            if server not in listeners:
                listeners[server] = self._socket(server, socket.SOCK_STREAM, 502)
                listeners[server].listen()
            caller = self._socket(client, socket.SOCK_STREAM)
            caller.connect((ADDRESSES[server], 502))
            called = listeners[server].accept()
            unicast += [(near, far), (far, near), (caller, called), (called, caller)]
        speaker, member = self._socket("sensor"), self.nodes["plc"].socket(GROUP, port=2222)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(GROUP) + bytes(4))
        speaker.connect((GROUP, 2222))
        frame = bytes(Ether(src=mac_of("sensor"), dst=mac_of("plc"), type=PROFINET)) + b"ethernet" * 8
        return {
            b"unicast" * 230: unicast,
            b"multicast" * 8: [(speaker, member)],
            frame: [tuple(self.nodes[name].tap("eth0", PROFINET) for name in ("sensor", "plc"))],
        }

    def _socket(self, name, *arguments, **options):
        return self.nodes[name].socket(ADDRESSES[name], *arguments, **options)

    def losing_nothing(self, **options):
        return losing_nothing(self.machine, self._loads, self.drops, **options)

    def drops(self):
        """But for the ICMP errors with which a kernel answers a control message while its daemon is down."""
        found = {(name, reason): count for name in NODES for reason, count in self.nodes[name].drops().items()}
        errors = ("router", "untagged"), *((name, "no_flow") for name in NODES)
        return {place: count for place, count in found.items() if place not in errors}

    def change(self, name, released=False):
        """Installs the other release, and restarts the unit."""
        install(self.nodes[name], released)
        self.kill(name, signal.SIGTERM)
        self.start(name)
        if name == CONTROLLER:
            self.domain.released = released
        else:
            assert wait_until(lambda: "associated" in self.said(name))

    def readable(self):
        """The modes whose messages can be read on the delegate's outside."""
        tap = self.switch.tap("cell")
        time.sleep(0.5)
        frames = tap.receive_all()
        tap.close()
        assert frames
        return {mode for mode in MODES if any(mode.encode() in frame for frame in frames)}

    def suites(self):
        """Those of the data and control epochs in the nodes' kernels."""
        shown = [self.nodes[name].show() for name in NODES]
        return [{epoch["suite"] for one in shown for epoch in one[kind]} for kind in ("epochs", "control_epochs")]
