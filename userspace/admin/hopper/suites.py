"""The two cipher suites: a block cipher in CBC-MAC, and a hash."""

import ctypes
import functools
import hashlib
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_WORD = 0xFFFFFFFF
_SPECK_ROUNDS = 27
_ZERO_IV = modes.CBC(bytes(16))


class Suite(NamedTuple):
    """What a suite's name stands for. `cbc_each` pads its input with zeros, and gives the last block under each key."""

    number: int
    block: int
    cbc_each: Callable[[Sequence[bytes], bytes], list[bytes]]
    hash: Callable[[bytes], bytes]

    def cbc(self, key: bytes, data: bytes) -> bytes:
        return self.cbc_each([key], data)[0]

    def prf_each(self, keys: Sequence[bytes], data: bytes) -> list[bytes]:
        """Derive a 16-byte key from each, which takes two passes of an 8-byte cipher."""
        if self.block == 16:
            return self.cbc_each(keys, data)
        halves = self.cbc_each(keys, data), self.cbc_each(keys, bytes([data[0] | 0x80]) + data[1:])
        return [first + second for first, second in zip(*halves, strict=True)]

    def macs(self, keys: Sequence[bytes], size: int, message: bytes) -> bytes:
        return b"".join([mac[:size] for mac in self.cbc_each(keys, self.hash(message))])


def _aes_cbc(keys: Sequence[bytes], data: bytes) -> list[bytes]:
    data += bytes(-len(data) % 16)
    return [Cipher(algorithms.AES128(key), _ZERO_IV).encryptor().update(data)[-16:] for key in keys]


def _speck_cbc(keys: Sequence[bytes], data: bytes) -> list[bytes]:
    """Each key has a 64-bit lane of one long integer, so that all cost little more than one."""
    ones = int.from_bytes((1).to_bytes(8, "little") * len(keys), "little")
    mask = ones * _WORD
    k, *words = (
        int.from_bytes(b"".join(key[at : at + 4] + bytes(4) for key in keys), "little") for at in (0, 4, 8, 12)
    )

    def step(x: int, y: int, key: int) -> tuple[int, int]:
        x = (((x >> 8 | x << 24) & mask) + y & mask) ^ key
        return x, ((y << 3 | y >> 29) & mask) ^ x

    round_keys = [k]
    for i in range(_SPECK_ROUNDS - 1):
        word, k = step(words[i], k, i * ones)
        words.append(word)
        round_keys.append(k)

    x = y = 0
    for low, high in struct.iter_unpack("<2I", data + bytes(-len(data) % 8)):
        x, y = x ^ high * ones, y ^ low * ones
        for k in round_keys:
            x, y = step(x, y, k)
    blocks = (x << 32 | y).to_bytes(8 * len(keys), "little")
    return [blocks[at : at + 8] for at in range(0, len(blocks), 8)]


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@functools.cache
def _find_blake3() -> Callable[[bytes], bytes]:
    """Debian has no blake3 module, so `make install` puts the nodes' own C beside this file."""
    path = Path(__file__).with_name("libblake3.so")
    if not path.exists():
        from blake3 import blake3

        return lambda data: blake3(data).digest()
    function = ctypes.CDLL(str(path)).hopper_blake3

    def digest(data: bytes) -> bytes:
        out = ctypes.create_string_buffer(32)
        if function(bytes(data), ctypes.c_size_t(len(data)), out):
            raise ValueError(f"{len(data)} bytes are more than a packet can hold")
        return out.raw

    return digest


def _blake3(data: bytes) -> bytes:
    return _find_blake3()(data)


SUITES = {
    "aes-sha256": Suite(1, 16, _aes_cbc, _sha256),
    "speck-blake3": Suite(2, 8, _speck_cbc, _blake3),
}
