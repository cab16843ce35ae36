"""How timed grants change a domain. Only the flows of the pairs that they join need be loaded."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from hopper import bundle
from hopper.domain import expiry, lapses, note, transitions, unmanaged
from hopper.domain.model import Domain
from hopper.policy import Policy, TimedGrant, channels
from hopper.policy.channels import NONE, Grants, Pair
from hopper.util.errors import HopperError


def change(old: Domain, policy: Policy, pairs: set[Pair], timed: list[TimedGrant]) -> Domain:
    """With these grants. `policy` has them too, and all else that bears on the `pairs` for which they differ."""

    def taken(before: Grants, after: Grants) -> Grants:
        kept = dict(before)
        for pair in pairs:
            kept.pop(pair, None)
        return kept | {pair: after[pair] for pair in pairs if pair in after}

    expiring = [one for one in old.expiring or () if (one.receiver, one.sender) not in pairs]
    expiring += [one for one in expiry.schedule(policy) or () if (one.receiver, one.sender) in pairs]
    new = old.with_same_hosts(
        serial=old.serial + 1,
        timed=timed,
        grants=taken(old.grants, policy.grants),
        encrypted=taken(old.encrypted, policy.encrypted),
        expiring=expiry.in_order(expiring) if timed or old.next_expiry else None,
    )
    epochs = []
    for epoch in old.epochs:
        issued = {pair: channels.union(old.forms(epoch, pair), epoch.revoked.get(pair, NONE)) for pair in pairs}
        gone = {pair: part for pair in pairs if (part := channels.difference(issued[pair], new.forms(epoch, pair)))}
        revoked = taken(epoch.revoked, gone)
        epochs.append(replace(epoch, revoked=revoked, lapsed=lapses.after(epoch.lapsed, epoch.revoked, gone, pairs)))
    return new.with_same_hosts(epochs=epochs, withheld=transitions.withheld(old, new))


def admitting(domain: Domain, policy: Policy, nodes: Collection[str]) -> Domain:
    """With these nodes told of unmanaged hosts' flows, all of which must be loaded."""
    told = {node: replace(domain.profiles[node], admits_unmanaged=True) for node in nodes}
    new = replace(domain, profiles=domain.profiles | told)
    unmanaged.check_room(new, policy)
    return new


def check_bundle_sizes(domain: Domain, nodes: set[str]) -> None:
    sent: Counter[str] = Counter()
    for pair, granted in domain.grants.items():
        for node in nodes.intersection(domain.holders_of(pair[1])):
            sent[node] += channels.count(granted) * domain.networks.ways(pair)
    for node, count in sent.most_common(1):
        if count > (limit := bundle.flow_limit(domain.settings.parameters)):
            advice = "give fewer ports, or use tcp/any or udp/any"
            raise HopperError(f"{node!r} would need keys for {count:,} flows, and a bundle holds {limit:,}; {advice}")


def missed_endings(domain: Domain, found: note.Note) -> list[TimedGrant]:
    """The grants that a restored state has, and that were ended after its backup."""
    return [one for one in domain.timed if note.ending_of(one) in found.endings]
