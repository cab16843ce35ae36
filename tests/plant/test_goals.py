"""The HOPPER paper's goals, against an attacker with a node's real keys and a free hand on the wire.

    attacker ── edge ── core ── plc

G1, least privilege: an honest host takes part in permitted flows only.
G2, isolation: an attacker's traffic gets only to where the fallen nodes' traffic went anyway.
G3, authentication: nobody can pose as a host that has not fallen.
"""

import itertools

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ENCRYPTED, REPLY, flow_key, flow_keys
from lab.domain import Domain
from support import DEFAULT, SEALED, SERIES, flipped
from support.topology import without_ipv6

POLICY = """
version: 1
domain: goals
crypto: {suite: SUITE}
distribution: {scheme: cover-free, tolerate: 1}
hosts:
  hmi: {addresses: [10.0.0.10]}
  sensor: {addresses: [10.0.0.11]}
  plc: {addresses: [10.0.0.21]}
  historian: {addresses: [10.0.0.22]}
forwarders: {edge: {class: edge}, core: {class: core}}
flows:
  - {from: hmi, to: plc, services: [udp/502]}
  - {from: sensor, to: plc, services: [udp/2222]}
  - {from: plc, to: hmi, services: [udp/162]}
"""
HMI, SENSOR, PLC, HISTORIAN = "10.0.0.10", "10.0.0.11", "10.0.0.21", "10.0.0.22"
PLC_MAC = "02:00:00:00:00:21"

# These are about who has which keys. Each verdict that they rest on has its own test on every kernel.
pytestmark = pytest.mark.parametrize("guest", SERIES[-1:], indirect=True)


class Scene:
    def __init__(self, machine, folder, policy):
        self.domain = Domain(folder, policy)
        nodes = [without_ipv6(machine.node(name)) for name in ("attacker", "edge", "core", "plc")]
        attacker, self.edge, self.core, self.plc = nodes
        for left, right in itertools.pairwise(nodes):
            left.connect("east", right, "west", peer_options=f"address {PLC_MAC}" if right is self.plc else "")
        for name, node in (("edge", self.edge), ("core", self.core)):
            node.ip("link add name bridge up type bridge mcast_snooping 0")
            node.ip("link set dev west master bridge", "link set dev east master bridge")
            node.attach("west", mode="xdpgeneric")
            node.load(self.domain.bundle(name))
        self.plc.ip(f"address add {PLC}/24 dev west")
        self.plc.load(self.domain.bundle("plc"))
        self.sockets = [self.plc.socket(PLC, port=port) for port in (502, 2222, 22)]
        self.taps = {"attacker": attacker.tap("east"), "edge": self.edge.tap("east"), "core": self.core.tap("east")}
        self.numbers = itertools.count(1)

    def forge(self, held, source, destination, transport, keys, flags=0):
        frame = Ether(src="02:00:00:00:00:66", dst=PLC_MAC) / IP(src=source, dst=destination) / transport / b"open"
        keys = keys(layer.flow_of(frame, flags)) if callable(keys) else keys
        return layer.tag(frame, held.parameters, keys, epoch=held.number, flags=flags, sequence=next(self.numbers))

    def fate(self, start, frames):
        """Where frames that are put on the wire behind `start` end up, and how many at each place."""

        def tally():
            nodes = {"edge": self.edge, "core": self.core, "plc": self.plc}
            return {f"{name}: {reason}": n for name, node in nodes.items() for reason, n in node.drops().items()}

        before = tally()
        self.taps[start].send_all(frames)
        fates = {place: count - before.get(place, 0) for place, count in tally().items()}
        fates["delivered"] = sum(len(one.receive_all()) for one in self.sockets)
        return {place: count for place, count in fates.items() if count}


@pytest.fixture(params=[DEFAULT.suite, SEALED.suite])
def scene(request, guest, tmp_path):
    return Scene(guest, tmp_path, POLICY.replace("SUITE", request.param))


