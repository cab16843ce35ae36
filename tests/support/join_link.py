"""The real joiner and greeter, in C, on a link and a clock that the test owns."""

import ctypes
import random
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_char_p, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from nacl.bindings import crypto_scalarmult_base

from lab import ROOT

PENDING, ENROLLED, REFUSED, NEEDLESS = range(4)
EVERYONE, GREETER_MAC, CLOSED_PORT = b"\xff" * 6, b"\2\0\0\0\0\1", 9
MESSAGE_AT = 18


def core():
    library = ctypes.CDLL(f"{ROOT}/build/tests/core.so")
    library.hopper_joiner_tick.restype = library.hopper_greeter_tick.restype = c_uint64
    library.hopper_join_rank.restype, library.core_joiner_problem.restype = c_uint64, c_char_p
    library.hopper_noise_read.restype = library.hopper_noise_read_second.restype = c_bool
    return library


def room_for(library, what):
    return ctypes.create_string_buffer(c_size_t.in_dll(library, f"core_{what}_size").value)


class Place(ctypes.Structure):
    _fields_ = [("port", c_uint32), ("mac", ctypes.c_ubyte * 6)]


SEND = CFUNCTYPE(None, c_void_p, POINTER(Place), c_void_p, c_size_t)


class GreeterOps(ctypes.Structure):
    _fields_ = [
        ("name", CFUNCTYPE(c_bool, c_void_p, c_uint32, POINTER(c_char))),
        ("send", SEND),
        ("pass_on", CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
    ]


class Applicant(ctypes.Structure):
    _fields_ = [
        ("keys", ctypes.c_ubyte * 96),
        *((name, c_char_p) for name in ("signature", "certificates")),
        *((name, c_uint16) for name in ("signature_len", "certificates_len")),
    ]


def sign(key, text):
    """ECDSA in the bare form that firmware has."""
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key.sign(text)
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(text, padding.PKCS1v15(), hashes.SHA256())
    numbers = decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
    return b"".join(number.to_bytes((key.key_size + 7) // 8) for number in numbers)


class Joiner:
    def __init__(self, link, controller, chain=(), secret=None, port=1, room=100_000, signer=None):
        self.link, self.core, self.port, self.mac = link, link.core, port, b"\2" + random.randbytes(5)
        self.secret = secret or random.randbytes(32)
        keys = self.secret + (point := crypto_scalarmult_base(self.secret)) + controller
        signature = sign((signer or chain[0]).key, b"HOPPER join 1" + controller + point) if chain else b""
        certificates = b"".join(one.der for one in chain)
        self._applicant = Applicant(tuple(keys), signature, certificates, len(signature), len(certificates))
        self._own, self._buffer = room_for(self.core, "joiner"), ctypes.create_string_buffer(room)
        self._send, self.outcome = SEND(self._sends), PENDING
        self.core.hopper_joiner_start(
            self._own, self._send, None, ctypes.byref(self._applicant), self._buffer, c_size_t(room)
        )
        self.core.hopper_join_fingerprint(point, text := ctypes.create_string_buffer(33))
        self.fingerprint = text.value.decode()
        link.joiners.append(self)

    def _sends(self, _, to, frame, size):
        self.link.up.append((self.port, self.mac, ctypes.string_at(frame, size)))

    def has(self, identifier, generation, control_epoch, address):
        record = b"\0\x0c\0\x11\1" + address.ljust(16, b"\0")
        self.core.core_joiner_has(self._own, identifier, generation, control_epoch, record, c_size_t(len(record)))

    def tick(self):
        """A slow processor: it gets through one slice of work in each of the link's rounds."""
        self.core.hopper_joiner_tick(self._own, c_uint64(self.link.now))

    def receive(self, frame):
        place, frame, size = Place(self.port, tuple(GREETER_MAC)), ctypes.create_string_buffer(frame), len(frame)
        self.outcome = self.outcome or self.core.hopper_joiner_receive(
            self._own, ctypes.byref(place), frame, c_size_t(size), c_uint64(self.link.now)
        )

    @property
    def problem(self):
        return (self.core.core_joiner_problem(self._own) or b"").decode()

    @property
    def enrolment(self):
        return self._buffer.raw[: self.core.core_joiner_len(self._own)] if self.outcome == ENROLLED else None


class Link:
    """`controller` answers the time and a message or None with its messages. `meddle` gives the frames that arrive."""

    ROUND = 25

    def __init__(self, controller):
        self.core, self.controller, self.meddle, self.now = core(), controller, lambda frame: [frame], 1000
        self.joiners, self.up, self.down, self.seen, self.passed_on = [], [], [], [], []
        self._greeter = room_for(self.core, "greeter")
        self._ops = GreeterOps(*(kind(getattr(self, f"_{name}")) for name, kind in GreeterOps._fields_))
        self.core.core_greeter_start(self._greeter, ctypes.byref(self._ops))

    def _name(self, _, port, name):
        ctypes.memmove(name, (b"eth%d" % port).ljust(16, b"\0"), 16)
        return port != CLOSED_PORT

    def _send(self, _, to, frame, size):
        self.down.append((to.contents.port, bytes(to.contents.mac), ctypes.string_at(frame, size)))

    def _pass_on(self, _, datagram, size):
        self.passed_on.append(ctypes.string_at(datagram + MESSAGE_AT, size))

    def round(self):
        self.now += self.ROUND
        for joiner in self.joiners:
            joiner.tick()
        up, self.up, before = self.up, [], len(self.passed_on)
        for port, mac, sent in up:
            for frame in self.meddle(sent):
                place, size = ctypes.byref(Place(port, tuple(mac))), c_size_t(len(frame))
                self.core.hopper_greeter_receive(self._greeter, place, frame, size, c_uint64(self.now))
        self.core.hopper_greeter_tick(self._greeter, c_uint64(self.now))
        for message in self.controller(self.now / 1000, self.passed_on[-1] if self.passed_on[before:] else None):
            self.core.core_greeter_hears(self._greeter)
            self.core.hopper_greeter_answer(self._greeter, message, c_size_t(len(message)))
        down, self.down = self.down, []
        for port, mac, sent in down:
            for frame in self.meddle(sent):
                for joiner in (one for one in self.joiners if one.port == port and mac in (EVERYONE, one.mac)):
                    joiner.receive(frame)
        self.seen += [frame for _, _, frame in up + down]

    def run(self, until=lambda: False, seconds=60):
        for _ in range(1000 * seconds // self.ROUND):
            self.round()
            if until():
                return True
        return False

    def outcome_of(self, joiner):
        """Of its first attempt. It then leaves."""
        assert self.run(lambda: joiner.outcome or joiner.problem)
        self.joiners.remove(joiner)
        return joiner.outcome
