"""The controller's own tagger and checker, against the reference, in each suite."""

from unittest.mock import Mock

import pytest
from scapy.layers.inet import IP

from hopper import frames
from hopper.control import wire
from hopper.keys import control_keys
from hopper.keys.keyplan import Distribution
from hopper.policy import Controller
from hopper.protocol import ENCRYPTED, REPLY, Parameters
from support import A4, ALL_SUITES, B4, ETHER, SEALED, flipped, packed, tagged, udp

PORT, EPOCH = 4253, 129


class Link:
    """A controller at B4, on a socket that is only a mock."""

    def __init__(self, monkeypatch, parameters):
        self.socket = Mock(family=wire.socket.AF_INET)
        monkeypatch.setattr(wire, "_open", lambda _: self.socket)
        (epoch,) = control_keys.create(parameters, Distribution(), {}).epochs
        self.wire = wire.Wire(Controller("admin", [packed(B4)]))
        self.wire.use([epoch])
        self.how = {"parameters": parameters, "epoch": EPOCH, "roots": epoch.root_keys}

    def takes(self, frame):
        self.socket.recvfrom.side_effect = [(frame[14:], (A4, 0)), BlockingIOError]
        return [datagram for _, datagram in self.wire.receive(self.socket)]


@pytest.mark.parametrize("suite", ALL_SUITES)
def test_both_directions(monkeypatch, suite):
    link = Link(monkeypatch, Parameters(suite))
    assert link.takes(tagged(udp(sport=PORT, dport=PORT), **link.how)) == [b"reading"]
    link.wire.send(wire.Sender(packed(A4), EPOCH), b"answer")
    link.wire.flush()
    sent = link.socket.sendto.call_args.args[0]
    header = {"instance": int.from_bytes(sent[6:8]), "sequence": int.from_bytes(sent[8:16])}
    answer = udp(ETHER / IP(src=B4, dst=A4), b"answer", PORT, PORT)
    assert tagged(answer, flags=REPLY, **link.how, **header)[34:] == sent


def test_each_fault_of_a_sealed_datagram_has_its_name(monkeypatch):
    link, plain = Link(monkeypatch, SEALED), udp(sport=PORT, dport=PORT)
    good = tagged(plain, **link.how)
    faulty = [flipped(good, -1), flipped(good, 50), flipped(good, 68), flipped(good, 89)]
    faulty += [tagged(plain, flags=ENCRYPTED, **link.how), tagged(plain, free_bits=(0, 1), **link.how)]
    assert not any(map(link.takes, faulty))
    assert link.wire.dropped == {"bad_seal": 1, "bad_tag": 2, "malformed": 3}
    assert link.wire.bad_tags[frames.flow_of(plain), "bad_seal"] == 1
