"""The responder's side of Noise_XK_25519_ChaChaPoly_SHA512. A message that is not authentic is a CryptoError."""

import copy
import hmac
from hashlib import sha512

from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_encrypt as encrypt
from nacl.bindings import crypto_scalarmult, crypto_scalarmult_base
from nacl.exceptions import CryptoError

KEY_SIZE = 32

_SEAL_SIZE = 16
_START = b"Noise_XK_25519_ChaChaPoly_SHA512".ljust(sha512().digest_size, b"\0")


def _nonce(number: int) -> bytes:
    return bytes(4) + number.to_bytes(8, "little")


def _open(key: bytes, number: int, associated: bytes, text: bytes) -> bytes:
    if len(text) < _SEAL_SIZE:
        raise CryptoError("cut short")
    return decrypt(text, associated, _nonce(number), key)


class Transport:
    """`theirs` is the static key that the initiator has proved to hold."""

    def __init__(self, theirs: bytes, up: bytes, down: bytes) -> None:
        self.theirs, self._up, self._down = theirs, up, down

    def read(self, number: int, message: bytes) -> bytes:
        return _open(self._up, number, b"", message)

    def write(self, number: int, payload: bytes) -> bytes:
        return encrypt(payload, b"", _nonce(number), self._down)


class Responder:
    """It is made from the first message, whose `payload` it keeps."""

    def __init__(self, prologue: bytes, secret: bytes, public: bytes, message: bytes) -> None:
        self._chain = self._hash = _START
        self._their_ephemeral, self._ephemeral, self._key = message[:KEY_SIZE], b"", b""
        if len(message) < KEY_SIZE:
            raise CryptoError("cut short")
        for known in (prologue, public, self._their_ephemeral):
            self._mix(known)
        self._derive(crypto_scalarmult(secret, self._their_ephemeral))
        self.payload = self._read(0, message[KEY_SIZE:])

    def write_second(self, ephemeral: bytes, payload: bytes = b"") -> bytes:
        self._ephemeral = ephemeral
        self._mix(public := crypto_scalarmult_base(ephemeral))
        self._derive(crypto_scalarmult(ephemeral, self._their_ephemeral))
        self._mix(text := encrypt(payload, self._hash, _nonce(0), self._key))
        return public + text

    def read_third(self, message: bytes) -> tuple[Transport, bytes]:
        """With its payload. A forged message leaves the responder as it was."""
        own = copy.copy(self)
        theirs = own._read(1, message[: KEY_SIZE + _SEAL_SIZE])
        if len(theirs) != KEY_SIZE:
            raise CryptoError("cut short")
        own._derive(crypto_scalarmult(own._ephemeral, theirs))
        payload = own._read(0, message[KEY_SIZE + _SEAL_SIZE :])
        own._derive(b"")
        return Transport(theirs, own._chain[:KEY_SIZE], own._key), payload

    def _read(self, number: int, text: bytes) -> bytes:
        payload = _open(self._key, number, self._hash, text)
        self._mix(text)
        return payload

    def _mix(self, data: bytes) -> None:
        self._hash = sha512(self._hash + data).digest()

    def _derive(self, material: bytes) -> None:
        extracted = hmac.digest(self._chain, material, "sha512")
        self._chain = hmac.digest(extracted, b"\1", "sha512")
        self._key = hmac.digest(extracted, self._chain + b"\2", "sha512")[:KEY_SIZE]
