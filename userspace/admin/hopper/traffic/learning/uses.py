"""Who has used which service, in a table of bounded size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from hopper.policy.channels import Run
from hopper.policy.services import ANY_PORT_REPLY, NO_REPLY, SAME_PORT_REPLY
from hopper.protocol import ANY_PORT, ETHERNET, ICMP, ICMPV6, TCP, UDP

MAX_USES = 40_000
SCAN = 16  # targets that one client has probed

Fact = TypeVar("Fact")

# What became of a conversation. Of several, the best counts.
ORPHANED, UNANSWERED, REFUSED, ABANDONED, ONE_WAY, HALF_SEEN, IDLE, ANSWERED = range(8)

# The weakest grounds for a guess.
LOWER_PORT, FIRST_WORD = "the lower port alone", "who spoke first"

MOVED = "the server moved the session to this port; if it draws the port anew each time, permit udp/any"

# Traceroute takes the next port for each probe. A target has TRACED in place of all these.
TRACEROUTE, TRACED = Run(UDP, 0, 33434, 33534), -2

ICMP_REQUESTS = {(ICMP, 0): 8, (ICMP, 14): 13, (ICMPV6, 129): 128}

_GROUP_PROTOCOLS = {2: "igmp", 112: "vrrp"}
_LEGACY_TYPES = {
    **{(ETHERNET, 0x0806): "arp", (ETHERNET, 0x88CC): "lldp", (ETHERNET, 0x88F7): "ptp"},
    # Between switches: LACP, 802.1X, MRP, and the supervision of PRP and HSR.
    **{(ETHERNET, number): f"ether/{number:#06x}" for number in (0x8809, 0x888E, 0x88E3, 0x88FB)},
    **{(ICMP, number): "icmp-errors" for number in (3, 11, 12)},
    **{(ICMPV6, number): "icmp-errors" for number in (1, 2, 3, 4)},
    **{(ICMPV6, number): "mld" for number in (130, 131, 132, 143)},
    **{(ICMPV6, number): "nd" for number in (133, 134, 135, 136)},
}
DHCP_PORTS = {4: (67, 68), 16: (547, 546)}  # the server's and the client's, by the size of an address


class Target(NamedTuple):
    client: bytes
    server: bytes
    protocol: int
    port: int

    @property
    def service(self) -> Run:
        """Port 0 is what an encrypted flow for any port shows."""
        is_wide = self.protocol in (TCP, UDP) and not self.port
        return TRACEROUTE if self.port == TRACED else Run(self.protocol, ANY_PORT * is_wide, self.port, self.port)


class Translation(NamedTuple):
    """A NAT has shown `face` to `peer` in place of `hidden`."""

    hidden: bytes
    face: bytes
    peer: bytes


@dataclass(slots=True)
class Use:
    """`guess` says how the server's side was guessed, and is empty if it is known.

    `doubt` says what else was odd. `translated` counts the conversations that a NAT has held for somebody else.
    """

    outcome: int
    packets: int
    conversations: int = 1
    first: int = 0
    last: int = 0
    guess: str = ""
    any_port: bool = False
    encrypted: bool = False
    doubt: str = ""
    translated: int = 0

    def add(self, other: "Use") -> None:
        self.outcome, self.guess = max(self.outcome, other.outcome), self.guess and other.guess
        self.packets += other.packets
        self.conversations += other.conversations
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.any_port |= other.any_port
        self.encrypted |= other.encrypted
        self.doubt = self.doubt or other.doubt
        self.translated += other.translated

    @property
    def is_probe(self) -> bool:
        """Whether a scan would leave the same trace."""
        return self.outcome < ONE_WAY or (self.outcome < IDLE and self.packets <= 3)

    @property
    def reply(self) -> str:
        # A moved session is answered on the flow that opened it. With a reply of its own, the server would tag its
        # first answer as that, before the client has asked this port, and it would be dropped as unsolicited.
        if self.any_port:
            return ANY_PORT_REPLY
        return NO_REPLY if self.outcome == ONE_WAY or self.doubt == MOVED else SAME_PORT_REPLY

    def prober(self, target: Target) -> bytes:
        """A scan from a well-known port looks like answers."""
        return target.server if self.outcome == ORPHANED else target.client


# A server and one of its ports, or None for all of them.
Door = tuple[bytes, int | None]


class Probes(NamedTuple):
    """How many targets each client has probed, and how many clients each server. `steady` hosts did more than that."""

    by_client: Counter[bytes]
    by_server: Counter[Door]
    steady: set[bytes]

    def crowd(self, target: Target) -> int:
        """Among how many it is. A flood that changes its port is told by its senders, which are seen nowhere else."""
        strangers = 0 if target.client in self.steady else self.by_server[target.server, None]
        return max(self.by_server[target.server, target.port], strangers)

    def doors(self, target: Target, use: Use) -> list[Door]:
        """What a probe counts for. One client that scans a server is no crowd."""
        return [(target.server, target.port), (target.server, None)][: 1 + (self.by_client[use.prober(target)] < SCAN)]


@dataclass
class Traffic:
    """What found no room: `forgotten` and `flooded` count probes, by client and by server, and `lost` the rest."""

    uses: dict[Target, Use] = field(default_factory=dict)
    forgotten: Counter[bytes] = field(default_factory=Counter)
    flooded: Counter[Door] = field(default_factory=Counter)
    lost: int = 0
    duration: int = 0  # of the longest capture
    legacy: dict[str, int] = field(default_factory=dict)  # the most packets in a second from one sender
    members: set[tuple[bytes, bytes]] = field(default_factory=set)  # group and member
    broadcasts: set[bytes] = field(default_factory=set)
    servers: set[bytes] = field(default_factory=set)  # of DHCP, and its relays
    leases: set[bytes] = field(default_factory=set)
    claims: set[tuple[bytes, bytes]] = field(default_factory=set)  # ARP's MAC and IP address
    sent_for: dict[bytes, set[bytes]] = field(default_factory=dict)  # a few IP addresses for each MAC address
    translations: set[Translation] = field(default_factory=set)
    free_bits: dict[bytes, int] = field(default_factory=dict)  # of the addresses that tags show to be in networks
    places: dict[bytes, set[tuple[str, str]]] = field(default_factory=dict)  # the delegates and ports of a sender
    ignored: Counter[str] = field(default_factory=Counter)  # packets that need no flow, by kind
    names: dict[tuple[int, int], str] = field(default_factory=dict)  # of ports that gave their protocol away
    unfit: Counter[str] = field(default_factory=Counter)  # packets that no flow can carry, by cause

    def add(self, target: Target, use: Use) -> None:
        if held := self.uses.get(target):
            held.add(use)
            return
        self.uses[target] = use
        if len(self.uses) > MAX_USES:
            self._make_room()

    def probes(self) -> Probes:
        probed = [(target, use) for target, use in self.uses.items() if use.is_probe]
        steady = {address for target, use in self.uses.items() if not use.is_probe for address in target[:2]}
        found = Probes(self.forgotten.copy(), self.flooded.copy(), steady)
        found.by_client.update(use.prober(target) for target, use in probed)
        found.by_server.update(door for target, use in probed for door in found.doors(target, use))
        return found

    def _make_room(self) -> None:
        """Scans and floods go first, so that they cannot push out a lone datagram of somebody else."""
        probes = self.probes()

        def worth(target: Target) -> tuple[int, int]:
            use = self.uses[target]
            return -max(probes.by_client[use.prober(target)], probes.crowd(target)) * use.is_probe, use.packets

        for target in sorted(self.uses, key=worth)[: MAX_USES // 2]:
            if (use := self.uses.pop(target)).is_probe:
                self.forgotten[use.prober(target)] += 1
                for door in probes.doors(target, use):
                    self.flooded[door] += 1
            else:
                self.lost += 1
        self.forgotten = Counter(dict(self.forgotten.most_common(MAX_USES // 40)))
        self.flooded = Counter(dict(self.flooded.most_common(MAX_USES // 40)))


def remember(held: set[Fact], facts: Iterable[Fact]) -> None:
    if len(held) < MAX_USES:
        held.update(facts)


def without_answer(protocol: int, port: int) -> int:
    """The outcome for anything but TCP. Only an ICMP request is known to want an answer."""
    return UNANSWERED if protocol in (ICMP, ICMPV6) and port in ICMP_REQUESTS.values() else ONE_WAY


def legacy_kind(receiver: bytes, protocol: int, port: int, to_group: bool) -> str | None:
    """The legacy rule that is meant for a packet to this port, or of this ICMP type or EtherType."""
    if protocol == UDP:
        return "dhcp" if port in DHCP_PORTS[len(receiver)] else "ptp" if to_group and port in (319, 320) else None
    if protocol == ETHERNET and not port:
        return "stp" if receiver.startswith(b"\x01\x80\xc2\0\0") else None
    return (
        _GROUP_PROTOCOLS[protocol] if to_group and protocol in _GROUP_PROTOCOLS else _LEGACY_TYPES.get((protocol, port))
    )
