"""Gives and ends timed grants, from an excerpt of the policy. Each runs inside a transaction for writing."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hopper.domain import Domain, describe, granting, note
from hopper.policy import Note, Policy, PolicyError, TimedGrant, timed
from hopper.policy.addresses import any_address
from hopper.policy.channels import Pair
from hopper.policy.lookup.excerpt import Index
from hopper.policy.problems import Problem, quote
from hopper.policy.profiles import admitting_unmanaged
from hopper.state import indexing
from hopper.state.store import Store
from hopper.util.errors import HopperError, suggest

GIVEN, ENDED, RAN_OUT = "grant", "grant ended", "grant ran out"


class Change(NamedTuple):
    """`old` and `new` have all the flows of the `nodes` whose bundles differ. `adds` is whether it permits more."""

    old: Domain
    new: Domain
    nodes: set[str]
    warnings: list[Note]
    adds: bool


def give(state: Store, outline: Domain, grant: TimedGrant, replaced: Sequence[TimedGrant]) -> Change:
    """Saves nothing. The `replaced` have the same sender and receiver."""
    staying = [one for one in outline.timed if one not in replaced]
    written = _written(state, outline, [grant])
    before = timed.of_excerpt(written, staying)
    policy, refused = timed.added(before, [grant])
    if refused:
        raise PolicyError(refused[grant.number])
    for word, side in ((grant.sender, policy.rules[-1].senders), (grant.receiver, policy.rules[-1].listeners)):
        if all(host.name in outline.revoked_nodes for host in side):
            raise HopperError(f"{quote(word)} is revoked, and no grant lets it in; 'hopper replace' does")
    pairs = timed.pairs_of(written, [grant, *replaced])
    admitting = admitting_unmanaged(policy.hosts, policy.rules[-1:], outline.forwarders)
    nodes = admitting | {node for pair in pairs for end in pair for node in outline.holders_of(end)}
    old = state.with_flows(outline, _addresses(outline, pairs, nodes, bool(admitting)))
    new = granting.change(old, policy, pairs, [*staying, grant])
    new = note.with_grants_ended(new, replaced, grant.start)
    new = granting.admitting(new, policy, admitting) if admitting else new
    granting.check_bundle_sizes(new, nodes)
    adds = timed.of_excerpt(written, [grant]).grants != written.grants
    return Change(old, new, nodes, policy.warnings, adds)


def without(
    state: Store, old: Domain, grants: Sequence[TimedGrant], now: float, is_whole: bool
) -> tuple[Domain, Domain]:
    """The domain before and after, unsaved. Unless `old` `is_whole`, the flows that this needs are loaded."""
    staying = [one for one in old.timed if one not in grants]
    written = _written(state, old, grants)
    pairs = timed.pairs_of(written, grants)
    old = old if is_whole else state.with_flows(old, sorted({end for pair in pairs for end in pair}))
    new = granting.change(old, timed.of_excerpt(written, staying), pairs, staying)
    return old, note.with_grants_ended(new, grants, now)


def end(state: Store, old: Domain, grants: Sequence[TimedGrant], now: float, is_whole: bool = True) -> Domain:
    action = RAN_OUT if all(one.expires <= now for one in grants) else ENDED
    old, new = without(state, old, grants, now, is_whole)
    return state.save(old, new, action, map(describe.grant, new.ended[-len(grants) :]))


def _written(state: Store, domain: Domain, grants: Sequence[TimedGrant]) -> Policy:
    """The flows that bear on these grants, and that the state has not revoked as expired."""
    index = indexing.require(state, domain)
    these = {host for one in grants for host in index.meant(one.sender)}
    those = {host for one in grants for host in index.meant(one.receiver)}
    for word in (word for one in grants for word in (one.sender, one.receiver) if not index.find(word)):
        raise HopperError(f"unknown host, group or zone {quote(word)}; {_advice(word, domain, index)}")
    now = math.nextafter(domain.next_expiry, 0) if domain.next_expiry else math.inf
    return indexing.excerpt(index, domain, now, these, those)[1]


def _advice(word: str, domain: Domain, index: Index) -> str:
    missing = "a grant is between names of the policy in force, so first add it under hosts or networks"
    if word in domain.profiles:
        return "a forwarder or delegate that sends or receives must be under hosts too"
    with suppress(Problem):
        name = domain.name_of(any_address(word))
        return f"that address belongs to {name!r}, so use that name" if name else missing
    return suggest(word, index.words(), missing)


def _addresses(domain: Domain, pairs: set[Pair], nodes: set[str], unmanaged_too: bool) -> list[bytes]:
    found = {end for pair in pairs for end in pair} | (domain.unmanaged if unmanaged_too else set())
    hosts = nodes | {name for name, profile in domain.profiles.items() if not nodes.isdisjoint(profile.via)}
    found.update(address for address, host in domain.owners.items() if host in hosts)
    found.update(address for address, group in domain.groups.items() if not hosts.isdisjoint(group.members))
    return sorted(found)