def test_a_fallen_host(scene):
    hmi = scene.domain.secrets_of("hmi")
    suite = hmi.parameters.suite
    own = scene.forge(hmi, HMI, PLC, UDP(dport=502), hmi.flows.get)
    assert scene.fate("attacker", [own]) == {"delivered": 1}
    assert scene.fate("attacker", [own]) == {"plc: replay": 1}

    # Every key that it has: its flows' as they are, and whatever its receiver keys derive.
    (receiver_keys,) = hmi.receivers.values()
    arsenal = [*hmi.flows.values(), receiver_keys, lambda flow: [flow_key(suite, key, flow) for key in receiver_keys]]
    goals = {
        "G1: another port": (HMI, PLC, UDP(dport=22)),
        "G1: another protocol": (HMI, PLC, TCP(dport=502)),
        "G2: another host": (HMI, HISTORIAN, UDP(dport=502)),
        "G3: as the sensor": (SENSOR, PLC, UDP(dport=2222)),
        "G3: as the sensor, on its own port": (SENSOR, PLC, UDP(dport=502)),
    }
    for goal, (source, destination, transport) in goals.items():
        frames = [scene.forge(hmi, source, destination, transport, keys) for keys in arsenal]
        assert scene.fate("attacker", frames) == {"edge: bad_tag": len(frames)}, goal
        if destination == PLC:
            assert scene.fate("core", frames) == {"plc: bad_tag": len(frames)}, f"{goal}, with no forwarder between"

    # G1: its key for replies opens no port of the host that it serves.
    reply = scene.forge(hmi, HMI, PLC, UDP(sport=162, dport=22), hmi.flows.get, REPLY)
    assert scene.fate("attacker", [reply]) == {"plc: unsolicited": 1}


def test_a_fallen_router(scene):
    edge = scene.domain.secrets_of("edge")
    suite = edge.parameters.suite

    def best_keys(flow):
        return flow_keys(suite, [edge.root_keys.get(index, bytes(16)) for index in range(edge.parameters.keys)], flow)

    goals = {
        "G1: a flow that nobody has": (HMI, PLC, UDP(dport=22)),
        "G2: a host that nobody talks to": (HMI, HISTORIAN, UDP(dport=502)),
        "G3: as the sensor": (SENSOR, PLC, UDP(dport=2222)),
    }
    for goal, (source, destination, transport) in goals.items():
        frames = [scene.forge(edge, source, destination, transport, best_keys)]
        # The keys are real: they pass the fallen class, and no other.
        assert scene.fate("attacker", frames) == {"core: bad_tag": 1}, goal
        if destination == PLC:
            assert scene.fate("core", frames) == {"plc: bad_tag": 1}, f"{goal}, with no forwarder between"

    # G3: nor can it change an honest packet on its way and mend the MACs that it knows.
    sensor = scene.domain.secrets_of("sensor")
    honest = scene.forge(sensor, SENSOR, PLC, UDP(dport=2222), sensor.flows.get)
    mended, macs_at = bytearray(honest[:-4] + b"shut"), 50 + edge.parameters.macs_at
    theirs = layer.seal(bytes(mended), edge.parameters, best_keys(layer.flow_of(layer.untag(honest))), macs_only=True)
    for at in (macs_at + 2 * index for index in edge.root_keys):
        mended[at : at + 2] = theirs[at : at + 2]
    # The sealed suite's price: a changed payload travels to the receiver.
    stopped = "plc: bad_seal" if edge.parameters.sealed else "core: bad_tag"
    assert scene.fate("edge", [bytes(mended), honest]) == {stopped: 1, "delivered": 1}


def test_all_the_roots_of_the_macs_get_nothing_delivered(guest, tmp_path):
    policy = POLICY.replace("SUITE", SEALED.suite).replace("[udp/502]", "[udp/502], encrypt: true")
    scene = Scene(guest, tmp_path, policy)
    sensor, hmi = (scene.domain.secrets_of(name) for name in ("sensor", "hmi"))
    parameters, roots = sensor.parameters, scene.domain.root_keys()
    stolen = roots[: parameters.macs]
    assert all(set(scene.domain.secrets_of(name).root_keys.values()) <= set(stolen) for name in ("edge", "core"))

    def keys_from(guesses):
        return lambda flow: flow_keys(parameters.suite, stolen + guesses, flow)

    honest = [scene.forge(sensor, SENSOR, PLC, UDP(dport=2222), sensor.flows.get)]
    honest += [scene.forge(hmi, HMI, PLC, UDP(dport=502), hmi.flows.get, ENCRYPTED)]
    # G1 and G3: packets of its own, even with one of the seal's two roots.
    frames = [
        scene.forge(sensor, source, PLC, UDP(dport=port), keys_from(guesses), flags)
        for source, port in ((SENSOR, 2222), (HMI, 502), (HMI, 22))
        for flags in (0, ENCRYPTED)
        for guesses in (stolen[:2], [roots[-2], bytes(16)], [bytes(16), roots[-1]])
    ]
    # G3: honest ones with another payload or sequence number, under new MACs.
    for frame in honest:
        keys = keys_from([])(layer.claim_of(frame)[1])
        frames += [layer.seal(flipped(frame, at), parameters, keys, macs_only=True) for at in (-1, 42)]
    assert scene.fate("attacker", frames) == {"plc: bad_seal": len(frames)}
    assert (scene.fate("attacker", honest), b"open" in honest[1]) == ({"delivered": 2}, False)
