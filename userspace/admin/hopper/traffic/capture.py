"""Reads pcap and pcapng files as a stream, and writes pcap.

libpcap refuses a file with several link types, and scapy takes damage for the end of the file, so neither is used.
"""

import gzip
import io
import os
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from hopper.traffic import links
from hopper.util.errors import HopperError

ETHERNET = links.ETHERNET
MAX_FRAME = 1 << 18
MAX_BLOCK = 16 << 20
MAX_INTERFACES = 4096

_SECOND = 10**9
# By the magic number: the nanoseconds in a tick, and the bytes that a packet's header has beyond the usual ones.
_PCAP_KINDS = {0xA1B2C3D4: (1000, 0), 0xA1B23C4D: (1, 0), 0xA1B2CD34: (1000, 8)}
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_RESOLUTION, _OFFSET = 9, 14


class Record(NamedTuple):
    """`frame` is an Ethernet frame. If `link` is another type, it was made up, and its MAC addresses mean nothing."""

    nanoseconds: int
    frame: bytes
    length: int
    link: int = ETHERNET


class _Interface(NamedTuple):
    link: int
    ticks_a_second: int
    offset: int


class _CutShortError(Exception):
    pass


class Capture:
    """One file, which may be gzipped, or `-` for standard input. `warnings` is complete once it has been read."""

    def __init__(self, path: str | os.PathLike[str], progress: bool = False) -> None:
        self.name = os.fspath(path)
        self.packets = self.foreign = 0
        self.warnings: list[str] = []
        self._progress = progress

    def __iter__(self) -> Iterator[Record]:
        try:
            raw = io.FileIO(0, closefd=False) if self.name == "-" else io.FileIO(self.name)
            with io.BufferedReader(raw, 1 << 20) as file:
                stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
                yield from self._watch(file, self.records(stream))
        except (OSError, zlib.error) as error:
            raise HopperError(f"{self.name}: {getattr(error, 'strerror', None) or error}") from None

    def records(self, stream: io.BufferedIOBase) -> Iterator[Record]:
        foreign: dict[int, int] = {}
        try:
            for moment, link, data, length in _packets(stream):
                self.packets += 1
                if link == ETHERNET:
                    yield Record(moment, data, length)
                elif found := links.as_ethernet(link, data):
                    frame, link = found
                    yield Record(moment, frame, max(length + len(frame) - len(data), len(frame)), link)
                else:
                    foreign[link] = foreign.get(link, 0) + 1
                    self.foreign += 1
        except (_CutShortError, EOFError):
            self.warnings.append(f"warning: {self.name} is cut short after packet {self.packets:,}")
        except (ValueError, struct.error) as error:
            cause = error if isinstance(error, ValueError) else "a block is too short"
            place = f"damaged after packet {self.packets:,}: " * bool(self.packets)
            raise HopperError(f"{self.name}: {place}{cause}") from None
        for link, count in foreign.items():
            self.warnings.append(f"warning: {self.name}: left out {count:,} of link type {link}, not Ethernet or IP")

    def _watch(self, file: io.BufferedIOBase, records: Iterator[Record]) -> Iterator[Record]:
        """A terminal gets one line that changes, and a log a new one now and then."""
        terminal, size = sys.stderr.isatty(), os.fstat(file.fileno()).st_size if file.seekable() else 0
        due, told = time.monotonic() + 1, False
        for record in records:
            if self._progress and not self.packets & 0xFFF and time.monotonic() > due:
                due, told = time.monotonic() + (0.2 if terminal else 5), True
                share = f", {100 * file.tell() // size} %" if size else ""
                print(f"{self.name}: {self.packets:,} packets{share}", end="\r" if terminal else "\n", file=sys.stderr)
            yield record
        if told and terminal:
            print("\033[K", end="", file=sys.stderr)


