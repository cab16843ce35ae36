"""The control channel's cryptography: associations and sealed messages. docs/channel.md gives the bytes."""

import hmac
import secrets
import struct
from hashlib import sha512
from typing import NamedTuple

from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_encrypt as encrypt
from nacl.exceptions import CryptoError

from hopper.bundle.enrolment import KEY_SIZE

VERSION = 1
HELLO, WELCOME, CALL, SEALED, INVITATION = 1, 2, 3, 4, 5
NONCE_SIZE = 16
MAX_SKIP = 128
MAX_GENERATIONS_AHEAD = 4096
NO_NONCE = bytes(NONCE_SIZE)

_GREETING = struct.Struct(">BB8sI16s")
_SEALED = struct.Struct(">BB8s4sI")
_TAG_SIZE = 16
_CIPHER_NONCE = bytes(12)


class Greeting(NamedTuple):
    """A hello, a welcome or a call."""

    kind: int
    identifier: bytes
    generation: int
    nonce: bytes

    def encode(self, key: bytes, extra: bytes = NO_NONCE) -> bytes:
        start = _GREETING.pack(VERSION, *self)
        return start + sha512(b"p" + key + start + extra).digest()[:_TAG_SIZE]

    def proves(self, datagram: bytes, key: bytes, extra: bytes = NO_NONCE) -> bool:
        return hmac.compare_digest(datagram, self.encode(key, extra))


class Sealed(NamedTuple):
    """The clear start of a sealed message."""

    identifier: bytes
    association: bytes
    number: int


def parse(datagram: bytes) -> Greeting | Sealed | None:
    if len(datagram) <= _SEALED.size + _TAG_SIZE or datagram[0] != VERSION:
        return None
    if datagram[1] == SEALED:
        return Sealed(*_SEALED.unpack_from(datagram)[2:])
    return Greeting(*_GREETING.unpack_from(datagram)[1:]) if len(datagram) == _GREETING.size + _TAG_SIZE else None


def next_key(key: bytes, generations: int = 1) -> bytes:
    for _ in range(generations):
        key = sha512(b"n" + key).digest()[:KEY_SIZE]
    return key


def invitation(identifier: bytes, generation: int, key: bytes, address: bytes, message: bytes) -> bytes:
    """A message that needs no association, and opens only in this generation and at this address."""
    start = _GREETING.pack(VERSION, INVITATION, identifier, generation, secrets.token_bytes(NONCE_SIZE))
    once = sha512(b"i" + key + start + address.ljust(NONCE_SIZE, b"\0")).digest()[:KEY_SIZE]
    return start + encrypt(message, start, _CIPHER_NONCE, once)


class _Direction:
    """A generator of iDVVs. `index` is that of the one which `seed` gives."""

    __slots__ = ("index", "key", "seed")

    def __init__(self, material: bytes) -> None:
        digest = sha512(material).digest()
        self.seed, self.key, self.index = digest[:KEY_SIZE], digest[KEY_SIZE:], 0

    def at(self, index: int) -> tuple[bytes, bytes]:
        """The iDVV of this index, and the seed after it. Nothing changes."""
        seed = value = self.seed
        for _ in range(self.index, index + 1):
            value = sha512(seed + self.key).digest()[:KEY_SIZE]
            seed = sha512(seed + value).digest()[:KEY_SIZE]
        return value, seed


class Association:
    """One side of an association: the controller's, unless `as_node`."""

    __slots__ = ("_identifier", "_inward", "_outward", "name")

    def __init__(self, identifier: bytes, key: bytes, node_nonce: bytes, nonce: bytes, as_node: bool = False) -> None:
        up, down = (_Direction(label + key + node_nonce + nonce) for label in (b"u", b"d"))
        self._inward, self._outward = (down, up) if as_node else (up, down)
        self._identifier, self.name = identifier, nonce[:4]

    def seal(self, message: bytes) -> bytes:
        out = self._outward
        start = _SEALED.pack(VERSION, SEALED, self._identifier, self.name, out.index)
        value, out.seed = out.at(out.index)
        out.index += 1
        return start + encrypt(message, start, _CIPHER_NONCE, value)

    def expects(self, sealed: Sealed) -> bool:
        """False for a duplicate, which so costs no work."""
        return sealed.association == self.name and 0 <= sealed.number - self._inward.index <= MAX_SKIP

    def open(self, datagram: bytes) -> bytes | None:
        """The message, or None with nothing changed."""
        sealed = parse(datagram)
        if not isinstance(sealed, Sealed) or not self.expects(sealed):
            return None
        value, seed = self._inward.at(sealed.number)
        try:
            message = decrypt(datagram[_SEALED.size :], datagram[: _SEALED.size], _CIPHER_NONCE, value)
        except CryptoError:
            return None
        self._inward.seed, self._inward.index = seed, sealed.number + 1
        return message
