"""The name of one of a node's counters, which is the same in its answers and on the board."""

import struct

from hopper.domain import Domain
from hopper.protocol import Flow
from hopper.util import prefixes

# Where the node saw the packets. A delegate that judges its inside ports counts there too, before any NAT.
SENT, RECEIVED, INSIDE = WAYS = range(3)

_START = struct.Struct(">BBBBHBB")
_ADDRESS_SIZES = {1: 4, 2: 16, 3: 6}


def name_size(family: int) -> int:
    """A name starts with its family. Raises KeyError if there is no such family."""
    return _START.size + 2 * _ADDRESS_SIZES[family]


def read_name(name: bytes) -> tuple[Flow, int]:
    """The flow, whose ends may be prefixes, and the way."""
    family, flags, protocol, way, port, receiver_free, sender_free = _START.unpack_from(name)
    middle = _START.size + _ADDRESS_SIZES[family]
    receiver = prefixes.join(name[_START.size : middle], receiver_free)
    return Flow(receiver, prefixes.join(name[middle:], sender_free), protocol, port, flags), way


def stand_ins(domain: Domain) -> dict[bytes, bytes]:
    """What grants have for each prefix of a network, as it is cut now or in a live epoch."""
    cuttings = [*(epoch.prefixes for epoch in domain.epochs), domain.networks.prefixes]
    return {prefix: stand_in for cutting in cuttings for stand_in, own in cutting.items() for prefix in own}
