"""Reads hosts and networks as people write them in cells: `PLC 1 (10.0.2.21)`, `10.8.0.0 255.255.0.0`, `10.8.*.*`."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from hopper.policy import values
from hopper.policy.addresses import is_mac
from hopper.policy.problems import quote
from hopper.protocol import is_group
from hopper.traffic.drafting.draft import is_usable
from hopper.traffic.importing.ports import ANY, Unclear
from hopper.util import prefixes
from hopper.util.prefixes import Addresses

EXCEPTING = re.compile(r"(?i)(^|[\s(,;])(!|(not|except|excluding|excl\.?|without|but|nicht|au(ss|ß)er|ohne|sauf)[\s:])")

_ADDRESS_LIKE = re.compile(
    r"(?i)[0-9]{1,3}\.[0-9x*]{1,3}\.[0-9x*./ \u2010-\u2015-]+"
    r"|[0-9a-f]*:[0-9a-f]*:[0-9a-f:./]*( ?- ?[0-9a-f]*:[0-9a-f:]*)?"
)
# The end of an address, up to its mask, wildcard mask or prefix length.
_MASKED = re.compile(r"(?i)(\.[0-9]+\.[0-9]+)(?: +(?:(?:net)?mask +)?(?=(?:255|0)(?:\.[0-9]+){3})| */ *(?=[0-9]))")
_JOINERS = ("and", "und", "&", "+")


class Reference(NamedTuple):
    """One side of a rule, as it was written. An address may be a network or a range."""

    name: str = ""
    addresses: tuple[str, ...] = ()
    zone: str = ""

    @property
    def is_anybody(self) -> bool:
        return any(values.fold(word) in ANY for word in self.addresses or [self.name])

    def __str__(self) -> str:
        return self.name or ", ".join(self.addresses) or self.zone


def looks_like_address(text: str) -> bool:
    return bool(_ADDRESS_LIKE.fullmatch(text)) or is_mac(text)


@lru_cache(4096)
def read(text: str) -> bytes | Addresses:
    """One address, or a block of them. Raises Unclear."""
    text = re.sub("[\u2010-\u2015]", "-", values.fold(text)).replace(" ", "")
    if is_mac(text):
        return bytes.fromhex(re.sub("[:.-]", "", text))
    if wild := re.fullmatch(r"((?:[0-9]+\.){0,2}[0-9]+)((?:\.[x*])+)", text):
        text = f"{wild[1]}{'.0' * (len(wild[2]) // 2)}/{32 - 4 * len(wild[2])}"
    try:
        if "-" in text:
            low, _, high = text.partition("-")
            high = f"{low.rpartition('.')[0]}.{high}" if high.isdigit() else high
            first, last = ipaddress.ip_address(low).packed, type(ipaddress.ip_address(low))(high).packed
        else:
            given = ipaddress.ip_interface(text)
            # 10.0.1.10/24 is a host with its mask.
            is_network = given.ip == given.network.network_address
            first, last = given.ip.packed, (given.network.broadcast_address if is_network else given.ip).packed
    except ValueError:
        zeros = re.search(r"(^|\.)0[0-9]", text)
        advice = "leave out leading zeros, which some systems read as octal" if zeros else "write it like 10.0.1.10"
        raise Unclear(f"invalid address {quote(text)}; {advice}") from None
    if first > last:
        raise Unclear(f"invalid range {quote(text)}; put the lower address first")
    return first if first == last else Addresses([(prefixes.span(first)[0], prefixes.span(last)[1])])


def single(text: str) -> bytes | None:
    with suppress(Unclear):
        if isinstance(found := read(text), bytes) and (is_usable(found) or is_group(found)):
            return found
    return None


def block(text: str) -> Addresses | None:
    with suppress(Unclear):
        if isinstance(found := read(text), Addresses):
            return found
    return None


def parse(cell: str) -> list[Reference]:
    """Names, addresses, and names with their address as in `PLC 1 (10.0.2.21)`."""
    if EXCEPTING.search(cell):
        return [Reference(cell)]
    found: list[Reference] = []
    for part in _split(cell):
        both = re.fullmatch(r"(.*?) *[(\[](.*)[)\]]|(.*?)[ :/-]* (\S+)", part) if len(part) < 1000 else None
        name, inner = (both[1] or both[3] or "", _split(both[2] or both[4] or "")) if both else ("", [])
        if looks_like_address(part):
            found.append(Reference("", (part,)))
        elif " " in name and not looks_like_address(name) and any(map(looks_like_address, name.split())):
            found.append(Reference(part))
        elif inner and all(map(looks_like_address, inner)):
            found.append(Reference(name, tuple(inner)))
        elif looks_like_address(name):
            found.append(Reference(" ".join(inner), (name,)))
        else:
            found.append(Reference(part))
    # A name with its address on the next line.
    if "\n" in cell and len(found) == 2 and not found[0].addresses and not found[1].name:
        return [Reference(found[0].name, found[1].addresses)]
    return found


def in_row(cells: dict[str, list[str]], side: str) -> list[Reference]:
    """What the columns of one side say together."""

    def cell(kind: str) -> str:
        return next(filter(None, cells.get(side + kind, ())), "")

    if excepting := next(filter(EXCEPTING.search, (cell("address"), cell("name"))), None):
        return [Reference(excepting)]
    named, zone = parse(cell("name")), cell("zone")
    if mask := cell("mask").lstrip("/"):
        named = [one._replace(addresses=tuple(_masked(one.addresses, mask))) for one in named]
    columns = [_masked(_split(text), mask) for text in cells.get(side + "address", ())]
    in_name = [word for one in named for word in one.addresses]
    # Beside an address, a column like "Source subnet" only says where that lies.
    columns = [own for own in columns if not any(_surrounds(own, other) for other in (*columns, in_name))]
    addresses = tuple(word for own in columns for word in own)
    macs = tuple(word for text in cells.get(side + "mac", ()) for word in _split(text))
    if not addresses and not macs:
        return [one._replace(zone=zone) for one in named] or [Reference(zone=zone)] * bool(zone)
    if not any(map(looks_like_address, addresses + macs)) and not any(values.fold(word) in ANY for word in addresses):
        # Firewalls keep the names of objects in that column, and people write "DHCP".
        return named or [Reference(word) for word in addresses]
    if len(named) == len(addresses) > 1:
        return [Reference(one.name, (address,), zone) for one, address in zip(named, addresses, strict=True)]
    name = named[0].name if len(named) == 1 and not named[0].is_anybody else ""
    return [Reference(name, addresses + macs, zone)]


def _masked(words: Iterable[str], mask: str) -> list[str]:
    return [
        f"{word}/{mask}" if mask and single(word) and not is_mac(word) and "/" not in word else word for word in words
    ]


def _surrounds(outer: list[str], inner: list[str]) -> bool:
    if not any(map(looks_like_address, inner)):
        return False
    if any(values.fold(word) in ANY for word in outer):
        return outer is not inner
    wide = Addresses(span for word in outer for span in block(word) or ())
    narrow = Addresses(span for word in inner for span in block(word) or [prefixes.span(single(word) or bytes(6))])
    return bool(narrow and wide - narrow and not narrow - wide)


def _split(cell: str) -> list[str]:
    parts = [part.strip() for part in re.split(r"[,;\n](?![^(]*\))", _MASKED.sub(r"\1/", cell))]
    pieces = [[word for word in part.split() if word not in _JOINERS] for part in parts]
    words = [some if all(map(looks_like_address, some)) else [part] for part, some in zip(parts, pieces, strict=True)]
    return [word for listed in words for word in listed if word not in ("", "-")]
