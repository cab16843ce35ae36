"""Makes and checks the tag of one packet in any suite: its MACs and, where the suite has one, its seal."""

import hmac
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cryptography.hazmat.primitives.poly1305 import Poly1305

from hopper.packets.parsing import FRAGMENT_HEADER
from hopper.primitives import blake3, chacha20
from hopper.protocol import ENCRYPTED, FRAGMENT, NO_FREE_BITS, SEAL_SIZE, FreeBits, Parameters
from hopper.suites import SUITES


class Envelope(NamedTuple):
    """All that a tag covers but the payload. Keys are a flow's, and a payload is as on the wire unless `plain`."""

    parameters: Parameters
    header: bytes
    receiver: bytes
    sender: bytes
    free_bits: FreeBits = NO_FREE_BITS
    to_group: bool = False

    def wrap(self, keys: Sequence[bytes], plain: bytes) -> bytes:
        """The header, the tag and the payload."""
        payload = self.crypt(keys, plain)
        tag = self.tag(keys, payload)
        return self.header + tag.ljust(self.parameters.tag_length, b"\0") + payload

    def tag(self, keys: Sequence[bytes], payload: bytes) -> bytes:
        """Without its padding."""
        seal = self.seal(keys, payload)
        start = seal + bytes(self.free_bits) if seal else b""
        return start + self.macs(keys[: self.parameters.macs], seal, payload)

    def macs(self, keys: Sequence[bytes], seal: bytes, payload: bytes) -> bytes:
        parameters, covered = self.parameters, payload
        if parameters.sealed:
            covered = seal + len(payload).to_bytes(4) + (self.sender + self.receiver) * any(self.free_bits)
        return SUITES[parameters.suite].macs(keys, parameters.mac_bytes, self.header + covered)

    def macs_hold(self, keys: Mapping[int, bytes], tag: bytes, payload: bytes) -> bool:
        """Whether the MACs with these indices are right."""
        size, macs = self.parameters.mac_bytes, tag[self.parameters.macs_at :]
        found = b"".join(macs[index * size : (index + 1) * size] for index in keys)
        return hmac.compare_digest(found, self.macs(list(keys.values()), tag[:SEAL_SIZE], payload))

    def seal(self, keys: Sequence[bytes], payload: bytes) -> bytes:
        """Empty in a suite that has none. The seal's keys are the last two."""
        if not self.parameters.sealed:
            return b""
        at = self._secret_at(payload)
        associated, secret = _padded(self.header + self.sender + self.receiver) + payload[:at], payload[at:]
        message = _padded(associated) + _padded(secret) + struct.pack("<2Q", len(associated), len(secret))
        one_time_key = self._stream(keys, 0, bytes(32))
        # Each member of a group knows that key, and under Poly1305 could fit another payload to the seal.
        if self.to_group:
            return blake3(message, one_time_key)[:SEAL_SIZE]
        return Poly1305.generate_tag(one_time_key, message)

    def seal_holds(self, keys: Sequence[bytes], tag: bytes, payload: bytes) -> bool:
        seal = self.seal(keys, payload)
        return hmac.compare_digest(seal, tag[: len(seal)])

    def crypt(self, keys: Sequence[bytes], payload: bytes) -> bytes:
        """Encrypts or decrypts the secret part, if there is one."""
        at = self._secret_at(payload)
        return payload[:at] + self._stream(keys, 1, payload[at:]) if at < len(payload) else payload

    def _secret_at(self, payload: bytes) -> int:
        if not self.header[0] & ENCRYPTED or not self.parameters.sealed:
            return len(payload)
        if len(self.receiver) == 6:
            return 2
        return FRAGMENT_HEADER.size if self.header[2] == FRAGMENT else 0

    def _stream(self, keys: Sequence[bytes], counter: int, data: bytes) -> bytes:
        return chacha20(keys[-2] + keys[-1], self.header[4:], counter, data)


def is_laid_out(parameters: Parameters, tag: bytes) -> bool:
    """Whether a tag has its epoch's length, and zeros for padding."""
    used = parameters.macs_at + parameters.macs * parameters.mac_bytes
    return len(tag) == parameters.tag_length and not any(tag[used:])


def free_bits_in(parameters: Parameters, tag: bytes) -> FreeBits:
    """What a tag claims. One that is cut short claims none."""
    if not parameters.sealed or len(tag) < parameters.macs_at:
        return NO_FREE_BITS
    return tag[SEAL_SIZE], tag[SEAL_SIZE + 1]


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 16)
