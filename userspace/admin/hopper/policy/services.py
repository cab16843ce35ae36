"""Services: what `tcp/502` or `ping` means, and which channels it opens each way."""

import copy
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hopper.policy import channels, values
from hopper.policy.channels import PROTOCOL_NAMES, Channels, Run
from hopper.policy.document import Node
from hopper.policy.ethernet import ether_type
from hopper.policy.problems import Limit, Log, Problem, quote
from hopper.protocol import ANY_PORT, ETHER_NAMES, ETHERNET, FORBIDDEN_PROTOCOLS, ICMP, ICMPV6, REPLY, TCP, UDP
from hopper.util.errors import closest, suggest

MAX_RANGE = 1024
MENTIONS = Limit(3_000_000, "mentions of services, counting each part of a named one", "use port ranges")

NO_REPLY = "false"
SAME_PORT_REPLY = "true"
ANY_PORT_REPLY = "any-port"

# Protocols that carry other packets: IP in IP, GRE, ESP, EtherIP, IPComp, L2TP, MPLS and their kin.
TUNNEL_PROTOCOLS = frozenset({4, 41, 47, 50, 55, 94, 97, 98, 108, 115, 137, 140, 141, 142, 143, 144, 145})

_PROTOCOLS = {name: number for number, name in PROTOCOL_NAMES.items()}
_NAMED_NUMBERS = {
    "ip": {"igmp": 2, "ipip": 4, "gre": 47, "esp": 50, "ah": 51, "ospf": 89, "vrrp": 112, "l2tp": 115, "sctp": 132},
    "icmp": {"echo-reply": 0, "unreachable": 3, "echo-request": 8, "time-exceeded": 11, "timestamp": 13},
    "icmpv6": {"unreachable": 1, "too-big": 2, "time-exceeded": 3, "echo-request": 128, "echo-reply": 129},
}
_ICMP_ANSWERS = {(ICMP, 8): 0, (ICMP, 13): 14, (ICMPV6, 128): 129}
_WRONG_ICMP = {4: ICMPV6, 16: ICMP}
_FORMS = "write it like tcp/502, udp/5000-5009, udp/any, ping, icmp/3, ip/132 or ether/0x88b8"

# What a client may send. The replies follow from it.
Service = Run

PING = (Run(ICMP, 0, 8, 8), Run(ICMPV6, 0, 128, 128))


class Opening(NamedTuple):
    """The channels of a rule in one address family."""

    forward: Channels
    back: Channels


class Catalogue:
    """The policy's named services, and the spelled-out ones that it has met so far."""

    def __init__(self, node: Node | None, log: Log) -> None:
        self._log = log
        self.as_written: dict[str, tuple[Service, ...]] = {}
        self._named: dict[str, tuple[Service, ...]] = {}
        self._parsed: dict[str, tuple[Service, ...]] = {"ping": PING}
        with log:
            for key, value in values.entries(node, "services", "{modbus: tcp/502}"):
                with log:
                    name = values.fold(values.name(key, "a service's name"))
                    if name in self._named or name == "ping" or "/" in name:
                        raise Problem(key.line, f"the service name {quote(key.text)} is taken; choose another")
                    self._named[name] = self.as_written[key.text] = self.read(value)

    def logging_to(self, log: Log) -> "Catalogue":
        other = copy.copy(self)
        other._log = log
        return other

    def read(self, node: Node) -> tuple[Service, ...]:
        """The services in a list. Wrong ones are logged and left out."""
        found: list[Service] = []
        items = values.words(node)
        if not items:
            self._log.error(node.line, f"no service is given; {_FORMS}")
        for item in items:
            with self._log:
                services = self.look_up(values.text(item, "a service"), item.line)
                self._log.count(item.line, len(services), MENTIONS)
                found += services
        return tuple(dict.fromkeys(found))

    def look_up(self, text: str, line: int = 0) -> tuple[Service, ...]:
        word = values.fold(text)
        if word in self._named:
            return self._named[word]
        if word not in self._parsed:
            try:
                self._parsed[word] = (self._parse(word),)
            except ValueError as error:
                raise Problem(line, f"invalid service {quote(text)}; {error}") from None
        return self._parsed[word]

    def _parse(self, word: str) -> Service:
        if "," in word:
            raise ValueError("list several services in brackets, like [tcp/80, tcp/443]")
        if match := re.fullmatch(r"(tcp|udp)[ :]*([0-9-]+)|([0-9-]+)(?:/(tcp|udp))?", word):
            raise ValueError(f"did you mean '{match[1] or match[4] or 'tcp'}/{match[2] or match[3]}'?")
        if (number := ether_type(word)) is not None:
            return Run(ETHERNET, 0, number, number)
        kind, slash, rest = (part.strip() for part in word.partition("/"))
        if not slash:
            raise ValueError(
                suggest(word, [*self._named, "ping", *ETHER_NAMES], f"name it under services, or {_FORMS}")
            )
        if kind in ("tcp", "udp"):
            return _ports(_PROTOCOLS[kind], rest)
        if kind not in _NAMED_NUMBERS:
            match_kind = closest(kind, [*_PROTOCOLS, "ip", "ether"])
            raise ValueError(f"did you mean {quote(f'{match_kind}/{rest}')}?" if match_kind else _FORMS)
        number = _number(rest, _NAMED_NUMBERS[kind])
        return _other_protocol(number) if kind == "ip" else Run(_PROTOCOLS[kind], 0, number, number)


