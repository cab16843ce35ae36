"""The board under zephyr-app/core, which runs on a Cortex-M3 in QEMU with the harness in cortex_m/."""

import atexit
import collections
import enum
import hashlib
import random
import re
import socket
import struct
import subprocess
import zlib
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hopper import layer
from hopper.protocol import NO_FREE_BITS, Flow, cut, family
from lab import ROOT
from support import B4, B6, B_MAC, DEFAULT, EPOCH, VERDICTS, encode, epoch, packed

Kind = enum.IntEnum(
    "Kind", re.findall(r"^\t(\w+),$", Path(ROOT, "tests/cortex_m/harness.h").read_text(), re.M), start=0
)
_RECORD_NAMES = re.findall(r"^\tHOPPER_RECORD_(\w+)(?: = 1)?,$", Path(ROOT, "common/bundle.h").read_text(), re.M)
RECORDS = {name: number for number, name in enumerate(_RECORD_NAMES[: _RECORD_NAMES.index("COUNT")], 1)}
MESSAGE = struct.Struct("<III4xQ")
COUNTERS = [*VERDICTS, *(f"spared {verdict}" for verdict in VERDICTS)]
FLOW = struct.Struct(">BBBxHBB16s16s")
# The length of the draw that says how much of a lease to skip.
SKIP = 8
LEASE_SIZE = 2**44
BRIDGE_MAC = "02:00:00:00:00:0f"
BUNDLE, IDENTITY, LEASE = "hopper/bundle", "hopper/identity", "hopper/lease"


class PowerCut(Exception):
    pass


class Emulator:
    """One QEMU for each image serves every test, since a restart clears its memory."""

    running = {}

    def __init__(self, image):
        self.image = image
        self.socket, theirs = socket.socketpair()
        command = "qemu-system-arm -M mps2-an385 -display none -serial none -monitor none -semihosting -kernel"
        with theirs:
            self.process = subprocess.Popen(
                [*command.split(), f"{ROOT}/build/tests/{image}.elf"], stdin=theirs, stdout=theirs
            )
        atexit.register(self.stop)
        self.socket.settimeout(30)
        self.stream = self.socket.makefile("rb")
        assert self.read()[0] == Kind.DONE
        self.running[image] = self

    def read(self):
        head = self.stream.read(MESSAGE.size)
        assert head, "QEMU has ended"
        kind, argument, length, _ = MESSAGE.unpack(head)
        assert kind != Kind.FAULT, f"a fault at {argument:#x} in {self.image}.elf"
        return kind, argument, self.stream.read(length)

    def write(self, kind, argument=0, data=b"", uptime=0):
        self.socket.sendall(MESSAGE.pack(kind, argument, len(data), uptime) + data)

    def stop(self):
        self.running.pop(self.image, None)
        self.process.kill()
        self.process.wait()


class Outcome(NamedTuple):
    """`counted` names the counters that rose, such as "bad_tag" or "sent, sent". `wire` has (port, frame)."""

    result: bytes
    counted: str
    wire: list[tuple[int, bytes]]
    looped: list[bytes]


class Header(NamedTuple):
    flags: int
    epoch: int
    port: int
    instance: int
    sequence: int


