"""The two cipher suites: a block cipher in CBC-MAC, and a hash."""

import hashlib
import struct
from collections.abc import Callable
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_WORD = 0xFFFFFFFF
_SPECK_ROUNDS = 27
_ZERO_IV = modes.CBC(bytes(16))


class Suite(NamedTuple):
    """What a suite's name stands for. `cbc` pads its input with zeros and returns the last block."""

    number: int
    block: int
    cbc: Callable[[bytes, bytes], bytes]
    hash: Callable[[bytes], bytes]

    def prf(self, key: bytes, data: bytes) -> bytes:
        """Derive a 16-byte key, which takes two passes of an 8-byte cipher."""
        if self.block == 16:
            return self.cbc(key, data)
        return self.cbc(key, data) + self.cbc(key, bytes([data[0] | 0x80]) + data[1:])


def _aes_cbc(key: bytes, data: bytes) -> bytes:
    return Cipher(algorithms.AES128(key), _ZERO_IV).encryptor().update(data + bytes(-len(data) % 16))[-16:]


def _speck_cbc(key: bytes, data: bytes) -> bytes:
    k, *words = struct.unpack("<4I", key)
    round_keys = [k]
    for i in range(_SPECK_ROUNDS - 1):
        word = (((words[i] >> 8 | words[i] << 24) + k) & _WORD) ^ i
        k = ((k << 3 | k >> 29) & _WORD) ^ word
        words.append(word)
        round_keys.append(k)

    x = y = 0
    for low, high in struct.iter_unpack("<2I", data + bytes(-len(data) % 8)):
        x ^= high
        y ^= low
        for k in round_keys:
            x = (((x >> 8 | x << 24) + y) & _WORD) ^ k
            y = ((y << 3 | y >> 29) & _WORD) ^ x
    return struct.pack("<2I", y, x)


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _blake3(data: bytes) -> bytes:
    # Only tagging needs the hash, so issuing keys works without this optional package.
    from blake3 import blake3

    return blake3(data).digest()


SUITES = {
    "aes-sha256": Suite(1, 16, _aes_cbc, _sha256),
    "speck-blake3": Suite(2, 8, _speck_cbc, _blake3),
}
