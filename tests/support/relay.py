"""A relay, and ends that dial it as docs/relays.md describes.

sites ── relay
"""

import random
import signal
import struct
from hashlib import blake2b
from typing import NamedTuple

from hopper.bundle import Bundle, Relay, encode
from support import packed
from support.hopperd import start

SECRET, PORT = bytes(range(32)), 4789
PLACED, HAS_PEER, OUTDATED = 1, 2, 4
FRAME = struct.Struct(">3s9s16s16s17sHB")
MACSEC, KEYS = b"\x88\xe5", b"\x88\xb6"


class Answer(NamedTuple):
    cookie: bytes
    port: int
    flags: int


def keyed(key, label, data):
    return blake2b(label + b"\0" + data, key=key, digest_size=32).digest()


def wrapped(link, ether_type, contents):
    return struct.pack(">II", 1 << 27, link << 8) + b"\xff" * 6 + b"\2" * 6 + ether_type + contents


class Hub:
    def __init__(self, machine, network, bundle=None):
        self.node, self.sites, self.network = machine.node("relay"), machine.node("sites"), network
        self.node.connect("eth0", self.sites, "eth0")
        options = "/64 nodad" if ":" in network else "/24"
        self.node.ip(f"address add {network}1{options} dev eth0")
        self.sites.ip(*(f"address add {network}{host}{options} dev eth0" for host in (2, 3)))
        # So that each checksum is really made and checked.
        for node in (self.node, self.sites):
            node.run("ethtool -K eth0 tx off rx off")
        self.bundle = bundle or Bundle(
            "plant", bytes(16), "hub", 1, 1500, {}, [], relay=Relay(packed(f"{network}1"), PORT, SECRET)
        )
        self.node.load(encode(self.bundle))
        self.daemon = start(self.node)

    def restart(self, between="true"):
        self.node.finish(self.daemon, signal.SIGKILL)
        self.node.run(between)
        self.daemon = start(self.node)

    def socket(self, host=2):
        opened = self.sites.socket(f"{self.network}{host}")
        opened.connect((f"{self.network}1", PORT))
        return opened

    def places(self):
        return {(end["link"], end["end"]): end["port"] for end in self.node.show()["relay"]["ends"]}

    def drops(self):
        return {reason: count for reason, count in self.node.show()["relay"]["dropped"].items() if count}


class End:
    def __init__(self, hub, link, end, generation=1, host=2):
        self.link, self.socket = link, hub.socket(host)
        self.ticket = struct.pack(">BII", end, link, generation)
        self.key = keyed(hub.bundle.relay.secret, b"HOPPER relay key", self.ticket)

    def dial(self, cookie=b""):
        fields = FRAME.pack(b"\x80\1\1", self.ticket, random.randbytes(16), cookie, b"", 0, 0)
        return wrapped(self.link, KEYS, fields + keyed(self.key, b"HOPPER relay frame", fields))

    def ask(self, dial, through=None):
        (through or self.socket).send(dial)
        answer = (through or self.socket).recv(999)
        start, ticket, nonce, cookie, _, port, flags = FRAME.unpack(answer[22:-32])
        assert (len(answer), start, ticket + nonce) == (len(dial), b"\x80\1\2", dial[25:50])
        assert answer[-32:] == keyed(self.key, b"HOPPER relay frame", answer[22:-32])
        return Answer(cookie, port, flags)

    def arrive(self):
        """Returns the dial that placed it."""
        dial = self.dial(self.ask(self.dial()).cookie)
        self.port = self.socket.getsockname()[1]
        answer = self.ask(dial)
        assert answer.flags & PLACED and answer.port == self.port
        return dial

    def reaches(self, other):
        self.socket.send(frame := wrapped(self.link, MACSEC, random.randbytes(1399)))
        return other.socket.recv(9999) == frame