class Board:
    """A device with empty settings. Only the newest one of an image is usable.

    `write_fates` says what becomes of the next settings writes: "done", "failed", or "cut" for one that is the last
    before a power cut. `crypto_fates` has False for each coming AES or SHA-256 call that reports a failure. Unless it
    `scatters`, chance has it start at the first number of each lease, so that a test knows its numbers.
    """

    def __init__(self, mac=B_MAC, image="cortex-m", scatters=False):
        self.emulator = Emulator.running.get(image) or Emulator(image)
        self.mac, self.settings, self.chance = packed(mac), {}, random.Random(1)
        self.scatters, self.for_joiner = scatters, []
        self.write_fates, self.crypto_fates, self.writes, self.crypto_calls = [], [], [], 0
        self.restart()

    def restart(self):
        """Returns why the stored bundle is refused, or None, like the next four."""
        self.uptime, self.counts = 0, (0,) * len(COUNTERS)
        self.call(Kind.RESTART)
        return self.restore()

    def restore(self):
        return self.call(Kind.RESTORE, 0, self.mac).result.decode() or None

    def take_file(self, data, force=False):
        return self.call(Kind.TAKE_FILE, force, data).result.decode() or None

    def take_update(self, data, trial=0):
        return self.call(Kind.TAKE_UPDATE, trial, data).result.decode() or None

    def forget(self):
        return self.call(Kind.FORGET).result.decode() or None

    def load(self, parameters=DEFAULT, number=EPOCH, *, addresses=(B4, B6), settings=None, **share):
        """A bundle with one epoch."""
        assert self.take_file(encode(epoch(parameters, number, addresses=addresses, **share), **settings or {})) is None
        return self

    def start_at(self, instance, sequence):
        """Restarts with nothing but this lease."""
        self.settings = {LEASE: record(b"HOPL", struct.pack(">HQ", instance, sequence))}
        self.restart()
        return self

    def receive(self, frame, port=0):
        """The result is what the device's own stack gets."""
        return self.call(Kind.RECEIVE, port, bytes(frame))

    def verdicts(self, frames):
        """Of frames for this device, which its stack must get unless they are dropped."""
        outcomes = [self.receive(frame) for frame in frames]
        for outcome in outcomes:
            assert (bool(outcome.result), outcome.wire) == (goes_on(outcome.counted), []), outcome
        return [outcome.counted for outcome in outcomes]

    def transit_verdicts(self, frames):
        """Of frames for another station, which must leave unchanged by the other port unless they are dropped."""
        verdicts = []
        for frame in frames:
            outcome = self.receive(frame)
            verdicts.append(outcome.counted)
            assert outcome.wire == [(1, frame)] * goes_on(outcome.counted), outcome
            assert not outcome.result
        return verdicts

    def judge(self, frames):
        return collections.Counter(self.verdicts(frames))

    def send(self, frame):
        return self.call(Kind.SEND, 0, bytes(frame))

    def sent(self, frame):
        """What leaves by the first port."""
        return [frame for port, frame in self.send(frame).wire if port == 0]

    def alarms(self):
        """{(flow or None, verdict, port's name): packets}"""
        drops = struct.iter_unpack("<40sIB16s3x", self.call(Kind.TAKE_ALARMS).result)
        return {
            (read_flow(flow), COUNTERS[verdict % 128 + verdict // 128 * len(VERDICTS)], port.strip(b"\0").decode()): n
            for flow, n, verdict, port in drops
        }

    def store_windows(self, in_any_case):
        """Whether every head is stored by then."""
        return self.call(Kind.STORE_WINDOWS, in_any_case).result == b"\1"

    def abilities(self):
        """The numbers of the records, and of the suites, that it says it can read."""
        masks = struct.unpack("<QQ", self.call(Kind.TELL_ABILITIES).result)
        return [{bit for bit in range(64) if mask >> bit & 1} for mask in masks]

    def room(self, storage=0):
        """The fields of the room that it reports, on a board that can store settings of this length."""
        return struct.unpack_from("<IIIHHB", self.call(Kind.TELL_ROOM, storage).result)

    def call(self, kind, argument=0, data=b""):
        try:
            self.emulator.write(kind, argument, data, self.uptime)
            return self._serve()
        except PowerCut:
            self.restart()
            raise
        except BaseException:
            self.emulator.stop()
            raise

    def _serve(self):
        result, wire, looped = b"", [], []
        while True:
            kind, argument, data = self.emulator.read()
            if kind == Kind.DONE:
                self.plain_mtu = argument
                self.trial_end, *counts = struct.unpack(f"<{1 + len(COUNTERS)}Q", data)
                rises = zip(COUNTERS, counts, self.counts, strict=True)
                self.counts = counts
                counted = [name for name, now, before in rises for _ in range(now - before)]
                return Outcome(result, ", ".join(counted), wire, looped)
            if kind == Kind.RESULT:
                result = data
            elif kind == Kind.TRANSMIT:
                wire.append((argument, data))
            elif kind == Kind.JOIN_ARRIVES:
                self.for_joiner.append((argument, data))
            elif kind == Kind.LOOP_BACK:
                looped.append(data)
            else:
                self.emulator.write(Kind.ANSWER, *self._answer(kind, argument, data))

    def _answer(self, kind, argument, data):
        if kind == Kind.RANDOM:
            return True, bytes(argument) if argument == SKIP and not self.scatters else self.chance.randbytes(argument)
        if kind == Kind.READ_SETTING:
            value = self.settings.get(data.decode(), b"")
            return len(value), value
        if kind == Kind.WRITE_SETTING:
            return self._write(data[:argument].decode(), data[argument:]), b""
        # A call that fails still gives the right bytes, so only heeding the failure stops the packet.
        self.crypto_calls += 1
        works = self.crypto_fates.pop(0) if self.crypto_fates else True
        if kind == Kind.SHA256:
            return works, hashlib.sha256(data).digest()
        return works, Cipher(algorithms.AES(data[:16]), modes.CBC(bytes(16))).encryptor().update(data[16:])[-16:]

    def _write(self, name, value):
        fate = self.write_fates.pop(0) if self.write_fates else "done"
        self.writes.append(name)
        if fate != "failed":
            self.settings = {key: kept for key, kept in (self.settings | {name: value}).items() if kept}
        if fate == "cut":
            raise PowerCut
        return fate == "done"


def bridge(parameters=DEFAULT, **more):
    """A forwarder between A and B that checks every MAC."""
    return Board(BRIDGE_MAC).load(parameters, **{"addresses": (), "held": range(parameters.macs)} | more)


def goes_on(counted):
    return counted in ("passed", "legacy") or counted.startswith("spared")


def record(magic, contents):
    body = magic + b"\0\1\0\0" + contents
    return body + zlib.crc32(body).to_bytes(4)


def stored_flow(flow, free_bits=NO_FREE_BITS):
    ends = (cut(address, bits) for address, bits in zip((flow.receiver, flow.sender), free_bits, strict=True))
    return FLOW.pack(family(flow.sender), flow.flags, flow.protocol, flow.port, *free_bits, *ends)


def read_flow(data):
    kind, flags, protocol, port, _, _, receiver, sender = FLOW.unpack(data)
    size = (0, 4, 16, 6)[kind]
    return Flow(receiver[:size], sender[:size], protocol, port, flags) if kind else None


def header_at(frame):
    at = 12
    while frame[at : at + 2] in (b"\x81\x00", b"\x88\xa8"):
        at += 4
    return at + 2 + {0x0800: 20, 0x86DD: 40, 0x88B5: 0}[int.from_bytes(frame[at : at + 2])]


def header_of(frame):
    first, *fields = struct.unpack_from(">BB2xHHQ", frame, header_at(frame))
    return Header(first & 0xF, *fields)


def free_bits_of(frame):
    return tuple(frame[header_at(frame) + 32 :][:2])


def flow_in(original, frame):
    header = header_of(frame)
    if header_at(frame) == 14:
        return Flow(frame[:6], frame[6:12], 0, header.port, header.flags)
    return layer.flow_of(original, header.flags)
