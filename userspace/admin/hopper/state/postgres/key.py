"""The state key: the file that HOPPER_STATE_KEY names, and what is sealed under it."""

import hmac
import os
import re
import secrets
from pathlib import Path

from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt as decrypt
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_encrypt as encrypt
from nacl.exceptions import CryptoError

from hopper.state.store import StateError
from hopper.util import files

VARIABLE = files.STATE_KEY_VARIABLE

_KEY_SIZE, _NONCE_SIZE = 32, 24


class Cipher:
    """What is sealed for one `place` of one database opens nowhere else."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def seal(self, place: str, data: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_SIZE)
        return nonce + encrypt(data, place.encode(), nonce, self._key)

    def open(self, place: str, sealed: bytes | None) -> bytes:
        if sealed is None:
            raise ValueError(f"{place} is missing")
        try:
            return decrypt(sealed[_NONCE_SIZE:], place.encode(), sealed[:_NONCE_SIZE], self._key)
        except (CryptoError, ValueError):
            raise ValueError(f"{place} was not written with the state key") from None


class StateKey:
    def __init__(self) -> None:
        self.path = _path()
        data = files.read(self.path, 1 << 20, f"state key, in {VARIABLE},", "it is no state key")
        text = data.decode("utf-8-sig", errors="replace").strip()
        if not re.fullmatch(f"[0-9A-Fa-f]{{{2 * _KEY_SIZE}}}", text):
            raise StateError(f"{self.path}: not a state key, which is {2 * _KEY_SIZE} hex digits; check {VARIABLE}")
        self._key = bytes.fromhex(text)
        # It tells a wrong key from a damaged database.
        self.check = hmac.digest(self._key, b"check", "sha256")[:8]

    def cipher(self, database: bytes) -> Cipher:
        return Cipher(hmac.digest(self._key, b"database" + database, "sha256"))


def create_if_missing() -> Path | None:
    """Returns the file if it is new. That is on the disk before anything is sealed under it."""
    path = _path()
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(secrets.token_hex(_KEY_SIZE), file=file, flush=True)
            os.fsync(file.fileno())
        files.sync_directory(path.parent)
    except FileExistsError:
        return None
    except OSError as error:
        raise StateError(f"{path}: {error.strerror}; set {VARIABLE} to a file that you can create") from None
    return path


def _path() -> Path:
    if not (name := os.environ.get(VARIABLE)):
        raise StateError(f"a state in PostgreSQL needs its key; set {VARIABLE} to the path of the key's file")
    return Path(name)
