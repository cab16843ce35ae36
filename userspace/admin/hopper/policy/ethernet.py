"""EtherTypes, as services and legacy rules name them."""

import re

from hopper.packets.headers import ALL_VLAN_TYPES, FIRST_ETHER_TYPE
from hopper.protocol import ETHER_NAMES, ETHER_TYPE

# What carries or steers IP traffic, which flows would otherwise tell apart.
IP_TYPES = frozenset({0x0800, 0x0806, 0x86DD})


def ether_type(word: str) -> int | None:
    """The EtherType of `goose` or `ether/0x88b8`, and None for a word of another form. Raises ValueError."""
    kind, slash, rest = (part.strip() for part in word.partition("/"))
    if not slash:
        return ETHER_NAMES.get(word)
    if kind != "ether":
        return None
    if rest in ETHER_NAMES:
        return ETHER_NAMES[rest]
    if not re.fullmatch("0x[0-9a-f]{1,4}", rest):
        # Without its prefix, 8892 could be either hexadecimal or decimal.
        example = rest if re.fullmatch("[0-9a-f]{4}", rest) else "88b8"
        raise ValueError(f"write the EtherType in hexadecimal with 0x, like ether/0x{example}")
    number = int(rest, 16)
    if number < FIRST_ETHER_TYPE:
        raise ValueError(f"EtherTypes start at {FIRST_ETHER_TYPE:#06x}; frames with a length there are 'llc'")
    if number == ETHER_TYPE or number in ALL_VLAN_TYPES:
        whose = "HOPPER's own" if number == ETHER_TYPE else "a VLAN tag's"
        raise ValueError(f"that is {whose} EtherType and would permit everything, so name the one behind it")
    return number
