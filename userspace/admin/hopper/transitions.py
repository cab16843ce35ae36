"""How a policy, a rekey step or a revocation changes a domain. Nothing here touches the disk."""

import secrets
import time
from collections import Counter
from dataclasses import replace
from hashlib import sha256

from hopper import bundle, channels, forest, keyplan
from hopper.channels import NONE, Grants
from hopper.domain import LEARN, RETIRE, SWITCH, Domain, Epoch, Trial
from hopper.policy import Note, Policy, PolicyError
from hopper.protocol import KEY_SIZE


def create(policy: Policy) -> Domain:
    """A new domain, in epoch 1."""
    settings = policy.settings
    domain = Domain(
        name=policy.domain,
        identifier=secrets.token_bytes(16),
        secret=secrets.token_bytes(32),
        serial=1,
        settings=settings,
        owners=_owners(policy),
        forwarders=policy.forwarders,
        profiles=policy.profiles,
        policy_digest=sha256(policy.source).digest(),
        next_expiry=policy.next_expiry,
        sending=1,
        control=forest.plant(settings.parameters, settings.distribution, policy.forwarders),
        grants=policy.grants,
    )
    return replace(domain, epochs=[new_epoch(domain, 1)])


def update(old: Domain, policy: Policy, trial: Trial | None = None) -> Domain:
    """The domain under `policy`. Its serial stays if no node's bundle would differ."""
    if policy.domain != old.name:
        message = f"this policy is for domain {policy.domain!r}, and the state is that of {old.name!r}"
        raise PolicyError(
            [Note(policy.file, policy.domain_line, f"{message}; correct the name or use another --state")]
        )
    new = replace(
        old,
        settings=policy.settings,
        owners=_owners(policy),
        forwarders=policy.forwarders,
        profiles=policy.profiles,
        grants=policy.grants,
    )
    # There is nothing to try out in a policy that changes nothing.
    new = replace(new, trial=None if new == old and not old.trial else trial)
    changed, digest = new != old, sha256(policy.source).digest()
    # The nodes' notes must name a policy with other times in it, or a restore could bring back the earlier ones.
    changed |= digest != old.policy_digest and bool(old.next_expiry or policy.next_expiry)
    new = replace(new, policy_digest=digest, next_expiry=policy.next_expiry)
    if not changed:
        return new
    new = _carry_over(old, replace(new, narrowing=True))
    _check_room_to_revoke(new, policy)
    return start_what_is_due(new)


def confirm(domain: Domain) -> Domain:
    return start_what_is_due(replace(domain, serial=domain.serial + 1, trial=None))


def distrust(old: Domain, node: str, reason: str, for_good: bool) -> Domain:
    """Takes the node's present keys out of use. Unless `for_good`, another device will have its place."""
    others = [name for name in old.revoked_nodes if name != node]
    new = replace(old, revoked_nodes=[*others, node] if for_good else others, epochs=[])
    for epoch in old.epochs:
        held = [address for address, host in epoch.owners.items() if host == node]
        if held or node in epoch.members:
            epoch = _doubted(replace(epoch, owners=epoch.owners | dict.fromkeys(held, "")), reason)
        new.epochs.append(epoch)
    if for_good and old.settings.controller:
        new = replace(new, control=replace(new.control, due=True))
    return start_what_is_due(_carry_over(old, new))


def request_rekey(domain: Domain, reason: str, control: bool = False) -> Domain:
    """Starts a rekey, or queues it behind whatever is under way."""
    *older, newest = domain.epochs
    due = replace(domain.control, due=domain.control.due or control)
    queued = replace(domain, epochs=[*older, _doubted(newest, reason)], control=due)
    started = start_what_is_due(queued)
    return queued if started is queued else replace(started, serial=domain.serial + 1)


def advance(domain: Domain, control_too: bool = True) -> tuple[Domain, list[str]]:
    """Takes the next step of the rekeys under way. A queued one begins in the same round as a retirement."""
    control = domain.control.step() if control_too else domain.control
    new = replace(domain, serial=domain.serial + 1, narrowing=False, control=control)
    steps = []
    if domain.step == LEARN:
        new, steps = replace(new, sending=domain.epochs[-1].number), [SWITCH]
    elif domain.step == SWITCH:
        new, steps = replace(new, epochs=domain.epochs[1:]), [RETIRE]
    new = start_what_is_due(new)
    return new, steps + [LEARN] * (new.epochs[-1].number != domain.epochs[-1].number)


