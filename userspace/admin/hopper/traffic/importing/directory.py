"""Who the names and addresses in imported files are."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hopper.policy import values
from hopper.policy.addresses import is_mac
from hopper.policy.problems import quote
from hopper.protocol import address_text, is_group
from hopper.traffic.drafting.draft import Draft, Party, is_usable
from hopper.traffic.importing.ports import ANY, Unclear
from hopper.util.errors import HopperError, closest

_MOST_COMPARED = 500
_ADDRESS_LIKE = re.compile(r"[0-9]{1,3}\.[0-9x*]{1,3}\.[0-9x*./ -]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:./]*", re.IGNORECASE)
EXCEPTING = re.compile(r"(?i)(^|[\s(,;])(!|(not|except|excluding|excl\.?|without|but|nicht|au(ss|ß)er|ohne|sauf)[\s:])")


class Reference(NamedTuple):
    """One side of a rule, as it was written. An address may be a network or a range."""

    name: str = ""
    addresses: tuple[str, ...] = ()
    zone: str = ""

    @property
    def is_anybody(self) -> bool:
        words = [values.fold(word) for word in self.addresses or [self.name]]
        return any(word in ANY or word.endswith("/0") for word in words)

    def __str__(self) -> str:
        return self.name or ", ".join(self.addresses) or self.zone


class Side(NamedTuple):
    """`words` are the names that a flow uses for the `parties`."""

    parties: list[Party]
    words: list[str]
    doubts: list[str]


def looks_like_address(text: str) -> bool:
    return bool(_ADDRESS_LIKE.fullmatch(text)) or is_mac(text)


def _span(text: str) -> tuple[bytes, bytes]:
    """The first and last address."""
    text = re.sub("[\u2010-\u2015]", "-", values.fold(text)).replace(" ", "")
    if is_mac(text):
        return (mac := bytes.fromhex(re.sub("[:.-]", "", text))), mac
    try:
        if "-" in text:
            low, _, high = text.partition("-")
            high = f"{low.rpartition('.')[0]}.{high}" if high.isdigit() else high
            return ipaddress.ip_address(low).packed, type(ipaddress.ip_address(low))(high).packed
        given = ipaddress.ip_interface(text)
    except ValueError:
        zeros = re.search(r"(^|\.)0[0-9]", text)
        advice = "leave out leading zeros, which some systems read as octal" if zeros else "write it like 10.0.1.10"
        raise Unclear(f"invalid address {quote(text)}; {advice}") from None
    # 10.0.1.10/24 is a host with its mask.
    is_network = given.ip == given.network.network_address
    return given.ip.packed, (given.network.broadcast_address if is_network else given.ip).packed


def _single(text: str) -> bytes | None:
    with suppress(Unclear):
        first, last = _span(text)
        if first == last and (is_usable(first) or is_group(first)):
            return first
    return None


class Directory:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._names = {name: Side(parties, [name], []) for name, parties in draft.names.items()}
        self._folded = {values.fold(name): name for name in self._names}
        self._zones: dict[str, list[Party]] = {}
        self._given: set[str] = set()

    def give(self, option: str, text: str) -> str:
        """Takes NAME=ADDRESS from the command line, where the address may be a name in the policy. Returns the name."""
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name:
            raise HopperError(f"{option} {quote(text)}: write it like plc-1=10.0.2.21")
        for word in value.split(","):
            if side := self._named(word.strip()):
                self._add(name, side.parties, side.words)
            elif address := _single(word):
                self._add(name, [self._host(name, [address], "")])
            else:
                raise HopperError(f"{option} {quote(text)}: {quote(word)} is no address of one host")
        self._given.add(values.fold(name))
        return name

    def meet(self, references: Iterable[Reference]) -> None:
        """Learns what any row says of a host, so that another may give only its name or only its address."""
        for one in sorted(references, key=lambda one: not one.name):
            if not (addresses := [address for text in one.addresses if (address := _single(text))]):
                continue
            # A name beside several addresses of a family, or beside others than before, is that of several hosts.
            apart = len({*map(len, addresses)}) < len(addresses)
            for own in [[address] for address in addresses] if apart else [addresses]:
                party = self._host(one.name, own, one.zone)
                if one.name and values.fold(one.name) not in self._given and not self._is_old(one.name):
                    self._add(one.name, [party])

    def _is_old(self, name: str) -> bool:
        return self._folded.get(values.fold(name), "") in self._draft.names

    def _host(self, name: str, addresses: list[bytes], zone: str) -> Party:
        draft = self._draft
        party = next((draft.owners[at] for at in addresses if at in draft.owners), None)
        side = self._named(name)
        if not party and side and (first := side.parties[0]).new and first.members is None:
            fits = not {*map(len, addresses)} & {*map(len, first.addresses)} and not any(map(is_group, addresses))
            party = first if fits and len(side.parties) == 1 else None
        party = party or draft.party(addresses[0], name)
        for address in addresses if party.new and party.members is None else ():
            if address not in draft.owners and not is_group(address):
                party.addresses.append(address)
                draft.owners[address] = party
        if zone and party.new and not party.zone and party.members is None and values.fold(zone) not in ANY:
            inside = self._zones.setdefault(values.fold(zone), [])
            # In one of the policy's zones, it would get every flow of that zone.
            party.zone = "" if self._is_old(zone) else inside[0].zone if inside else draft.free_name(zone)
            party.review += [f"not put in the zone {zone}, whose flows it would gain"] * (not party.zone and not inside)
            inside += [party] * (party not in inside)
        return party

    def _add(self, name: str, parties: list[Party], words: list[str] | None = None) -> None:
        key = self._folded.setdefault(values.fold(name), name)
        if key in self._draft.names:
            if not set(parties) <= set(self._draft.names[key]):
                raise HopperError(f"the policy has {quote(key)} with other addresses; choose another name")
            return
        side = self._names.setdefault(key, Side([], [], []))
        side.parties.extend([one for one in parties if one not in side.parties])
        side.words.extend([word for word in words or [one.name for one in parties] if word not in side.words])

    def _named(self, name: str) -> Side | None:
        return self._names.get(name) or self._names.get(self._folded.get(values.fold(name), ""))

    def knows(self, name: str) -> bool:
        return bool(self._named(name))

    def find(self, reference: Reference, denied: bool = False) -> Side:
        """Raises Unclear. A network in which no host is known is nobody if it is `denied`."""
        name, addresses, zone = reference
        if reference.is_anybody and zone and not reference._replace(name=zone, addresses=()).is_anybody:
            return self.find(Reference(zone=zone))._replace(doubts=[f"'any' was narrowed to the hosts known in {zone}"])
        if reference.is_anybody:
            raise Unclear("a flow names its hosts, and 'any' names none; list them")
        if addresses:
            return self._at(name, addresses, denied)
        if side := self._named(name or zone):
            several = len(side.parties) > 1 and not self._is_old(name or zone) and values.fold(name) not in self._given
            return side._replace(doubts=[f"{name} has several addresses in the files, and all were taken"] * several)
        if inside := self._zones.get(values.fold(name or zone)):
            return Side(inside, list(dict.fromkeys(one.zone or one.name for one in inside)), [])
        if EXCEPTING.search(name):
            raise Unclear("a flow cannot name all but some; list the hosts")
        match = closest(name or zone, self._names) if len(self._names) < _MOST_COMPARED else None
        advice = f"give --host {quote(f'{name or zone}=ADDRESS')}" + f", or did you mean {match!r}?" * bool(match)
        raise Unclear(f"no address is known for {quote(name or zone)}; {advice}")

    def _at(self, name: str, addresses: tuple[str, ...], denied: bool) -> Side:
        parties, doubts, named = list[Party](), [], set()
        for text in addresses:
            first, last = _span(text)
            if first == last:
                if first not in self._draft.owners:
                    raise Unclear(f"{quote(text)} cannot be a host's address")
                parties.append(self._draft.owners[first])
                named.add(first)
                continue
            inside = {
                at: one for at, one in self._draft.owners.items() if len(at) == len(first) and first <= at <= last
            }
            if not inside and not denied:
                raise Unclear(f"a flow names hosts, and none is known in {text}; give each with --host NAME=ADDRESS")
            parties += [one for one in inside.values() if denied or one.members is None]
            named |= inside.keys()
            doubts.append(f"{text} was narrowed to the hosts that are known in it")
        parties = list(dict.fromkeys(parties))
        for party in parties:
            if party.new and party.members is None and party.addresses[0][3:] == b"\xff":
                doubts.append(f"if {party.name} is a broadcast address, move it under multicast")
            if others := [address_text(at) for at in party.addresses if at not in named and len(at) != 6]:
                doubts.append(f"{party.name} also has {', '.join(others)}, which the flow takes in")
        if (side := self._named(name)) and named and set(side.parties).isdisjoint(parties):
            doubts.append(f"{name} has another address elsewhere; the one in this row was taken")
        return Side(parties, [party.name for party in parties], doubts)
