"""The hosts that an excerpt of the policy must have, to answer a question as the whole policy would."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain

from hopper.domain import Domain
from hopper.policy.addresses import any_address
from hopper.policy.brownfield.networks import INTERNET, read_block
from hopper.policy.document import Scalar
from hopper.policy.lookup.excerpt import Index
from hopper.policy.problems import Problem
from hopper.traffic.drafting.draft import name_for
from hopper.util import prefixes
from hopper.util.errors import closest
from hopper.util.prefixes import Addresses
from hopper.why.sides import SITE_BYTES, is_address, is_block


def of(index: Index, domain: Domain, sender: str, receiver: str) -> tuple[set[str], set[str], set[str]]:
    """The senders, the receivers, and others whose flows do not matter."""
    others = set[str]()
    these, those = (_side(index, domain, word, others) for word in (sender, receiver))
    # A gateway and its networks may need each other's flows, if it masquerades.
    for network in (domain.owners[stand_in] for stand_in in domain.networks.prefixes):
        via = domain.profiles[network].via
        if network in these or not these.isdisjoint(via):
            these = these | {network, *via}
    return these, those, others


def _side(index: Index, domain: Domain, word: str, others: set[str]) -> set[str]:
    if index.find(word):
        return index.meant(word)
    if not (is_address(word) or is_block(word)):
        others.update(index.meant(closest(word, index.words()) or "") if word not in domain.profiles else ())
        return set()
    # What is wrong with the word is for the reader of the question to say.
    with suppress(Problem):
        block = None if is_address(word) else read_block(Scalar(0, word))
        if block is None or block.size == 1:
            return _of_address(index, domain, block.prefixes()[0] if block else any_address(word), others)
        others.update(_public(domain, block))
        cut = domain.networks.prefixes
        is_near = cache(lambda start: len(start) != 5 and block.meets(prefixes.join(start + b"\0", 8)))
        near = (address for address in domain.owners if is_near(address[:-1]))
        found = {domain.owners[address] for address in near if address not in cut and block.meets(address)}
        others.update(group.name for address, group in domain.groups.items() if block.meets(address))
        return found | {domain.owners[stand_in] for stand_in, own in cut.items() if Addresses.of(own) & block}
    return set()


def _of_address(index: Index, domain: Domain, address: bytes, others: set[str]) -> set[str]:
    others.update(node for node, own in index.node_addresses().items() if address in own)
    if name := domain.name_of(address):
        return index.meant(name)
    others.update(chain([name_for(address)], _public(domain, Addresses.of([address]))))
    return set()


def _public(domain: Domain, asked: Addresses) -> Iterator[str]:
    """One host of each kind that has public addresses. They tell whether a stranger is foreign, and behind whom."""
    if not asked & INTERNET:
        return
    is_public = cache(lambda start, size: INTERNET.meets(start.ljust(size, b"\0")))
    found = {host: set[bytes]() for address, host in domain.owners.items() if is_public(address[:3], len(address))}
    for address, host in domain.owners.items() if found else ():
        if host in found:
            found[host].add(bytes([len(address)]) + address[: SITE_BYTES.get(len(address), 0)])
    profiles = domain.profiles
    kinds = {
        (*profiles[one].via, profiles[one].port, profiles[one].is_node, frozenset(own)): one
        for one, own in found.items()
    }
    yield from kinds.values()
