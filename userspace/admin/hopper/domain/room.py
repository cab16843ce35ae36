"""Whether each node has room for its bundle in the middle of a rekey, when that holds two epochs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from hopper.bundle import MAX_SIZE, encode, layout
from hopper.domain import note
from hopper.domain.abilities import Room
from hopper.domain.issuer import Issuer
from hopper.domain.model import Domain
from hopper.policy import channels
from hopper.protocol import KEY_SIZE

# The default of HOPPER_BPF_ENTRIES, for a delegate or a host in BPF that has not said otherwise.
BPF_DEFAULT = Room(entries=131072)
_SEQUENCE_SIZE = 8

# For each field of a room: what it counts, and the remedy.
_LIMITS = {
    "storage": ("bytes to store its bundle", "give it fewer flows or MACs, or larger sectors in its storage_partition"),
    "memory": ("bytes of memory for its bundle", "give it fewer flows or MACs, or raise CONFIG_HOPPER_BUNDLE_ROOM"),
    "entries": (
        "entries in its BPF table of keys",
        "narrow its port ranges, use tcp/any or udp/any, or raise HOPPER_BPF_ENTRIES",
    ),
    "senders": ("places for senders", "let fewer addresses send to it, or raise CONFIG_HOPPER_SENDERS"),
    "flows_per_sender": (
        "places for the flows of one sender",
        "permit fewer ports to it, or raise CONFIG_HOPPER_FLOWS_PER_SENDER",
    ),
    "macs": ("MACs in a tag", "lower 'macs' under 'crypto', or raise CONFIG_HOPPER_MACS"),
}


class Overflow(NamedTuple):
    """`limit` names a field of the room. An `assumed` room is the default, which the node has not confirmed."""

    node: str
    limit: str
    need: int
    room: int
    assumed: bool

    def __str__(self) -> str:
        what, remedy = _LIMITS[self.limit]
        when = " during a rekey" * (self.limit in ("storage", "memory", "entries"))
        room = f"{self.room:,}{' by default' * self.assumed}"
        return f"{self.node} needs {self.need:,} {what}{when}, and has {room}; {remedy}"


@dataclass
class _Share:
    """One epoch's records for one node."""

    addresses: int = 0
    groups: int = 0
    flows: int = 0
    encrypting_pairs: int = 0
    revoked: int = 0
    expiring: int = 0


