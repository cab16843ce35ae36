"""Who the names and addresses in imported files are."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from hopper.policy import values
from hopper.policy.brownfield.networks import INTERNET
from hopper.policy.problems import quote
from hopper.protocol import address_text, is_group
from hopper.traffic.drafting.draft import Draft, Party
from hopper.traffic.drafting.networks import Plan, Wish, spelled_blocks
from hopper.traffic.importing import references
from hopper.traffic.importing.ports import ANY, Unclear
from hopper.traffic.importing.references import EXCEPTING, Reference
from hopper.util.errors import HopperError, closest
from hopper.util.prefixes import Addresses

_MOST_COMPARED = 500
_EVERYWHERE = Addresses.parse("0.0.0.0/0", "2000::/3", "fc00::/7")


class Side(NamedTuple):
    """`words` are the names that a flow uses for the `parties`."""

    parties: list[Party]
    words: list[str]
    doubts: list[str]


@dataclass
class _Meaning:
    """Of a name or a zone. Who lies in its `blocks` is known only when every file has been read."""

    parties: list[Party] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    blocks: list[Addresses] = field(default_factory=list)

    def take(self, other: "_Meaning") -> None:
        self.parties += [one for one in other.parties if one not in self.parties]
        self.words += [word for word in other.words if word not in self.words]
        self.blocks += [block for block in other.blocks if [*block] not in map(list, self.blocks)]


def _is_internet(text: str) -> bool:
    return values.fold(text) == "internet"


class Directory:
    """First `give` and `meet` the names, then `settle` the networks, and only then `find` who is meant."""

    def __init__(self, draft: Draft, plan: Plan) -> None:
        self._draft, self._plan = draft, plan
        self._names = {name: _Meaning(parties, [name]) for name, parties in draft.names.items()}
        self._folded = {values.fold(name): name for name in self._names}
        self._zones: dict[str, _Meaning] = {}
        self._given: set[str] = set()
        self._wishes: list[Wish] = []
        self._hosts_in: dict[tuple[tuple[int, int], ...], dict[bytes, Party]] = {}

    def give(self, option: str, text: str) -> str:
        """Takes NAME=ADDRESS from the command line, where the address may be a name in the policy. Returns the name."""
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name:
            raise HopperError(f"{option} {quote(text)}: write it like plc-1=10.0.2.21")
        for word in map(str.strip, value.split(",")):
            if meaning := self._named(word):
                self._add(name, meaning)
            elif address := references.single(word):
                host = self._host(name, [address], "")
                self._add(name, _Meaning([host], [host.name]))
            elif block := INTERNET if _is_internet(word) else references.block(word):
                self._wishes.append(Wish(block, "internet" if block is INTERNET else name))
                self._add(name, _Meaning(blocks=[block]))
            else:
                raise HopperError(f"{option} {quote(text)}: {quote(word)} is no address, prefix or name in the policy")
        self._given.add(values.fold(name))
        return name

    def meet(self, found: Iterable[Reference]) -> None:
        """Learns what any row says of a host, so that another may give only its name or only its address."""
        for one in sorted(found, key=lambda one: not one.name):
            is_ours = one.name and values.fold(one.name) not in self._given and not self._is_old(one.name)
            addresses = [address for text in one.addresses if (address := references.single(text))]
            # A name beside several addresses of a family, or beside others than before, is that of several hosts.
            apart = len({*map(len, addresses)}) < len(addresses)
            for own in filter(None, [[address] for address in addresses] if apart else [addresses]):
                party = self._host(one.name, own, one.zone)
                if is_ours:
                    self._add(one.name, _Meaning([party], [party.name]))
            for block in filter(None, map(references.block, one.addresses)):
                self._wishes.append(Wish(block, one.name if is_ours else ""))
                if is_ours:
                    self._add(one.name, _Meaning(blocks=[block]))
                if one.zone and values.fold(one.zone) not in ANY:
                    self._zones.setdefault(values.fold(one.zone), _Meaning()).take(_Meaning(blocks=[block]))

    def settle(self, found: list[Reference]) -> None:
        """With the sides of every rule."""
        self.meet(found)
        for meaning in (one for name, one in self._names.items() if values.fold(name) not in self._given):
            # A host's name beside a subnet only says where the host lies.
            meaning.blocks = [block for block in meaning.blocks if not _holds(block, meaning.parties)]
        if any(_is_internet(word) for one in found for word in (one.name, one.zone)):
            self._wishes.append(Wish(INTERNET, "internet"))
        if any(one.is_anybody for one in found):
            self._wishes.append(Wish(_EVERYWHERE, "anywhere"))
        self._plan.divide(self._wishes)

    def _is_old(self, name: str) -> bool:
        return self._folded.get(values.fold(name), "") in self._draft.names

    def _host(self, name: str, addresses: list[bytes], zone: str) -> Party:
        draft = self._draft
        party = next((draft.owners[at] for at in addresses if at in draft.owners), None)
        side = self._named(name)
        if not party and side and side.parties and (first := side.parties[0]).new and first.members is None:
            fits = not {*map(len, addresses)} & {*map(len, first.addresses)} and not any(map(is_group, addresses))
            party = first if fits and len(side.parties) == 1 else None
        party = party or draft.party(addresses[0], name)
        for address in addresses if party.new and party.members is None else ():
            if address not in draft.owners and not is_group(address):
                party.addresses.append(address)
                draft.owners[address] = party
        if zone and party.new and not party.zone and party.members is None and values.fold(zone) not in ANY:
            inside = self._zones.setdefault(values.fold(zone), _Meaning()).parties
            # In one of the policy's zones, it would get every flow of that zone.
            party.zone = "" if self._is_old(zone) else inside[0].zone if inside else draft.free_name(zone)
            party.review += [f"not put in the zone {zone}, whose flows it would gain"] * (not party.zone and not inside)
            inside += [party] * (party not in inside)
        return party

    def _add(self, name: str, meaning: _Meaning) -> None:
        key = self._folded.setdefault(values.fold(name), name)
        if key not in self._draft.names:
            self._names.setdefault(key, _Meaning()).take(meaning)
        elif meaning.blocks or not set(meaning.parties) <= set(self._draft.names[key]):
            raise HopperError(f"the policy has {quote(key)} already; choose another name, or leave the option out")

    def _named(self, name: str) -> _Meaning | None:
        return self._names.get(name) or self._names.get(self._folded.get(values.fold(name), ""))

    def knows(self, name: str) -> bool:
        return bool(self._named(name))

    def find(self, reference: Reference, denied: bool = False) -> Side:
        """Raises Unclear. What is `denied` is taken at its widest, and may be nobody."""
        name, addresses, zone = reference
        if reference.is_anybody:
            return self._anybody(name, zone)
        if addresses:
            return self._at(name, addresses, denied)
        word = name or zone
        if meaning := self._named(word):
            is_sure = self._is_old(word) or values.fold(word) in self._given
            side = self._side(meaning, denied)
            if len(meaning.parties) + len(meaning.blocks) > 1 and not is_sure:
                side.doubts.append(f"{word} has several addresses in the files, and all were taken")
            return side
        if meaning := self._zones.get(values.fold(word)):
            words = [one.zone or one.name for one in meaning.parties]
            return self._side(_Meaning(meaning.parties, words, meaning.blocks), denied)
        if _is_internet(word):
            return self._side(_Meaning(blocks=[INTERNET]), denied)
        if EXCEPTING.search(name):
            raise Unclear("a flow cannot name all but some; list the hosts, or deny the others in a row above")
        match = closest(word, self._names) if len(self._names) < _MOST_COMPARED else None
        advice = f"give --host {quote(f'{word}=ADDRESS')}" + f", or did you mean {match!r}?" * bool(match)
        raise Unclear(f"no address is known for {quote(word)}; {advice}")

    def _anybody(self, name: str, zone: str) -> Side:
        """A name or a zone beside `any` says more than that does."""
        if zone and values.fold(zone) not in ANY:
            side, doubt = self.find(Reference(zone=zone)), f"'any' was narrowed to what is known in {zone}"
        elif self._named(name) or _is_internet(name):
            side, doubt = self.find(Reference(name)), f"'any' was narrowed to {name}"
        else:
            side, doubt = self._side(_Meaning(blocks=[_EVERYWHERE])), "'any' is every host and every other address"
        side.doubts.append(doubt)
        return side

    def _at(self, name: str, addresses: tuple[str, ...], denied: bool) -> Side:
        meaning, named, usual = _Meaning(), set(), self._named(name)
        for text in addresses:
            if isinstance(found := references.read(text), Addresses):
                meaning.blocks.append(found)
            elif not (party := self._draft.owners.get(found)):
                raise Unclear(f"{quote(text)} cannot be a host's address")
            elif found not in party.addresses and not denied:
                raise Unclear(f"{text} is not among the addresses of the host {party.name}; add it there")
            else:
                meaning.take(_Meaning([party], [party.name]))
                named.add(found)
        if usual and not denied and not named and any(_holds(block, usual.parties) for block in meaning.blocks):
            side = self._side(usual)
            return side._replace(doubts=[f"{', '.join(addresses)} was narrowed to {name}, which lies in it"])
        side = self._side(meaning, denied)
        for party in meaning.parties:
            if party.new and party.members is None and party.addresses[0][3:] == b"\xff":
                side.doubts.append(f"if {party.name} is a broadcast address, move it under multicast")
            side.doubts.extend(_others(party, named))
        if usual and (named or usual.parties) and set(self._side(usual, True).parties).isdisjoint(side.parties):
            side.doubts.append(f"{name} has another address elsewhere; the one in this row was taken")
        return side

    def _side(self, meaning: _Meaning, denied: bool = False) -> Side:
        """A policy cuts hosts and smaller networks out of a network, so a firewall's rule must name those too."""
        more, doubts = self._draft.parts_of(meaning.parties), []
        for block in meaning.blocks:
            hosts = self._within(block, denied)
            if not (networks := self._plan.inside(block)) and not hosts and not denied:
                cause = "a network" if self._draft.parameters.sealed else "a host, and the policy's suite no networks"
                raise Unclear(f"{_shown(block)} has no address for {cause}")
            if not self._draft.parameters.sealed:
                doubts.append(f"{_shown(block)} was narrowed to its known hosts, since the suite has no networks")
            more += [*hosts.values(), *networks]
            doubts += [doubt for host in dict.fromkeys(hosts.values()) for doubt in _others(host, hosts)]
        for block in (block for one in meaning.parties if denied for block in one.blocks):
            more += [*self._within(block, denied).values()]
            more += [one for one in self._draft.networks if one.cover and one.cover & block]
        more = [one for one in dict.fromkeys(more) if one not in meaning.parties]
        return Side([*meaning.parties, *more], [*dict.fromkeys([*meaning.words, *(one.name for one in more)])], doubts)

    def _within(self, block: Addresses, denied: bool) -> dict[bytes, Party]:
        if (key := tuple(block)) not in self._hosts_in:
            self._hosts_in[key] = {at: one for at, one in self._draft.owners.items() if block.meets(at)}
        nodes = self._draft.base.profiles if self._draft.base else {}
        return {
            at: one
            for at, one in self._hosts_in[key].items()
            # A subnet is no reason to make a host of a forwarder.
            if denied or (one.members is None and at in one.addresses and not (one.new and one.name in nodes))
        }


def _holds(block: Addresses, hosts: list[Party]) -> bool:
    return bool(hosts) and all(not host.cover and any(map(block.meets, host.addresses)) for host in hosts)


def _shown(block: Addresses) -> str:
    return ", ".join(spelled_blocks(block))


def _others(host: Party, named: Container[bytes]) -> list[str]:
    others = [address_text(at) for at in host.addresses if at not in named and len(at) != 6]
    return [f"{host.name} also has {', '.join(others)}, which the flow takes in"] * bool(others)
