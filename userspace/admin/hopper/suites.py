"""The table of cipher suites: what each allows, how it derives keys, and how it makes MACs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nacl.bindings import crypto_shorthash_siphash24, crypto_shorthash_siphashx24

from hopper import primitives


@dataclass(frozen=True)
class Suite(ABC):
    """What a suite's name stands for. `number` is the one in bundles, and `mac_room` the most bytes of all MACs."""

    number: int
    max_macs: int
    max_mac_bytes: int
    mac_room: int

    # Whether the tag starts with a seal, which has two key trees of its own.
    sealed: ClassVar[bool]

    @abstractmethod
    def prf_each(self, keys: Sequence[bytes], data: bytes) -> list[bytes]:
        """Derive a 16-byte key from each."""

    @abstractmethod
    def macs(self, keys: Sequence[bytes], size: int, message: bytes) -> bytes:
        """The message's MAC under each key, cut to `size` bytes and joined."""


@dataclass(frozen=True)
class HashedSuite(Suite):
    """The paper's: CBC-MAC over a hash. `cbc_each` pads with zeros, and gives the last block under each key."""

    cbc_each: Callable[[Sequence[bytes], bytes], list[bytes]]
    hash: Callable[[bytes], bytes]

    sealed = False

    def cbc(self, key: bytes, data: bytes) -> bytes:
        return self.cbc_each([key], data)[0]

    def prf_each(self, keys: Sequence[bytes], data: bytes) -> list[bytes]:
        blocks = self.cbc_each(keys, data)
        if self.max_mac_bytes == 16:
            return blocks
        # A key takes two passes of an 8-byte cipher.
        more = self.cbc_each(keys, bytes([data[0] | 0x80]) + data[1:])
        return [first + second for first, second in zip(blocks, more, strict=True)]

    def macs(self, keys: Sequence[bytes], size: int, message: bytes) -> bytes:
        return b"".join([mac[:size] for mac in self.cbc_each(keys, self.hash(message))])


@dataclass(frozen=True)
class SealedSuite(Suite):
    """SipHash for keys and MACs. hopper.packets.tags makes the seal."""

    sealed = True

    def prf_each(self, keys: Sequence[bytes], data: bytes) -> list[bytes]:
        return [crypto_shorthash_siphashx24(data, key) for key in keys]

    def macs(self, keys: Sequence[bytes], size: int, message: bytes) -> bytes:
        return b"".join([crypto_shorthash_siphash24(message, key)[:size] for key in keys])


AES = HashedSuite(1, 32, 16, 128, primitives.aes_cbc, primitives.sha256)
SEALED_SUITE = "siphash-chacha20"

SUITES: dict[str, Suite] = {
    "aes-sha256": AES,
    "speck-blake3": HashedSuite(2, 32, 8, 128, primitives.speck_cbc, primitives.blake3),
    SEALED_SUITE: SealedSuite(3, 30, 8, 108),
}