def start_what_is_due(domain: Domain) -> Domain:
    if domain.trial or domain.recovery:
        return domain
    if not domain.step and domain.rekey_reasons():
        domain = replace(domain, epochs=[*domain.epochs, new_epoch(domain, domain.epochs[0].number + 1)])
    if domain.control.due and not domain.control.rotating:
        settings = domain.settings
        domain = replace(
            domain, control=domain.control.learn(settings.parameters, settings.distribution, domain.forwarders)
        )
    return domain


def new_epoch(domain: Domain, number: int) -> Epoch:
    parameters, distribution = domain.settings.parameters, domain.settings.distribution
    plan = keyplan.draw(distribution, parameters.macs, domain.forwarders.values())
    root_keys = [secrets.token_bytes(KEY_SIZE) for _ in range(parameters.macs)]
    return Epoch(number, time.time(), parameters, distribution, plan, *_trusted(domain), root_keys=root_keys)


def _trusted(domain: Domain) -> tuple[dict[bytes, str], dict[str, str]]:
    """The owners and forwarders that are not revoked."""
    revoked = set(domain.revoked_nodes)
    owners = {address: host for address, host in domain.owners.items() if host not in revoked}
    return owners, {name: class_name for name, class_name in domain.forwarders.items() if name not in revoked}


def _owners(policy: Policy) -> dict[bytes, str]:
    return {address: host.name for host in policy.hosts.values() for address in host.addresses}


def _doubted(epoch: Epoch, reason: str) -> Epoch:
    return epoch if reason in epoch.reasons else replace(epoch, reasons=[*epoch.reasons, reason])


def _carry_over(old: Domain, new: Domain) -> Domain:
    """Brings the live epochs in line with a change: newcomers get their share, and what is gone is revoked."""
    settings, (owners, members), epochs = new.settings, _trusted(new), []
    for before, epoch in zip(old.epochs, new.epochs, strict=True):
        plan = keyplan.extend(
            epoch.plan, epoch.parameters.macs, new.forwarders.values(), settings.distribution, settings.parameters.macs
        )
        doubts = {
            "an address left its host": not old.owners.items() <= new.owners.items(),
            "a forwarder left its class": not old.forwarders.items() <= new.forwarders.items(),
            "a class was added": plan != epoch.plan,
        }
        for reason in filter(doubts.get, doubts):
            epoch = _doubted(epoch, reason)
        epoch = replace(epoch, owners=owners | epoch.owners, members=members | epoch.members, plan=plan)
        epochs.append(replace(epoch, revoked=_revoked(old, before, new, epoch)))
    control = new.control.admit(settings.distribution, settings.parameters.macs, new.forwarders)
    return replace(new, serial=old.serial + 1, epochs=epochs, control=control)


def _revoked(old: Domain, before: Epoch, new: Domain, after: Epoch) -> Grants:
    left = {address for address in old.owners if not new.may_send(after, address)}
    touched = [pair for pair, granted in old.grants.items() if pair[1] in left or new.grants.get(pair) != granted]
    revoked = {}
    for pair in {*touched, *before.revoked}:
        ever_granted = channels.union(old.in_force(before, pair), before.revoked.get(pair, NONE))
        if gone := channels.difference(ever_granted, new.in_force(after, pair)):
            revoked[pair] = gone
    return revoked


def _check_room_to_revoke(domain: Domain, policy: Policy) -> None:
    """A receiver's bundle lists each revoked flow, in the room that its own flows leave."""
    revoked: Counter[str | None] = Counter()
    for epoch in domain.epochs:
        for (receiver, _), gone in epoch.revoked.items():
            revoked[domain.owners.get(receiver)] += channels.count(gone)
    if not revoked:
        return
    sent: Counter[str] = Counter()
    for (_, sender), granted in domain.grants.items():
        sent[domain.owners[sender]] += channels.count(granted)
    macs = max(domain.settings.parameters.macs, *(epoch.parameters.macs for epoch in domain.epochs))
    for name, host in policy.hosts.items():
        if revoked[name] > (limit := bundle.revocation_limit(macs, sent[name])):
            message = f"this revokes {revoked[name]:,} flows to {name!r}, and its bundle has room for {limit:,}"
            raise PolicyError(
                [Note(policy.file, host.line, f"{message}; remove some now and the rest after the rekey")]
            )
