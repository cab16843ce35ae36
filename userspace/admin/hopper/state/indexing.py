"""Keeps the index of the policy in force among the state's documents, and makes excerpts from it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from hopper.domain import Domain
from hopper.policy import Policy, parse
from hopper.policy.lookup import index
from hopper.policy.lookup.excerpt import Excerpt, Index
from hopper.state.store import Store

IN_FORCE = "the policy in force"

_FOLDER = "index/"


def read(state: Store, domain: Domain) -> Index | None:
    """None if release 0.1.0 has put the policy in force."""

    def document(name: str) -> bytes:
        if (data := state.document(_FOLDER + name)) is None:
            raise state.damaged("a part of the policy's index is missing")
        return data

    found = Index(document) if state.document(_FOLDER + index.HEAD) else None
    return found if found and found.is_of(domain.policy_digest) else None


def write(state: Store, domain: Domain, policy: Policy) -> None:
    """`policy` is the one in force, and was read with its index."""
    if read(state, domain):
        return
    wanted = {_FOLDER + name: data for name, data in policy.index.items()}
    for name in {name for name in state.documents() if name.startswith(_FOLDER)} | wanted.keys():
        state.put_document(name, wanted.get(name))


def require(state: Store, domain: Domain) -> Index:
    """Makes it if there is none."""
    if found := read(state, domain):
        return found
    policy = parse(state.policy(domain.policy_digest), IN_FORCE, -math.inf, indexed=True)
    write(state, domain, policy)
    return Index(policy.index.__getitem__)


def excerpt(
    source: Index,
    domain: Domain,
    now: float,
    these: Collection[str],
    those: Collection[str],
    others: Iterable[str] = (),
) -> tuple[Excerpt, Policy]:
    """Its policy has from the domain what depends on all the hosts."""
    found = Excerpt(source, IN_FORCE, these, those, others)
    return found, replace(found.policy(now), settings=domain.settings, profiles=domain.profiles)
