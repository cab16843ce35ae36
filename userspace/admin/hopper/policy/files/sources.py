"""A policy's source: the bytes of its one file, or all its files in one. docs/formats.md gives the bytes."""

import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

# No text starts like this, in any encoding.
_START = b"\0\0\0\0HOPI\0\1"
_SIZES = struct.Struct(">HI")


class File(NamedTuple):
    """`name` is the path from the main file's directory. The main file has none, so that it can be renamed."""

    name: str
    data: bytes


def on_disk(name: str) -> str:
    """Names are UTF-8 in the file system, also where no locale says so."""
    return os.fsdecode(name.encode(errors="surrogateescape"))


def from_disk(name: str) -> str:
    return os.fsencode(name).decode(errors="surrogateescape")


def pack(files: Sequence[File]) -> bytes:
    if len(files) == 1:
        return files[0].data
    named = ((name.encode(), data) for name, data in files)
    return _START + b"".join(_SIZES.pack(len(name), len(data)) + name + data for name, data in named)


def unpack(source: bytes) -> list[File]:
    """The main file first."""
    if not source.startswith(_START):
        return [File("", source)]
    files, at = [], len(_START)
    while at < len(source):
        name_size, size = _SIZES.unpack_from(source, at)
        start = at + _SIZES.size + name_size
        files.append(File(source[start - name_size : start].decode(), source[start : start + size]))
        at = start + size
    return files


def with_main(source: bytes, data: bytes) -> bytes:
    return pack([File("", data), *unpack(source)[1:]])
