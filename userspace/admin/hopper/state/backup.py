"""The backup file: the state's database, encrypted under a passphrase. docs/formats.md gives the bytes."""

import secrets
import struct
import unicodedata
from collections.abc import Callable
from pathlib import Path

from nacl import pwhash
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from hopper.util.errors import HopperError

MAGIC = b"HOPK"
FORMAT_VERSION = 1

_HEADER = struct.Struct(">4sHHI16s")
_START_SIZE = 4096
_PASSES, _MEMORY_KIB = 3, 64 << 10
_MOST_PASSES, _MOST_MEMORY_KIB = 16, 1 << 20


def seal(image: bytes, passphrase: str) -> bytes:
    salt = secrets.token_bytes(16)
    header = _HEADER.pack(MAGIC, FORMAT_VERSION, _PASSES, _MEMORY_KIB, salt)
    return header + _cipher(passphrase, _PASSES, _MEMORY_KIB, salt).encrypt(image, header)


def _check(data: bytes, name: Path) -> None:
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise HopperError(f"{name}: not a HOPPER backup; give a file that 'hopper backup' wrote")
    _, version, passes, memory, _ = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise HopperError(f"{name}: backup format {version}, and this hopper reads {FORMAT_VERSION}; upgrade hopper")
    is_cut_short = len(data) < _HEADER.size + Aead.NONCE_SIZE + Aead.MACBYTES
    if is_cut_short or not (1 <= passes <= _MOST_PASSES and 8 <= memory <= _MOST_MEMORY_KIB):
        raise HopperError(f"{name}: the backup is damaged; use another copy")


def read(path: Path, passphrase: Callable[[], str]) -> bytes:
    """The database in a backup. The passphrase is asked for only once the file looks like one."""
    try:
        with path.open("rb") as file:
            # Its start first, since the wrong file can be of any size.
            _check(data := file.read(_START_SIZE), path)
            data += file.read()
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give the path of a backup") from None
    try:
        return _cipher(passphrase(), *_HEADER.unpack_from(data)[2:]).decrypt(data[_HEADER.size :], data[: _HEADER.size])
    except CryptoError:
        raise HopperError(f"{path}: the passphrase is wrong, or the backup is damaged") from None


def _cipher(passphrase: str, passes: int, memory_kib: int, salt: bytes) -> Aead:
    secret = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return Aead(pwhash.argon2id.kdf(Aead.KEY_SIZE, secret, salt, passes, memory_kib << 10))
