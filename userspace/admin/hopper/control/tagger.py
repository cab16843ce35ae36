"""Tags under one flow's keys. Setting up an AES key costs twenty times what using it does, so this keeps them."""

from collections.abc import Callable
from functools import partial

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hopper.protocol import Parameters
from hopper.suites import AES, SUITES

_ECB = modes.ECB()


def tagger(parameters: Parameters, keys: tuple[bytes, ...]) -> Callable[[bytes], bytes]:
    """A function that gives what `Suite.macs` does."""
    suite, size = SUITES[parameters.suite], parameters.mac_bytes
    if suite is not AES:
        return partial(suite.macs, keys, size)
    block = AES.max_mac_bytes
    ciphers = [Cipher(algorithms.AES128(key), _ECB).encryptor().update for key in keys]
    places = list(zip(ciphers, range(0, block * len(keys), block), strict=True))

    def macs(message: bytes) -> bytes:
        # CBC over the digest's two blocks, with one XOR for all the keys.
        digest = AES.hash(message)
        first = b"".join([encrypt(digest[:block]) for encrypt in ciphers])
        second = (int.from_bytes(first) ^ int.from_bytes(digest[block:] * len(ciphers))).to_bytes(len(first))
        return b"".join([encrypt(second[at : at + block])[:size] for encrypt, at in places])

    return macs
