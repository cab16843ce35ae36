"""Turns what a capture has on other kinds of link into Ethernet frames. The numbers are pcap's link types."""

import struct
from collections.abc import Callable

ETHERNET = 1

_PPI = 192
_ETHER_TYPES = {4: b"\x08\x00", 6: b"\x86\xdd"}
_SNAP = b"\xaa\xaa\x03\0\0\0"
_NFLOG_PAYLOAD = 9


def as_ethernet(link: int, data: bytes) -> tuple[bytes, int] | None:
    """The frame, with ETHERNET if its MAC addresses are real and with its link type if they are made up."""
    try:
        if link == _PPI:
            size, link = struct.unpack_from("<2xHI", data)
            data = data[size:]
        frame = _WRAPPED[link](data) if link in _WRAPPED else _OTHERS[link](data)
    except (LookupError, ValueError, struct.error):
        return None
    return (frame, ETHERNET if link in _WRAPPED else link) if len(frame) >= 14 else None


def _ip(packet: bytes) -> bytes:
    return bytes(12) + _ETHER_TYPES[packet[0] >> 4] + packet


def _ip_at(start: int) -> Callable[[bytes], bytes]:
    return lambda data: _ip(data[start:])


def _snap(data: bytes) -> bytes:
    return bytes(12) + data[len(_SNAP) :] if data.startswith(_SNAP) else b""


def _cisco_hdlc(data: bytes) -> bytes:
    return _ip(data[4:]) if data[2:4] in _ETHER_TYPES.values() else b""


def _ppp(data: bytes) -> bytes:
    if data[0] in (0x0F, 0x8F):
        return _cisco_hdlc(data)
    # The address, the control field and the protocol's leading zero may all be left out.
    data = data.removeprefix(b"\xff\x03").removeprefix(b"\0")
    return _ip(data[1:]) if data[0] in (0x21, 0x57) else b""


def _wireless(data: bytes, start: int = 0) -> bytes:
    """Only data frames in the clear."""
    kind, flags = data[start], data[start + 1]
    if kind & 0x4F != 0x08 or flags & 0x40:
        return b""
    has_qos = kind >> 7
    size = 24 + 6 * (flags & 3 == 3) + has_qos * (2 + 4 * (flags >> 7))
    # Some drivers pad the header to a multiple of four bytes.
    return _snap(data[start + size :]) or _snap(data[start + (size + 3 & ~3) :])


def _token_ring(data: bytes) -> bytes:
    route = data[14] & 0x1F if data[8] & 0x80 else 0
    return _snap(data[14 + route :])


def _nflog(data: bytes) -> bytes:
    """Its lengths are in the byte order of the machine that logged. The first field is short, which shows that."""
    at, order = 4, "<" if data[4] else ">"
    while True:
        size, kind = struct.unpack_from(f"{order}HH", data, at)
        if kind == _NFLOG_PAYLOAD:
            return _ip(data[at + 4 : at + size])
        at += max(size + 3 & ~3, 4)


def _without(start: int, size: int) -> Callable[[bytes], bytes]:
    return lambda data: data[:start] + data[start + size :]


# An Ethernet frame with something added.
_WRAPPED: dict[int, Callable[[bytes], bytes]] = {
    ETHERNET: bytes,
    240: _without(0, 4),  # Hilscher's netANALYZER
    241: _without(0, 12),  # the same, with the preamble
    274: lambda data: data[data.index(b"\x55\xd5", 0, 8) + 2 :],  # 802.3br, of which only express frames are whole
    # The tags of Broadcom's and Marvell's switches, on the port of the processor.
    281: _without(12, 4),
    282: _without(0, 4),
    284: _without(12, 4),
    285: _without(12, 8),
}
_OTHERS: dict[int, Callable[[bytes], bytes]] = {
    **dict.fromkeys((12, 14, 101, 228, 229), _ip),
    **dict.fromkeys((0, 108), _ip_at(4)),  # BSD's loopback
    **dict.fromkeys((9, 50), _ppp),
    **dict.fromkeys((11, 100), _snap),  # ATM
    6: _token_ring,
    8: _ip_at(16),  # SLIP
    10: lambda data: _snap(data[13:]),  # FDDI
    51: lambda data: _ppp(data[6:]),  # PPPoE
    104: _cisco_hdlc,
    105: _wireless,
    106: lambda data: _snap(data) or _ip(data),  # Linux's IP over ATM
    109: _ip_at(12),  # BSD's IPsec interface
    113: lambda data: bytes(6) + data[6:12] + data[14:],  # Linux's "any"
    117: lambda data: _ip(data[data[0] + 3 & ~3 :]),  # the log of BSD's packet filter
    119: lambda data: _wireless(data, 144),  # Prism
    127: lambda data: b"" if data[0] else _wireless(data, int.from_bytes(data[2:4], "little")),  # radiotap
    163: lambda data: _wireless(data, int.from_bytes(data[4:8])),  # AVS
    226: _ip_at(24),  # Solaris
    239: _nflog,
    276: lambda data: bytes(6) + data[12:18] + data[:2] + data[20:],  # the second version of Linux's "any"
}
