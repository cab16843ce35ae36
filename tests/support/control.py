"""Bundles with control epochs, and a controller that the test plays. The controller is A, and the node is B."""

import random
import time

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import bundle, layer
from hopper.control import kiss, messages
from hopper.protocol import ANY_PORT, REPLY, Parameters
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    DEFAULT,
    ETHER,
    V4,
    V6,
    epoch,
    flow,
    keys_of,
    packed,
    tagged,
    udp,
)

PORT = 4753
IDENTIFIER, KEY = b"identity", bytes(range(100, 132))
CONTROL = 129


def control_epoch(number=1, *, send=True, held=(0, 1), source=B4, parameters=DEFAULT):
    upward = flow(source, A6 if source == B6 else A4, 17, PORT)
    return epoch(parameters, number, send=send, held=held, addresses=[source], flows=[upward])


def controlled(*epochs, node="node", serial=1, legacy=None, domain_id=bytes(16), **settings):
    defaults = {
        "controllers": {packed(A4): PORT, packed(A6): PORT},
        "source": packed(B4),
        "control": [control_epoch()],
    }
    return bundle.encode(
        bundle.Bundle("plant", domain_id, node, serial, 1500, legacy or {}, list(epochs), **defaults | settings)
    )


def enrolment(number=1, identifier=IDENTIFIER, **settings):
    return bundle.Enrolment(number, identifier, KEY, controlled(serial=0, kept={0: False}, **settings)).encode()


def control_cases():
    """(frame, verdict) for packets to B, where A is the controller."""
    reply = udp(sport=PORT, dport=PORT)
    large = udp(payload=bytes(900), sport=PORT, dport=PORT)
    keys = keys_of(DEFAULT, layer.flow_of(large, REPLY))
    first_piece = layer.tag_fragments(large, DEFAULT, keys, mtu=600, identification=1, epoch=CONTROL, flags=REPLY)[0]
    return [
        (tagged(reply, flags=REPLY, epoch=CONTROL), "passed"),
        (tagged(udp(V6, sport=PORT, dport=PORT), flags=REPLY, epoch=CONTROL), "passed"),
        (tagged(reply, flags=REPLY, epoch=CONTROL + 1), "unknown_epoch"),
        (tagged(reply, flags=REPLY, epoch=CONTROL - 128), "unknown_epoch"),
        (tagged(reply, Parameters(macs=4), flags=REPLY, epoch=CONTROL), "malformed"),
        (tagged(reply, epoch=CONTROL), "wrong_port"),
        (tagged(reply, flags=REPLY | ANY_PORT, epoch=CONTROL), "wrong_port"),
        (tagged(udp(sport=PORT + 1, dport=PORT), flags=REPLY, epoch=CONTROL), "wrong_port"),
        (tagged(udp(ETHER / IP(src="192.0.2.9", dst=B4), sport=PORT), flags=REPLY, epoch=CONTROL), "wrong_port"),
        (tagged(bytes(V4 / TCP(sport=PORT, dport=PORT)), flags=REPLY, epoch=CONTROL), "wrong_port"),
        (tagged(udp(ETHER / IPv6(src="2001:db8::9", dst=B6), sport=PORT), flags=REPLY, epoch=CONTROL), "wrong_port"),
        (first_piece, "wrong_port"),
    ]


def pieces_of(transfer, data, numbers, trial=0):
    return [messages.piece(transfer, data, number, trial) for number in numbers]


class Controller:
    """The controller's side of one node's channel, on a tap."""

    def __init__(self, tap, ipv6=False, parameters=DEFAULT):
        self.tap, self.network, self.parameters = tap, V6 if ipv6 else V4, parameters
        self.transfers, self.waiting = 0, []

    def receive(self):
        """The next datagram, with its tag, DF bit and checksum checked. `epoch` is then the one that it came in."""
        while not self.waiting:
            frames = self.tap.receive_all(1, 20)
            assert frames, "the node says nothing"
            self.waiting = [frame for frame in frames if frame[23 if frame[12] == 8 else 20] == 253]
        frame = self.waiting.pop(0)
        self.epoch = frame[35 if frame[12] == 8 else 55]
        assert layer.seal(frame, self.parameters, keys_of(self.parameters, layer.flow_of(layer.untag(frame)))) == frame
        inner = Ether(layer.untag(frame))
        assert IPv6 in inner or Ether(frame)[IP].flags.DF
        checksum, datagram = inner[UDP].chksum, bytes(inner[UDP].payload)
        del inner[UDP].chksum
        assert (Ether(bytes(inner))[UDP].chksum, inner.src, inner.dst) == (checksum, B_MAC, A_MAC)
        return datagram

    def frame(self, datagram):
        return tagged(udp(self.network, datagram, PORT, PORT), self.parameters, flags=REPLY, epoch=self.epoch)

    def send(self, *said):
        self.tap.send_all([self.frame(self.association.seal(message)) for message in said])

    def welcome(self):
        while not isinstance(hello := kiss.parse(datagram := self.receive()), kiss.Greeting):
            pass
        key, nonce = kiss.next_key(KEY, hello.generation), random.randbytes(16)
        assert hello.proves(datagram, key)
        self.association, self.transfers = kiss.Association(hello.identifier, key, hello.nonce, nonce), 0
        self.tap.send_all([self.frame(hello._replace(kind=kiss.WELCOME, nonce=nonce).encode(key, hello.nonce))])
        return hello

    def report(self, wanted=lambda report: True, offered=b"", trial=0):
        """Acknowledges reports and answers fetches until a report is the wanted one."""
        deadline = time.monotonic() + 60
        while True:
            assert time.monotonic() < deadline, "the wanted report does not come"
            message = messages.parse(self.association.open(self.receive()) or b"")
            if isinstance(message, messages.Fetch):
                self.send(*pieces_of(message.transfer, offered, message.pieces, trial))
            elif message:
                self.send(messages.acknowledgement(message.number, 600))
                if wanted(message):
                    return message

    def offer(self, data, trial=0):
        self.transfers += 1
        self.send(*pieces_of(self.transfers, data, range(min(8, -(-len(data) // 1024))), trial))
        return self.report(lambda report: report.finished == self.transfers, data, trial)
