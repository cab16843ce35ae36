"""The sender or the receiver of a question: a name, an address or a prefix, as the policy's hosts and networks."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from hopper.policy import Policy, values
from hopper.policy.addresses import any_address, is_mac
from hopper.policy.brownfield.networks import INTERNET, read_block, stand_ins
from hopper.policy.document import Scalar
from hopper.policy.model import Host, Networks
from hopper.policy.problems import quote
from hopper.protocol import address_text, is_group
from hopper.traffic.drafting.draft import name_for
from hopper.util import prefixes, prose
from hopper.util.errors import HopperError, suggest
from hopper.util.prefixes import Addresses, Directory

SOME_GATEWAY = "ITS-GATEWAY"
# By the size of an address: a public one that shares this many bytes with a node's is taken for the plant's own.
SITE_BYTES = {4: 2, 16: 6}


@dataclass(frozen=True)
class Side:
    """`word` names it in a policy, unless it `is_prefix` of several owners. `place` is its address or prefix as text.

    A `stranger` is the last of the `hosts`, and has what the policy lacks, under a name of our making. A `router` is a
    node that is no host, and so can have no flow. `parts` are the real prefixes that are meant by each stand-in, and
    `address` is the one that was asked about. `remarks` say whose that is, and why.
    """

    word: str
    hosts: tuple[Host, ...]
    place: str = ""
    stranger: Host | None = None
    router: bool = False
    is_prefix: bool = False
    parts: dict[bytes, list[bytes]] = field(default_factory=dict)
    address: bytes | None = None
    remarks: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.stranger or self.is_prefix:
            return self.place
        return f"{self.word} ({self.place})" if self.place else self.word

    def key_of(self, address: bytes) -> bytes:
        """The stand-in of a real address, if that is in a part of a network that is meant."""
        return self._stand_ins.find(address) or address

    def spelled(self, address: bytes) -> list[bytes]:
        return self.parts.get(address, [address])

    @cached_property
    def _stand_ins(self) -> Directory[bytes]:
        return Directory((prefix, stand_in) for stand_in, own in self.parts.items() for prefix in own)


def is_address(word: str) -> bool:
    return bool(is_mac(word) or re.fullmatch(r"[0-9.]+|[^/-]*:[^/-]*", word))


def is_block(word: str) -> bool:
    return bool(re.fullmatch(r"[0-9./-]+|.*:.*|internet", values.fold(word)))


def surrounding(policy: Policy, addresses: Addresses) -> list[Host]:
    """The networks whose prefixes, as written, have some of these."""
    return [host for host in policy.hosts.values() if any(block & addresses for block in host.blocks)]


def cut_out(policy: Policy, host: Host) -> Iterator[str]:
    """Of the networks that would have its addresses, were it not listed."""
    own = Addresses.of(policy.networks.all_spelled(host.addresses))
    if around := [one.name for one in surrounding(policy, own) if one.name != host.name and own - one.excepted]:
        yield f"{host.name} is listed by itself, so it is cut out of {prose.names(around)}, whose flows leave it out."


class Reader:
    """`barred` maps an address to the revoked host that had it. `sizes` are those of the service's addresses."""

    def __init__(self, policy: Policy, barred: Mapping[bytes, str], sizes: Collection[int]) -> None:
        self._policy, self._barred, self._sizes = policy, barred, sizes
        self._networks = Networks(policy.owners, policy.profiles, barred)
        self._known = dict(policy.hosts)
        for address, group in policy.groups.items():
            members = tuple(map(policy.hosts.__getitem__, group.members))
            self._known[group.name] = Host(group.name, 0, (address,), members=members)

    def router(self, word: str) -> Side | None:
        for name, given in self._policy.node_addresses.items():
            addresses = dict.fromkeys(address for address in given if len(address) != 6)
            meant = tuple(address for address in addresses if word in (name, address_text(address)))
            if meant and name not in self._policy.hosts:
                return replace(self._named(name, (Host(name, 0, meant),)), router=True)
        return None

    def side(self, word: str) -> Side:
        known = self._known.values()
        if hosts := tuple(host for host in known if word in (host.name, host.zone, *host.groups)):
            return self._named(word, hosts)
        if is_address(word):
            return self._address(any_address(word))
        if word in self._policy.profiles:
            raise HopperError(f"{quote(word)} only forwards; to send or receive, it must be under hosts too")
        if is_block(word):
            block = read_block(Scalar(0, word))
            return self._address(block.prefixes()[0]) if block.size == 1 else self._prefix(values.fold(word), block)
        names = {name for host in known for name in (host.name, host.zone, *host.groups) if name}
        advice = suggest(word, names, "give a name, an address or a prefix")
        raise HopperError(f"unknown host, group or zone {quote(word)}; {advice}")

    def _named(self, word: str, hosts: tuple[Host, ...]) -> Side:
        parts = {at: self._networks.spelled(at) for host in hosts if host.is_network for at in host.addresses}
        real = [prefix for host in hosts for at in host.addresses for prefix in parts.get(at, [at])]
        real = [prefix for prefix in real if len(prefix) != 6] or real
        return Side(word, hosts, address_text(real[0]) if len(real) == 1 else "", parts=parts)

    def _address(self, address: bytes) -> Side:
        """It stands for itself, unless the service needs its host's MAC address in place of IP, or the reverse."""
        policy, text, alone = self._policy, address_text(address), Addresses.of([address])
        if owner := next(
            (one for one in self._known.values() if address in one.addresses and not one.is_network), None
        ):
            usable = len(address) in self._sizes or (len(address) != 6 and 6 not in self._sizes)
            side = self._named(owner.name, (replace(owner, addresses=(address,)) if usable else owner,))
            return replace(side, address=address, remarks=() if owner.members else tuple(cut_out(policy, owner)))
        if node := next((name for name, one in policy.node_addresses.items() if address in one), None):
            raise HopperError(
                f"{text} belongs to {quote(node)}; to send or receive on it, give it that address under hosts"
            )
        if (stand_in := self._networks.key_of(address)) != address:
            network = replace(policy.hosts[policy.owners[stand_in]], addresses=(stand_in,))
            others = [one.name for one in surrounding(policy, alone) if one.name != network.name]
            remark = f"{text} is part of the network {network.name}"
            remark += f", and not of {prose.names(others)}." if others else "."
            return Side(network.name, (network,), text, parts={stand_in: [address]}, address=address, remarks=(remark,))
        host = Host(name_for(address), 0, (address,))
        if len(address) != 6 and not is_group(address) and (behind := self._way_to(alone)):
            host = replace(host, via=behind[0], port=behind[1])
        return Side(host.name, (host,), text, host, address=address, remarks=tuple(self._left_out(text, alone)))

    def _prefix(self, word: str, block: Addresses) -> Side:
        policy, cut = self._policy, self._networks.prefixes
        parts = {at: found for at, own in cut.items() if (found := (Addresses.of(own) & block).prefixes())}
        hosts = [
            replace(host, addresses=inside)
            for host in policy.hosts.values()
            if (inside := tuple(at for at in host.addresses if (at in parts if host.is_network else block.meets(at))))
        ]
        unusable = chain(policy.groups, *policy.node_addresses.values(), self._barred)
        rest = block - Addresses.of(chain(policy.owners, unusable, *parts.values()))
        remarks, stranger = list(self._left_out(word, block)), None
        if not rest and len(hosts) == 1:
            remarks += [f"All of {word} is in the network {hosts[0].name}."] * hosts[0].is_network
            return Side(hosts[0].name, tuple(hosts), word, parts=parts, remarks=tuple(remarks))
        if hosts:
            owners = prose.names([host.name for host in hosts]) + ", and others that the policy lacks" * bool(rest)
            remarks.insert(0, f"{word} has addresses of {owners}. Each has flows of its own.")
        if rest:
            stranger = self._new_network(word, block, rest, hosts)
            for at in stranger.addresses:
                parts[at] = [one for one in rest.prefixes() if len(prefixes.split(one)[0]) == len(at)]
            hosts.append(stranger)
        if not hosts:
            raise HopperError(f"{word} has only addresses of forwarders, delegates, groups or revoked hosts")
        return Side(word, tuple(hosts), word, stranger, is_prefix=True, parts=parts, remarks=tuple(remarks))

    def _new_network(self, word: str, block: Addresses, rest: Addresses, inside: list[Host]) -> Host:
        """It takes nothing from another network. Hosts and smaller networks are cut out of it anyway."""
        name, written = f"net-{re.sub('[^0-9a-z]+', '-', word).strip('-')}", block
        if any(one.size >= block.size and one & block for host in inside for one in host.blocks):
            free = block - Addresses.of(chain(*self._policy.networks.prefixes.values()))
            written = Addresses.of(filter(rest.meets, free.prefixes()))
        via, port = self._way_to(rest) or ((SOME_GATEWAY,), "")
        addresses = tuple(stand_ins(name, [rest], self._policy.owners))
        return Host(name, 0, addresses, via=via, port=port, blocks=(written,))

    def _left_out(self, word: str, asked: Addresses) -> Iterator[str]:
        """Why some of it is in no network, although one's prefixes have it."""
        around = surrounding(self._policy, asked)
        for network in around:
            if part := asked & network.excepted:
                what = f"A part of {word}" if asked - part else word
                yield f"{what} is under 'except' of {network.name}, so the flows of that network leave it out."
        for address, host in sorted(self._barred.items()) if around else ():
            if asked.meets(address):
                yield (
                    f"{address_text(address)} was an address of {host}, which was revoked, so no network takes it in. "
                    "Only a host that is listed with it ends that."
                )

    def _way_to(self, addresses: Addresses) -> tuple[tuple[str, ...], str] | None:
        """The likely delegates and port of what the policy lacks. None if nothing says that it is foreign."""
        hosts = self._policy.hosts.values()
        alike = [one for one in hosts if one.is_network and not addresses - Addresses(chain(*one.blocks))]
        if not alike and self._policy.isolates and self._is_foreign(addresses):
            public = [one for one in hosts if one.via and self._is_foreign(self._real(one))]
            alike = public or [replace(one, port="") for one in hosts if one.is_network]
        elif not alike:
            return None
        ways, ports = {one.via for one in alike}, {one.port for one in alike}
        return (ways.pop(), ports.pop() if len(ports) == 1 else "") if len(ways) == 1 else ((SOME_GATEWAY,), "")

    def _real(self, host: Host) -> Addresses:
        return Addresses.of(self._networks.all_spelled(host.addresses))

    def _is_foreign(self, addresses: Addresses) -> bool:
        return not addresses - INTERNET and bool(addresses - self._sites)

    @cached_property
    def _sites(self) -> Addresses:
        own = (at for host in self._policy.hosts.values() if host.is_node for at in host.addresses if len(at) != 6)
        starts = {(at[: SITE_BYTES[len(at)]], len(at)) for at in own}
        return Addresses.of(prefixes.join(start.ljust(size, b"\0"), 8 * (size - len(start))) for start, size in starts)