def _ports(protocol: int, text: str) -> Service:
    if text == "any":
        return Run(protocol, ANY_PORT, 0, 0)
    match = re.fullmatch("([0-9]{1,9})(?: *[-\u2013] *([0-9]{1,9}))?", text)
    if not match:
        raise ValueError("after the '/' give a port, a range like 5000-5009, or 'any'")
    first, last = int(match[1]), int(match[2] or match[1])
    if not (0 < first <= 0xFFFF and 0 < last <= 0xFFFF):
        raise ValueError("use ports from 1 to 65535")
    if first > last:
        raise ValueError(f"put the lower port first: {last}-{first}")
    if last - first >= MAX_RANGE:
        raise ValueError(f"a range has at most {MAX_RANGE} ports, so narrow it or use {PROTOCOL_NAMES[protocol]}/any")
    return Run(protocol, 0, first, last)


def _number(text: str, names: dict[str, int]) -> int:
    if text in names:
        return names[text]
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) > 255:
        raise ValueError(suggest(text, names, f"use a number from 0 to 255, or one of {', '.join(names)}"))
    return int(text)


def _other_protocol(number: int) -> Service:
    if number in FORBIDDEN_PROTOCOLS:
        raise ValueError(f"a key for protocol {number} would permit everything, so list the services behind it")
    if number in PROTOCOL_NAMES:
        what = "PORT" if number in (TCP, UDP) else "TYPE"
        raise ValueError(f"write it as {PROTOCOL_NAMES[number]}/{what}")
    return Run(number, 0, 0, 0)


@lru_cache(4096)
def openings(services: tuple[Service, ...], reply: str) -> dict[int, Opening]:
    """What these services open, by the size of an address. A family in which they open nothing is absent."""
    found = {}
    for size in (4, 16, 6):
        if usable := [service for service in services if _travels_in(service, size)]:
            back = [run for service in usable for run in _replies(service, reply)]
            found[size] = Opening(channels.pack(usable), channels.pack(back))
    return found


def _travels_in(service: Service, size: int) -> bool:
    return service.protocol == ETHERNET if size == 6 else service.protocol not in (ETHERNET, _WRONG_ICMP[size])


def _replies(service: Service, reply: str) -> Iterator[Run]:
    if reply == NO_REPLY:
        return
    if service.protocol in (TCP, UDP):
        # The exact reply stays beside the wide one, so that widening a rule revokes nothing.
        yield service._replace(flags=service.flags | REPLY)
        if reply == ANY_PORT_REPLY:
            yield Run(service.protocol, REPLY | ANY_PORT, 0, 0)
    elif service.protocol not in (ICMP, ICMPV6):
        yield service
    elif (answer := _ICMP_ANSWERS.get((service.protocol, service.first))) is not None:
        yield Run(service.protocol, 0, answer, answer)
