"""The enrolment file, which wraps a bundle."""

import struct
import zlib
from typing import NamedTuple

from hopper.bundle.layout import CRC_SIZE, FORMAT_VERSION, require

ENROLMENT_MAGIC = b"HOPE"
IDENTIFIER_SIZE, KEY_SIZE = 8, 32

_ENROLMENT = struct.Struct(f">4sHH{IDENTIFIER_SIZE}s{KEY_SIZE}s")


class Enrolment(NamedTuple):
    """What makes a machine one installation of a node."""

    number: int
    identifier: bytes
    key: bytes
    bundle: bytes

    def encode(self) -> bytes:
        data = _ENROLMENT.pack(ENROLMENT_MAGIC, FORMAT_VERSION, self.number, self.identifier, self.key) + self.bundle
        return data + zlib.crc32(data).to_bytes(CRC_SIZE)

    @classmethod
    def decode(cls, data: bytes) -> "Enrolment":
        require(len(data) >= _ENROLMENT.size + CRC_SIZE and data.startswith(ENROLMENT_MAGIC), "not an enrolment")
        _, version, number, identifier, key = _ENROLMENT.unpack_from(data)
        require(version == FORMAT_VERSION, f"enrolment format {version} is unknown")
        require(zlib.crc32(data[:-CRC_SIZE]).to_bytes(CRC_SIZE) == data[-CRC_SIZE:], "damaged enrolment")
        return cls(number, identifier, key, data[_ENROLMENT.size : -CRC_SIZE])
