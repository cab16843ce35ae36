"""Seeded meddling with a BPF host, a delegate and a bridge, between permitted and untagged packets.

For HOPPER_SOAK_SECONDS it also times each opening. Without that it is short, and asks only that each one ends.
"""

import collections
import itertools
import os
import random
import signal
import time

import pytest

from lab import hooks
from support import A4, A_MAC, B4, SERIES, encode, epoch, flow, packed, tagged, udp
from support.hopperd import HELD, start
from support.meddling import VETH_HARM, Meddler
from support.topology import Cell, Wire, bridge

SECONDS = int(os.environ.get("HOPPER_SOAK_SECONDS", 0))
SEED = int(os.environ.get("HOPPER_SEED", 1))
SHORT_STEPS = 20
FLOWS = [flow(B4, A4, 17, 9)]


class Subject:
    """`node` has the keys and the `ports`. What `tap` sends is meant for `sink`."""

    def __init__(self, node, ports, tap, sink):
        self.node, self.ports, self.tap, self.sink = node, ports, tap, sink
        self.meddler, self.numbers, self.daemon = Meddler(node), itertools.count(1), None
        self.history = []

    def meddle(self, chance):
        harm, *arguments = chance.choice(self.harms(chance))
        self.history.append((harm.__name__, *arguments))
        harm(*arguments)

    def look(self):
        """Whether an untagged packet gets in, and whether permitted ones get through."""
        honest = tagged(udp(payload=b"honest"), sequence=next(self.numbers))
        try:
            self.sink.receive_all()
            self.tap.send_all([udp(payload=b"forged"), honest])
            arrived = self.sink.receive_all(1, 0.05) + self.sink.receive_all()
            return any(b"forged" in one for one in arrived), any(b"honest" in one for one in arrived) and self.sends()
        except OSError:
            return False, False

    def sends(self):
        return True

    def strip(self):
        """The first harm, which is sure to open it."""
        self.history.append(("strip",))
        for port in self.ports:
            self.meddler.remove_xdp(port)
            for direction in hooks.DIRECTIONS:
                self.meddler.remove_programs(port, direction)

    def flap(self, port):
        self.node.ip(f"link set dev {port} down", f"link set dev {port} up")

    def harms(self, chance):
        port = chance.choice(self.ports)
        return [(self.meddler.remove_xdp, port), (self.meddler.replace_xdp, port), (self.flap, port)]


class Endpoint(Subject):
    def __init__(self, wire, ports):
        super().__init__(wire.keeper, ports, wire.tap, wire.host.socket("0.0.0.0", port=5683))
        self.wire = wire

    def sends(self):
        self.tap.receive_all()
        self.sink.sendto(b"", (A4, 9))
        return any(frame[23] == 253 for frame in self.tap.receive_all(1, 0.05))

    def harms(self, chance):
        meddler, port = self.meddler, chance.choice([*self.ports, *self.ports, "hopper0", "hopper1"])
        way = port, chance.choice(hooks.DIRECTIONS)
        return [
            *((meddler.remove_qdisc, port), (meddler.swap_qdisc, port)),
            *((meddler.remove_filters, *way), (meddler.take_priority, *way)),
            *((meddler.remove_programs, *way), (meddler.add_filter, *way, chance.choice([1, 200]))),
            *((meddler.add_program, *way, True), (meddler.add_program, *way, False)),
            (meddler.spoil_veth, chance.choice(list(VETH_HARM))),
            *super().harms(chance),
        ]


class Host(Endpoint):
    def move(self, address):
        """As a DHCP client would. The test then gives the host its own address back."""
        for held in (address, B4):
            self.node.ip("address flush dev eth0", f"address add {held}/24 dev eth0")

    def forget_neighbour(self):
        self.node.attempt(f"ip neighbour del {A4} dev eth0")

    def harms(self, chance):
        return [*super().harms(chance), (self.move, "192.0.2.99"), (self.forget_neighbour,)]


def make(machine, kind):
    if kind == "bridge":
        node, near, far = bridge(machine, attach=False)
        node.load(encode(HELD))
        return Subject(node, ["near"], near, far)
    if kind == "delegate":
        cell = Cell(machine)
        cell.load(flows=FLOWS)
        return Endpoint(cell, ["outside", "eth0"])
    wire = Wire(machine, options="--bpf")
    settings = {"protected": ["eth0"], "neighbours": {packed(A4): packed(A_MAC)}}
    wire.install(epoch(addresses=[B4], flows=FLOWS), **settings)
    return Host(wire, ["eth0"])


def settle(subject, since):
    """Waits until it is sound. Returns for how long it may have been open."""
    last_open, streak, deadline = None, 0, time.monotonic() + 30
    while streak < 3:
        is_open, carries = subject.look()
        streak = streak + 1 if carries and not is_open else 0
        last_open = time.monotonic() if is_open else last_open
        assert time.monotonic() < deadline, f"open: {is_open}, after {subject.history[-5:]}"
    return last_open - since if last_open else 0


def without_hopperd(subject, chance):
    """Returns whether the node was open."""
    subject.node.finish(subject.daemon, signal.SIGKILL)
    if subject.history:
        for _ in range(chance.randrange(4)):
            subject.meddle(chance)
    else:
        subject.strip()
    if is_open := subject.look()[0]:
        assert subject.node.attempt("hopperctl doctor --for 0s")[0] == 1
        assert subject.node.show()["open"]
    subject.daemon = start(subject.node, options="--bpf")
    return is_open


@pytest.mark.parametrize("kind", ["host", "delegate", "bridge", f"{SERIES[0]}-delegate"])
def test_no_opening_lasts(request, booted, kind):
    series, _, kind = kind.rpartition("-")
    if series and not SECONDS:
        pytest.skip("the guest is meddled with at random only in 'make soak'")
    with (booted(series)[0] if series else request.getfixturevalue("native_machine")).scope() as machine:
        subject, chance = make(machine, kind), random.Random(f"{SEED} {kind}")
        subject.daemon = start(subject.node, options="--bpf")
        end, done, longest = time.monotonic() + min(SECONDS / 4, 300), collections.Counter(), 0
        while time.monotonic() < end if SECONDS else done.total() < SHORT_STEPS:
            if chance.random() < 0.12 or not done:
                done["open without hopperd" if without_hopperd(subject, chance) else "kills"] += 1
                settle(subject, 0)
                continue
            subject.meddle(chance)
            opening = settle(subject, time.monotonic())
            done["openings" if opening else "harms"] += 1
            longest = max(longest, opening)
        print(f"\n{series} {kind}: {dict(done)}; the longest opening was {longest:.2f} s")
        # Times under emulation mean nothing.
        assert longest < 1 or series or not SECONDS
        assert done["open without hopperd"]
