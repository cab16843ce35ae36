"""A refill brings only the keys of a bundle that is otherwise like the node's. docs/channel.md gives the bytes."""

import struct
from collections.abc import Iterator

from hopper.bundle import Bundle, layout
from hopper.bundle.layout import Type

_START = struct.Struct(">4sHHQ4s")
_VERSION = 1
_NUMBER, _PARAMETERS, _SENDS = slice(4, 8), slice(8, 11), slice(11, 12)
# The bytes of a record's contents that come before its keys.
_KEYLESS = {Type.RECEIVER: 17, Type.GROUP: layout.GROUP.size, Type.FLOW: layout.FLOW.size}
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def refill(bundle: Bundle, encoded: bytes, outline: int) -> bytes | None:
    """For a node that has reported this `outline`. None if the bundle has another."""
    settings, control = bytearray(), bytearray()
    shapes: list[bytearray] = []
    contents = bytearray(bundle.note)
    for kind, record in _records(encoded):
        if control or kind == Type.CONTROL_EPOCH:
            control += record
        elif kind == Type.EPOCH:
            shapes.append(bytearray(record[_PARAMETERS]))
            contents += record[_NUMBER] + record[_SENDS]
        elif shapes:
            keys_at = layout.RECORD.size + _KEYLESS.get(kind, len(record))
            shapes[-1] += record[:keys_at]
            contents += record[keys_at:]
        elif kind != Type.NOTE:
            settings += record
    if not shapes or shapes[0] != shapes[-1] or _fnv(settings + shapes[0] + control) != outline:
        return None
    return _START.pack(b"HOPR", _VERSION, len(bundle.note), bundle.serial, encoded[-layout.CRC_SIZE :]) + contents


def _records(encoded: bytes) -> Iterator[tuple[Type, bytes]]:
    end = layout.HEADER.size
    while (start := end) < len(encoded) - layout.CRC_SIZE:
        kind, size = layout.RECORD.unpack_from(encoded, start)
        end += layout.RECORD.size + size
        yield Type(kind), encoded[start:end]


def _fnv(data: bytearray) -> int:
    total = _FNV_START
    for byte in data:
        total = (total ^ byte) * _FNV_PRIME % 2**64
    return total
