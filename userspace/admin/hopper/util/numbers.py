"""The IP protocol number and the EtherType of tagged packets. Nodes are built with them, and here they are variables
of the environment, named like the options in Kconfig.
"""

import os
from collections.abc import Container

from hopper.util.errors import HopperError

DEFAULTS = 253, 0x88B5

# common/numbers.h has the same, and says why.
_PROTOCOLS = range(148, 255)
_ETHER_TYPES = range(0x0600, 0xFFFF)
_TAKEN_ETHER_TYPES = frozenset(
    {0x0800, 0x0806, 0x86DD, 0x8100, 0x88A8, 0x9100, 0x8808, 0x8809, 0x88CC, 0x88F7, 0x88E5, 0x88B6}
    | {0x88B8, 0x88BA, 0x8892, 0x88A4}
)


def _read(name: str, default: int, allowed: range, taken: Container[int], wanted: str) -> int:
    text = os.environ.get(name)
    if not text:
        return default
    try:
        number = int(text, 0)
    except ValueError:
        number = -1
    if number not in allowed or number in taken:
        raise HopperError(f"{name} must be {wanted}, not {text!r}")
    return number


def configured() -> tuple[int, int]:
    wanted = "from 0x0600 to 0xfffe, with its 0x, and not that of a protocol that HOPPER knows"
    return (
        _read("HOPPER_IP_PROTOCOL", DEFAULTS[0], _PROTOCOLS, (), "from 148 to 254"),
        _read("HOPPER_ETHERTYPE", DEFAULTS[1], _ETHER_TYPES, _TAKEN_ETHER_TYPES, wanted),
    )
