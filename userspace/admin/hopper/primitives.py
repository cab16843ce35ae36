"""The ciphers and hashes of which the suites are made. All but Speck come from libraries."""

import ctypes
import functools
import hashlib
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_WORD = 0xFFFFFFFF
_SPECK_ROUNDS = 27
ZERO_IV, _ECB = modes.CBC(bytes(16)), modes.ECB()


def aes_cbc(keys: Sequence[bytes], data: bytes) -> list[bytes]:
    data += bytes(-len(data) % 16)
    return [Cipher(algorithms.AES128(key), ZERO_IV).encryptor().update(data)[-16:] for key in keys]


def aes_cbc_of_each(keys: Sequence[bytes], messages: Sequence[bytes]) -> list[bytes]:
    """For each of some messages of one length, what `aes_cbc` gives, joined."""
    blocks = [
        b"".join([one[at : at + 16].ljust(16, b"\0") for one in messages]) for at in range(0, len(messages[0]), 16)
    ]
    results = []
    for key in keys:
        encrypt = Cipher(algorithms.AES128(key), _ECB).encryptor().update
        chain = encrypt(blocks[0])
        for block in blocks[1:]:
            chain = encrypt((int.from_bytes(chain) ^ int.from_bytes(block)).to_bytes(len(block)))
        results.append(chain)
    return [b"".join([one[at : at + 16] for one in results]) for at in range(0, len(blocks[0]), 16)]


def speck_cbc(keys: Sequence[bytes], data: bytes) -> list[bytes]:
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


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def chacha20(key: bytes, nonce: bytes, counter: int, data: bytes) -> bytes:
    """The data under RFC 8439's key stream, from block `counter` on."""
    return Cipher(algorithms.ChaCha20(key, counter.to_bytes(4, "little") + nonce), None).encryptor().update(data)


@functools.cache
def _find_blake3() -> Callable[[bytes, bytes | None], bytes]:
    """Debian has no blake3 module, so `make install` puts the nodes' own C beside this file."""
    path = Path(__file__).with_name("libblake3.so")
    if not path.exists():
        import blake3 as module

        return lambda data, key: (module.blake3(data, key=key) if key else module.blake3(data)).digest()
    function = ctypes.CDLL(str(path)).hopper_blake3

    def digest(data: bytes, key: bytes | None) -> bytes:
        out = ctypes.create_string_buffer(32)
        if function(bytes(data), ctypes.c_size_t(len(data)), out, key):
            raise ValueError(f"{len(data)} bytes are more than a packet can hold")
        return out.raw

    return digest


def blake3(data: bytes, key: bytes | None = None) -> bytes:
    return _find_blake3()(data, key)
