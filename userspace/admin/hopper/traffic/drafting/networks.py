"""Divides blocks of addresses, which may overlap, into networks that do not, and finds a gateway for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from hopper.policy.brownfield.networks import INTERNET, read_block
from hopper.policy.document import Scalar
from hopper.policy.forwarders import exact_interface
from hopper.policy.problems import Problem, quote
from hopper.protocol import address_text
from hopper.traffic.drafting.draft import Draft, Party
from hopper.util import prefixes
from hopper.util.errors import HopperError
from hopper.util.prefixes import Addresses, Span

MAX_BLOCKS = 5000

# What a policy writes in one word, although it has gaps.
_WORDS = {word: read_block(Scalar(0, word)) for word in ("0.0.0.0/0", "::/0", "internet")}
_UNICAST = Addresses([*_WORDS["0.0.0.0/0"], *_WORDS["::/0"]])
_PLACEHOLDER = "a network needs a gateway; {!r} is a placeholder for it, so name the real one"
_PUBLIC = "a public address; if it lies outside the plant, give it 'via' and its gateway"


class Place(NamedTuple):
    via: Sequence[str] = ()
    port: str = ""


class Wish(NamedTuple):
    """A block that is to be a network. A `guessed` one yields to every other, and to the policy's networks."""

    block: Addresses
    name: str = ""
    review: Sequence[str] = ()
    guessed: bool = False
    place: Place = Place()


def block_in(option: str, text: str, word: str) -> Addresses:
    try:
        return read_block(Scalar(0, word.strip()))
    except Problem as problem:
        raise HopperError(f"{option} {quote(text)}: {problem.message}") from None


def is_public(address: bytes) -> bool:
    return INTERNET.meets(address)


def spelled_blocks(addresses: Addresses) -> Iterator[str]:
    """As `prefixes` and `except` take them."""
    for word, block in _WORDS.items():
        if not block - addresses:
            addresses -= block
            yield word
    for first, end in addresses:
        low, high = (Addresses([(at, at + 1)]).prefixes()[0] for at in (first, end - 1))
        if len(own := Addresses([(first, end)]).prefixes()) > 1:
            yield f"{address_text(low)}-{address_text(high)}"
        else:
            yield address_text(own[0]) + "/32" * (len(own[0]) == 4)