def _take(stream: io.BufferedIOBase, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise _CutShortError
    return data


def _packets(stream: io.BufferedIOBase) -> Iterator[tuple[int, int, bytes, int]]:
    magic = stream.read(4)
    if magic == _SECTION.to_bytes(4):
        return _pcapng(stream, magic)
    for order, number in (("<", int.from_bytes(magic, "little")), (">", int.from_bytes(magic))):
        if number in _PCAP_KINDS:
            return _pcap(stream, order, *_PCAP_KINDS[number])
    raise ValueError("not a pcap or pcapng file; convert it with editcap" if magic else "the file is empty")


def _pcap(stream: io.BufferedIOBase, order: str, unit: int, extra: int) -> Iterator[tuple[int, int, bytes, int]]:
    major, minor, link = struct.unpack(f"{order}HH12xI", _take(stream, 20))
    header, link = struct.Struct(f"{order}4I{extra}x"), link & 0xFFFF
    # Before version 2.4, and on DG/UX, the two lengths may be the other way round.
    may_swap = (major, minor) < (2, 4) or major == 543
    while start := stream.read(header.size):
        seconds, fraction, size, length = header.unpack(start + _take(stream, header.size - len(start)))
        if may_swap and size > length:
            size, length = length, size
        if size > MAX_FRAME:
            raise ValueError(f"a packet of {size:,} bytes, where {MAX_FRAME:,} is the limit")
        yield seconds * _SECOND + fraction * unit, link, _take(stream, size), length


def _pcapng(stream: io.BufferedIOBase, magic: bytes) -> Iterator[tuple[int, int, bytes, int]]:
    order, interfaces = "<", list[_Interface]()
    while start := magic + stream.read(12 - len(magic)):
        magic, start = b"", start + _take(stream, 12 - len(start))
        if start[:4] == _SECTION.to_bytes(4):
            order, interfaces = ">" if start[8] == 0x1A else "<", []
        kind, size = struct.unpack_from(f"{order}II", start)
        if not 12 <= size <= MAX_BLOCK or size % 4:
            raise ValueError(f"a block of {size:,} bytes")
        body = start[8:] + _take(stream, size - 12)
        if body[-4:] != start[4:8]:
            raise ValueError("a block's two lengths differ")
        if kind == _INTERFACE:
            if len(interfaces) == MAX_INTERFACES:
                raise ValueError(f"more than {MAX_INTERFACES:,} interfaces")
            interfaces.append(_interface(order, body[:-4]))
        elif kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            if kind == _SIMPLE_PACKET:
                (length,) = struct.unpack_from(f"{order}I", body)
                number, high, low, size, at = 0, 0, 0, min(length, len(body) - 8), 4
            else:
                layout, at = f"{order}5I" if kind == _PACKET else f"{order}H2x4I", 20
                number, high, low, size, length = struct.unpack_from(layout, body)
            if number >= len(interfaces) or not 0 <= size <= min(len(body) - 4 - at, MAX_FRAME):
                raise ValueError(f"a packet of {size:,} bytes on interface {number}, which cannot be")
            link, ticks, offset = interfaces[number]
            yield (high << 32 | low) * _SECOND // ticks + offset * _SECOND, link, body[at : at + size], length


def _interface(order: str, body: bytes) -> _Interface:
    (link,), ticks, offset, at = struct.unpack_from(f"{order}H", body), 10**6, 0, 8
    while at + 4 <= len(body):
        code, size = struct.unpack_from(f"{order}HH", body, at)
        if code == _RESOLUTION:
            (power,) = struct.unpack_from("B", body, at + 4)
            ticks = (2 if power & 0x80 else 10) ** (power & 0x7F)
        elif code == _OFFSET:
            (offset,) = struct.unpack_from(f"{order}q", body, at + 4)
        at += 4 + (size + 3 & ~3)
    return _Interface(link, ticks, offset)


def pcap_header() -> bytes:
    return struct.pack("<IHH8xII", 0xA1B23C4D, 2, 4, MAX_FRAME, ETHERNET)


def pcap_record(record: Record) -> bytes:
    seconds, fraction = divmod(record.nanoseconds, _SECOND)
    frame = record.frame[:MAX_FRAME]
    length = min(max(record.length, len(frame)), 0xFFFFFFFF)
    return struct.pack("<4I", seconds & 0xFFFFFFFF, fraction, len(frame), length) + frame