class Needs:
    """What the nodes of one state of a domain need, in the terms of a room. No data key is derived for this."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self._holders = domain, cache(domain.holders_of)

    def of(self, node: str, room: Room, passing: bool = False) -> Room:
        """Only for the limits that `room` has. With `passing`, also what a revocation or a stage takes for a while."""
        share = self._share(node)
        # A node revokes an expired flow in both epochs, and in both forms if the suite can encrypt.
        forms = 1 + self.domain.settings.parameters.sealed
        extra = share.revoked + 2 * forms * share.expiring if passing else 0
        size = self._size(node, share, passing) if room.memory or 0 < room.storage < MAX_SIZE else 0
        # The table holds the bundle in force and the next one side by side.
        per_epoch = share.addresses + share.groups + share.flows + share.encrypting_pairs
        senders = self._senders(node) if room.senders or room.flows_per_sender else Counter()
        return Room(
            storage=size,
            memory=size + 2 * _SEQUENCE_SIZE * share.flows,
            entries=2 * (share.addresses + 2 * per_epoch + extra),
            senders=len(senders),
            flows_per_sender=max(senders.values(), default=0),
            macs=self.domain.settings.parameters.macs,
        )

    def overflows(self, node: str, room: Room, passing: bool = False) -> Iterator[Overflow]:
        need = self.of(node, room, passing)
        for limit in _LIMITS:
            if 0 < getattr(room, limit) < getattr(need, limit):
                yield Overflow(node, limit, getattr(need, limit), getattr(room, limit), room is BPF_DEFAULT)

    def _size(self, node: str, share: _Share, passing: bool) -> int:
        domain, header = self.domain, layout.RECORD.size
        parameters, bundle = domain.settings.parameters, self._issuer.bundle(node, numbers=())
        bundle = replace(bundle, control=[], note=bytes(note.MAX_SIZE))
        if not passing:
            bundle = replace(bundle, stage="observe", exempt=[], unready=[])

        def epoch(macs: int, keys: int, share: _Share) -> int:
            # Any class may draw every root key in a later epoch.
            roots = macs * (header + layout.ROOT.size) * (node in domain.forwarders)
            starts = share.addresses * layout.ADDRESS.size + share.groups * layout.GROUP.size
            records = share.addresses + share.groups + share.flows
            keyed = records * (header + keys * KEY_SIZE) + starts + share.flows * layout.FLOW.size
            return header + layout.EPOCH.size + roots + keyed

        controls = [parameters, *(one.parameters for one in domain.control.epochs)]
        control = max(epoch(one.macs, one.keys, _Share(addresses=1, flows=1)) for one in controls)
        revoked = share.revoked * (header + layout.FLOW.size) * passing
        return len(encode(bundle)) + 2 * (epoch(parameters.macs, parameters.keys, share) + control) + revoked

    def _senders(self, node: str) -> Counter[bytes]:
        found: Counter[bytes] = Counter()
        for sender, count in self._received.get(node, ()):
            found[sender] += count
        return found

    @cached_property
    def _issuer(self) -> Issuer:
        return Issuer(self.domain)

    def _share(self, node: str) -> _Share:
        domain = self.domain
        held = (host for host in domain.hosts_of(node) if node in domain.holders(host))
        count = sum(len(domain.spelled(address)) for host in held for address in domain.addresses[host])
        return replace(self._shares[node], addresses=count)

    @cached_property
    def _received(self) -> dict[str, list[tuple[bytes, int]]]:
        found: dict[str, list[tuple[bytes, int]]] = {}
        for (receiver, sender), granted in self.domain.grants.items():
            for node in self._holders(receiver) if self._holders(sender) else ():
                found.setdefault(node, []).extend((one, channels.count(granted)) for one in self.domain.spelled(sender))
        return found

    @cached_property
    def _shares(self) -> dict[str, _Share]:
        """Without the addresses, so that it takes no longer than the flows that are loaded."""
        domain, found = self.domain, defaultdict[str, _Share](_Share)
        for address in domain.groups:
            for node in self._holders(address):
                found[node].groups += 1
        for pair, granted in domain.grants.items():
            for node in self._holders(pair[1]) if self._holders(pair[0]) else ():
                found[node].flows += channels.count(granted) * domain.networks.ways(pair)
                found[node].encrypting_pairs += (pair in domain.encrypted) * domain.networks.ways(pair)
        for one in domain.expiring or ():
            for node in self._holders(one.receiver):
                found[node].expiring += channels.count(one.channels) * domain.networks.ways((one.receiver, one.sender))
        for epoch in domain.epochs:
            for pair in epoch.revoked:
                for node in self._holders(pair[0]) if pair[0] in domain.owners or pair[0] in domain.groups else ():
                    found[node].revoked += channels.count(domain.refused(epoch, pair)) * epoch.ways(pair)
        return found


def rooms(domain: Domain, in_bpf: Collection[str] = ()) -> list[tuple[str, Room]]:
    """Those that a policy can outgrow, one for each kind of installation. `in_bpf` are hosts that have no module."""
    readers = domain.readers if domain.settings.controller else ()
    said = {(one.node, one.abilities.room): None for one in readers if one.node in domain.nodes}
    found = [(node, room) for node, room in said if room and room not in (Room(), Room(storage=MAX_SIZE))]
    told = {node for node, room in said if room}
    for node, profile in domain.nodes.items():
        if (profile.outside or node in in_bpf) and (node not in told or (node, None) in said):
            found.append((node, BPF_DEFAULT))
    return [(node, room) for node, room in found if node not in domain.revoked_nodes]


def passing(domain: Domain, nodes: Collection[str], in_bpf: Collection[str]) -> list[Overflow]:
    """What does not fit these nodes, with what is revoked or will be. Only their flows need be loaded."""
    needs, own = Needs(domain), [(node, room) for node, room in rooms(domain, in_bpf) if node in nodes]
    return [one for node, room in own for one in needs.overflows(node, room, passing=True)]


def judge(old: Domain | None, new: Domain, in_bpf: Collection[str]) -> tuple[list[Overflow], list[Overflow]]:
    """What the change makes worse, and what else does not fit.

    A room is only the node's own word, so it can stand in the way of nothing but the growth of that node's share.
    """
    before, after = Needs(old) if old else None, Needs(new)
    worse, others = [], []
    for node, room in rooms(new, in_bpf):
        lasting = {one.limit: one for one in after.overflows(node, room)}
        had = before.of(node, room) if lasting and before and node in before.domain.nodes else Room()
        grown = [one for one in lasting.values() if one.need > getattr(had, one.limit)]
        worse += grown
        others += [] if grown else list(after.overflows(node, room, passing=True))
    return worse, others
