"""The addresses of networks, and how they are cut around everything else that has one.

Grants name a network by a stand-in: one address for each family, which no host can have, and which stays the same
however the network is cut. Only a bundle has its real prefixes.
"""

import ipaddress
import re
from collections.abc import Collection, Iterable
from hashlib import sha256
from itertools import count, groupby

from hopper.policy import values
from hopper.policy.document import Node
from hopper.policy.model import Host
from hopper.policy.problems import Log, Problem, quote
from hopper.protocol import Parameters, address_text
from hopper.suites import SEALED_SUITE
from hopper.util import prefixes
from hopper.util.errors import suggest
from hopper.util.prefixes import Addresses

# Nothing that crosses a wire has these as its own address, but for IPv6's link-local ones, which belong to no policy.
_NOT_UNICAST = Addresses.parse("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/80", "fe80::/10", "ff00::/8")
# The ranges for documentation stay in, since labs and examples use them in the place of public addresses.
_PRIVATE = Addresses.parse(
    "10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15"
)
INTERNET = Addresses.parse("0.0.0.0/0", "2000::/3") - _NOT_UNICAST - _PRIVATE

_STAND_IN_STARTS = {4: b"\x7f", 16: bytes(10) + b"\xff\xff\x7f"}
_EXAMPLES = "10.8.0.0/16, fd00:8::/48, 10.0.2.100-10.0.2.150 or internet"


def read_block(node: Node) -> Addresses:
    """One entry of `prefixes` or `except`."""
    text = values.text(node, "a prefix")
    word = values.fold(text)
    if word == "internet":
        return INTERNET
    try:
        found = _parse_range(*ends) if len(ends := re.split(r"\s*[-–]\s*", word)) == 2 else _parse_prefix(word)
    except ValueError as error:
        raise Problem(node.line, f"invalid prefix {quote(text)}; {error}") from None
    if not found - _NOT_UNICAST:
        raise Problem(node.line, f"{quote(text)} has no unicast address that a network can have; remove it")
    return found - _NOT_UNICAST


def _parse_prefix(word: str) -> Addresses:
    try:
        given = ipaddress.ip_interface(word)
    except ValueError:
        raise ValueError(_advice(word)) from None
    if given.ip != given.network.network_address:
        raise ValueError(f"write {given.network} for the whole network, or {given.ip} for that address alone")
    if "/" not in word and given.version == 4 and not given.packed[3]:
        raise ValueError(f"add the prefix's length, like {word}/24, or write {word}/32 for that address alone")
    return Addresses.of([prefixes.pack(given.network)])


def _parse_range(first: str, last: str) -> Addresses:
    try:
        ends = [prefixes.span(ipaddress.ip_address(end).packed) for end in (first, last)]
    except ValueError:
        raise ValueError("write both ends of a range in full, like 10.0.2.100-10.0.2.150") from None
    if (":" in first) != (":" in last) or ends[0] > ends[1]:
        raise ValueError("a range runs from a lower address to a higher one of the same family")
    return Addresses([(ends[0][0], ends[1][1])])


def _advice(word: str) -> str:
    if "," in word:
        return "list several prefixes in brackets, with commas between them"
    if re.search(r"(^|\.)0[0-9]+([./]|$)", word):
        return "leave out leading zeros, which some systems read as octal"
    return suggest(word, ["internet"], f"write it like {_EXAMPLES}")


def stand_ins(name: str, blocks: Iterable[Addresses], taken: Collection[bytes]) -> list[bytes]:
    sizes = sorted({len(prefixes.split(prefix)[0]) for block in blocks for prefix in block.prefixes()})
    ends = (sha256(f"{turn} {name}".encode()).digest()[:3] for turn in count())
    end = next(end for end in ends if all(start + end not in taken for start in _STAND_IN_STARTS.values()))
    return [_STAND_IN_STARTS[size] + end for size in sizes]


def cut(hosts: Iterable[Host], others: Iterable[bytes], log: Log) -> dict[str, list[bytes]]:
    """Each network's prefixes, around the `others` and around each smaller block of another network."""
    networks = {host.name: host for host in hosts if host.is_network}
    if not networks:
        return {}
    taken, found = Addresses.of(others), {name: Addresses() for name in networks}
    blocks = sorted((block.size, name, at) for name, host in networks.items() for at, block in enumerate(host.blocks))
    for _, alike in groupby(blocks, key=lambda block: block[0]):
        parts = [(name, networks[name].blocks[at] - networks[name].excepted - taken) for _, name, at in alike]
        for name, part in parts:
            if shared := (part - found[name]) & taken:
                other = next(other for other in found if other != name and shared & found[other])
                problem = f"{quote(name)} and {quote(other)} both have {address_text(shared.prefixes()[0])}"
                log.error(networks[name].line, f"{problem}; remove it from one, or list it under 'except' there")
            for one in part:
                taken.add(one)
                found[name].add(one)
    for name in (name for name in networks if not found[name]):
        problem = f"every address of network {quote(name)} is excepted, or belongs to a host or a smaller network"
        log.error(networks[name].line, f"{problem}; remove the network")
    return {name: addresses.prefixes() for name, addresses in found.items()}


def check_suite(hosts: Iterable[Host], parameters: Parameters, log: Log) -> None:
    if not parameters.sealed and (first := next((host for host in hosts if host.is_network), None)):
        log.error(
            first.line, f"the suite {parameters.suite} has no networks; write 'crypto: {{suite: {SEALED_SUITE}}}'"
        )
