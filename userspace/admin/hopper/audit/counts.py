"""What the nodes' flow counts say of a rule, and of a conduit."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from hopper.audit.plant import Plant
from hopper.policy.model import Host, Rule
from hopper.policy.services import ANY_PORT_REPLY, NO_REPLY, SAME_PORT_REPLY
from hopper.state.flows import History, PairUse, Use, total

_REPLIES = NO_REPLY, SAME_PORT_REPLY, ANY_PORT_REPLY
_PACKED = struct.Struct("2Q5d")
# A compromised node can report counts whose sum is more.
_MOST = 2**64 - 1

_Key = TypeVar("_Key")


class Uses(Mapping[_Key, Use]):
    """Packed, which takes a third of the memory."""

    def __init__(self) -> None:
        self._packed: dict[_Key, bytes] = {}

    def __setitem__(self, key: _Key, use: Use) -> None:
        times = (math.nan if time is None else time for time in (use.last, use.since, use.until))
        figures = min(use.packets, _MOST), min(use.bytes, _MOST), use.packets_per_second, use.bytes_per_second
        self._packed[key] = _PACKED.pack(*figures, *times) + use.unknown.encode()

    def __getitem__(self, key: _Key) -> Use:
        packets, size, packet_rate, byte_rate, *times = _PACKED.unpack_from(packed := self._packed[key])
        last, since, until = (None if math.isnan(time) else time for time in times)
        return Use(packets, size, packet_rate, byte_rate, last, since, until, packed[_PACKED.size :].decode())

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def parts(plant: Plant, history: History, rule: Rule, pairs: list[PairUse]) -> dict[str, dict[str, Use]]:
    """The use of each of its services, senders and receivers, where it has several."""
    found, services = {}, plant.services(rule)
    if len(services) > 1:
        found["services"] = {word: history.of_rule(replace(rule, services=runs)).use for word, runs in services.items()}
    for part, side in (("senders", 0), ("receivers", 1)):
        uses: dict[str, list[Use]] = {}
        for pair in pairs:
            uses.setdefault((pair.sender, pair.receiver)[side], []).append(pair.use)
        if len(uses) > 1:
            found[part] = {name: total(own) for name, own in uses.items()}
    return found


def of_conduits(history: History, rules: Iterable[Rule], zone_of: dict[str, str]) -> Uses[tuple[str, str]]:
    """A packet counts once, however many rules grant it."""
    found = Uses[tuple[str, str]]()
    for sender, receiver, granting in pairs_of(rules):
        if use := history.of_pair(_joined(granting), sender, receiver):
            for zone in {zone_of[host.name] for host in receiver.members or (receiver,) if host is not sender}:
                ends = zone_of[sender.name], zone
                found[ends] = total([found[ends], use]) if ends in found else use
    return found


def pairs_of(rules: Iterable[Rule]) -> Iterator[tuple[Host, Host, list[Rule]]]:
    """Each sender with each of its receivers, and the rules that join the two. A sender's pairs come together."""
    senders: dict[str, Host] = {}
    sending: dict[str, list[Rule]] = {}
    for rule in rules:
        for host in rule.senders:
            senders[host.name] = host
            sending.setdefault(host.name, []).append(rule)
    for sender, own in zip(senders.values(), sending.values(), strict=True):
        receivers: dict[str, tuple[Host, list[Rule]]] = {}
        for rule in own:
            for host in rule.receivers:
                receivers.setdefault(host.name, (host, []))[1].append(rule)
        yield from ((sender, host, granting) for host, granting in receivers.values() if host is not sender)


def _joined(rules: list[Rule]) -> Rule:
    if len(rules) == 1:
        return rules[0]
    services = tuple(dict.fromkeys(service for rule in rules for service in rule.services))
    return replace(rules[0], services=services, reply=max((rule.reply for rule in rules), key=_REPLIES.index))
