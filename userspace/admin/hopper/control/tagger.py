"""Tags under one flow's keys. Setting up an AES key costs twenty times what using it does, so this keeps them."""

from collections.abc import Callable

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from hopper.packets.tags import Envelope
from hopper.primitives import ECB
from hopper.protocol import Flow, Parameters
from hopper.suites import AES, SUITES


def tagger(parameters: Parameters, flow: Flow, keys: tuple[bytes, ...]) -> Callable[[bytes, bytes], bytes]:
    """A function from a header and a payload to their tag, without its padding."""
    if SUITES[parameters.suite] is AES:
        return _aes_tagger(keys, parameters.mac_bytes)
    return lambda header, payload: Envelope(parameters, header, flow.receiver, flow.sender).tag(keys, payload)


def _aes_tagger(keys: tuple[bytes, ...], size: int) -> Callable[[bytes, bytes], bytes]:
    block = AES.max_mac_bytes
    ciphers = [Cipher(algorithms.AES128(key), ECB).encryptor().update for key in keys]
    places = list(zip(ciphers, range(0, block * len(keys), block), strict=True))

    def macs(header: bytes, payload: bytes) -> bytes:
        # CBC over the digest's two blocks, with one XOR for all the keys.
        digest = AES.hash(header + payload)
        first = b"".join([encrypt(digest[:block]) for encrypt in ciphers])
        second = (int.from_bytes(first) ^ int.from_bytes(digest[block:] * len(ciphers))).to_bytes(len(first))
        return b"".join([encrypt(second[at : at + block])[:size] for encrypt, at in places])

    return macs