class Plan:
    """Each network of a plan lies wholly inside or wholly outside each block that was wished for."""

    def __init__(self, draft: Draft, gateways: Iterable[str]) -> None:
        self._draft = draft
        self._gateways = sorted(map(self._read_gateway, gateways), key=lambda given: given[0].size)
        self._old = [*draft.networks]
        self._inside: dict[tuple[Span, ...], list[Party]] = defaultdict(list)
        self._placeholder = ""
        self._index()

    def _read_gateway(self, text: str) -> tuple[Addresses, Place]:
        word, _, place = text.rpartition("=")
        name, _, port = (part.strip() for part in place.partition(":"))
        try:
            port = port and exact_interface(Scalar(0, port), "the port")
        except Problem as problem:
            raise HopperError(f"--gateway {quote(text)}: {problem.message}") from None
        if not name:
            raise HopperError(f"--gateway {quote(text)}: write it like edge, edge:wan0 or 10.8.0.0/16=edge")
        base = self._draft.base
        if base and self._draft.is_delegate(name):
            inside = base.profiles[name].inside
            if port and not any(fnmatchcase(port, pattern) for pattern in inside):
                raise HopperError(f"--gateway {quote(text)}: the inside ports of {name} are {', '.join(inside)}")
        return block_in("--gateway", text, word) if word else _UNICAST, Place([name], port)

    def _index(self) -> None:
        covers = ((one, one.cover) for one in self._draft.networks if one.cover)
        self._directory = prefixes.Directory((prefix, one) for one, cover in covers for prefix in cover.prefixes())

    def at(self, address: bytes) -> Party | None:
        """The network of an address that is no host's."""
        return None if address in self._draft.owners else self._directory.find(address)

    def inside(self, block: Addresses) -> list[Party]:
        return self._inside[tuple(block)]

    def divide(self, wishes: Iterable[Wish]) -> None:
        """Once, when the hosts that lie inside the blocks are known."""
        distinct: dict[tuple[Span, ...], Wish] = {}
        for wish in sorted(wishes, key=lambda wish: (wish.guessed, not wish.name)):
            distinct.setdefault(tuple(wish.block), wish)
        if len(distinct) > MAX_BLOCKS:
            raise HopperError(f"{len(distinct):,} different networks, and the limit is {MAX_BLOCKS:,}; split the files")
        self._place_hosts()
        wanted = sorted(distinct.values(), key=lambda wish: wish.block.size) if self._draft.parameters.sealed else []
        kept: dict[Party, Addresses] = {}
        for own, parent, cover in self._parts(wanted):
            if parent and parent not in kept:
                # One part stays the policy's network, which must not be left empty.
                party, kept[parent] = parent, cover
            else:
                party = self._network(own[0], parent, cover)
            for wish in own:
                self._inside[tuple(wish.block)].append(party)
        for parent, cover in kept.items():
            parent.cover = cover
        self._index()

    def _parts(self, wishes: list[Wish]) -> list[tuple[list[Wish], Party | None, Addresses]]:
        """The addresses that are in the same wishes and the same network of the policy. The least special are first."""
        layers = [wish.block & _UNICAST for wish in wishes] + [one.cover or Addresses() for one in self._old]
        edges: dict[int, set[int]] = defaultdict(set)
        for number, layer in enumerate([*layers, *(block for block, _ in self._gateways)]):
            for edge in (edge for span in layer for edge in span):
                edges[edge].add(number)
        parts: dict[tuple[tuple[int, ...], Party | None, int], list[Span]] = defaultdict(list)
        active: set[int] = set()
        for span in pairwise(sorted(edges)):
            active ^= edges[span[0]]
            parent = next((self._old[at - len(wishes)] for at in active if len(wishes) <= at < len(layers)), None)
            own = sorted(at for at in active if at < len(wishes))
            firm = [at for at in own if not wishes[at].guessed]
            gateway = 0 if parent else min((at for at in active if at >= len(layers)), default=0)
            if own or parent:
                parts[tuple(firm if firm or parent else own), parent, gateway].append(span)
        hosts = Addresses.of(self._draft.owners)
        found = [([wishes[at] for at in key[0]], key[1], Addresses(spans) - hosts) for key, spans in parts.items()]
        return sorted((part for part in found if part[2]), key=lambda part: (len(part[0]), -part[2].size))

    def _network(self, wish: Wish, parent: Party | None, cover: Addresses) -> Party:
        block = wish.block & _UNICAST
        sizes = sorted({len(prefixes.split(prefix)[0]) for prefix in cover.prefixes()})
        name = self._draft.free_name(
            wish.name or "net-" + re.sub("[.:/]+", "-", next(spelled_blocks(block)).replace("-", "-to-"))
        )
        party = Party(name, [*map(bytes, sizes)], review=[*wish.review], cover=cover, blocks=[block])
        if parent:
            party.addresses = [stand_in for stand_in in parent.addresses if len(stand_in) in sizes]
            if any(block.size >= other.size and other & cover for other in parent.blocks):
                party.blocks = [*_smaller_pieces(cover, parent.blocks)]
            _cut_out(party, parent)
        else:
            party.via, party.port = self._given(cover) or (wish.place if wish.place.via else self._guess(party))
        self._draft.networks.append(party)
        return party

    def _given(self, cover: Addresses, for_all: bool = True) -> Place | None:
        fitting = (given for given in self._gateways if for_all or given[0] is not _UNICAST)
        return next((place for block, place in fitting if not cover - block), None)

    def _guess(self, network: Party) -> Place:
        listed = (one for at, one in self._draft.owners.items() if not one.new and network.blocks[0].meets(at))
        devices = {Place(one.via) for one in listed if one.members is None}
        others = {Place(one.via, one.port) for one in self._old}
        for places, whose in ((devices, "the devices in it"), (others, "the policy's other networks")):
            if len(places) == 1 and (place := places.pop()).via:
                network.review.append(f"it was put behind {', '.join(place.via)}, like {whose}; check that")
                return place
        self._placeholder = self._placeholder or self._draft.free_name("gateway")
        network.review.append(_PLACEHOLDER.format(self._placeholder))
        return Place([self._placeholder])

    def _place_hosts(self) -> None:
        """A new host in a network is behind that network's gateway."""
        draft = self._draft
        has_private = any(len(at) != 6 and _UNICAST.meets(at) and not is_public(at) for at in draft.owners)
        for address, host in draft.owners.items():
            is_node = draft.base and host.name in draft.base.profiles
            if not host.new or host.members is not None or host.via or is_node or len(address) == 6:
                continue
            if parent := self._directory.find(address):
                _cut_out(host, parent)
            elif place := self._given(Addresses.of([address]), for_all=False):
                host.via, host.port = place
            elif has_private and is_public(address):
                host.review.append(_PUBLIC)


def _cut_out(part: Party, parent: Party) -> None:
    part.parent, part.via, part.port = parent, parent.via, parent.port
    part.review.append(f"it is cut out of {parent.name}, and gets a copy of its flows, but not its groups or tests")


def _smaller_pieces(cover: Addresses, blocks: Sequence[Addresses]) -> Iterator[Addresses]:
    """A policy gives an address to the smallest block that has it."""
    for block in sorted(blocks, key=lambda block: block.size):
        for first, end in cover & block:
            middle = (first + end) // 2 if end - first == block.size else first
            yield from filter(None, (Addresses([(first, middle)]), Addresses([(middle, end)])))
        cover -= block
