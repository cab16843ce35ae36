"""Tags under one flow's keys. Setting up an AES key costs twenty times what using it does, so this keeps them."""

from collections.abc import Callable
from functools import cache
from operator import call
from struct import Struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from hopper.packets.tags import Envelope
from hopper.primitives import ZERO_IV
from hopper.protocol import Flow, Parameters
from hopper.suites import AES, SUITES

_BLOCK = 16


def tagger(parameters: Parameters, flow: Flow, keys: tuple[bytes, ...]) -> Callable[[bytes, bytes], bytes]:
    """A function from a header and a payload to their tag, without its padding."""
    if SUITES[parameters.suite] is AES:
        return _aes_tagger(keys, parameters.mac_bytes)
    return lambda header, payload: Envelope(parameters, header, flow.receiver, flow.sender).tag(keys, payload)


def _aes_tagger(keys: tuple[bytes, ...], size: int) -> Callable[[bytes, bytes], bytes]:
    ciphers = [Cipher(algorithms.AES128(key), ZERO_IV).encryptor().update for key in keys]
    inputs, outputs, first_blocks = _layout(len(keys), size)
    chained = 0

    def macs(header: bytes, payload: bytes) -> bytes:
        # Each cipher goes on from its last block, which one XOR for all the keys takes out again.
        nonlocal chained
        data = AES.hash(header + payload) * len(ciphers)
        blocks = b"".join(map(call, ciphers, inputs.unpack((int.from_bytes(data) ^ chained).to_bytes(len(data)))))
        chained = int.from_bytes(blocks) << 8 * _BLOCK & first_blocks
        return b"".join(outputs.unpack(blocks))

    return macs


@cache
def _layout(count: int, size: int) -> tuple[Struct, Struct, int]:
    """A digest is two blocks, and its MAC the start of the second."""
    first_blocks = int.from_bytes((b"\xff" * _BLOCK + bytes(_BLOCK)) * count)
    return Struct(f"{2 * _BLOCK}s" * count), Struct(f"{_BLOCK}x{size}s{_BLOCK - size}x" * count), first_blocks
