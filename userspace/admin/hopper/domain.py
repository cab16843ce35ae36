"""A domain's state, and how a policy or a rekey step changes it. Nothing here touches the disk."""

import secrets
from collections import Counter
from dataclasses import dataclass, field, replace

from hopper import bundle, channels, keyplan
from hopper.channels import NONE, Channels, Grants
from hopper.keyplan import Distribution, Plan
from hopper.policy import Note, Policy, PolicyError, Settings
from hopper.protocol import KEY_SIZE, Parameters

LEARN = "learn"
SWITCH = "switch"
RETIRE = "retire"


@dataclass(frozen=True)
class Epoch:
    """One generation of keys, and who has been given a share of it.

    `owners` (address to host) and `members` (forwarder to class) keep the first answer and never shrink, since a key
    that was handed out cannot be taken back. `revoked` is what was granted in this epoch and no longer is.
    `late_classes` came after the plan was drawn. `departures` say why a node may hold keys that are no longer its
    own; undoing the change does not undo that.
    """

    number: int
    parameters: Parameters
    distribution: Distribution
    root_keys: list[bytes] = field(repr=False)
    plan: Plan = field(repr=False)
    owners: dict[bytes, str]
    members: dict[str, str]
    late_classes: list[str]
    departures: list[str]
    revoked: Grants


@dataclass(frozen=True)
class Domain:
    """The policy in force and the live epochs, oldest first. `sending` is the number of the one that senders use."""

    name: str
    identifier: bytes
    serial: int
    settings: Settings
    owners: dict[bytes, str]
    forwarders: dict[str, str]
    grants: Grants
    epochs: list[Epoch]
    sending: int

    @property
    def step(self) -> str | None:
        """The step last taken of a rekey that is under way."""
        if len(self.epochs) == 1:
            return None
        return LEARN if self.sending == self.epochs[0].number else SWITCH

    def may_send(self, epoch: Epoch, address: bytes) -> bool:
        """False if the address has had another owner in this epoch, whose keys would be the very same."""
        return epoch.owners.get(address) == self.owners.get(address)

    def in_force(self, epoch: Epoch, pair: tuple[bytes, bytes]) -> Channels:
        """What a (receiver, sender) pair of addresses may use in this epoch."""
        return self.grants.get(pair, NONE) if self.may_send(epoch, pair[1]) else NONE

    def rekey_reasons(self) -> list[str]:
        """Why even the newest epoch no longer fits the policy. During a rekey, any reason queues another."""
        epoch = self.epochs[-1]
        reasons = {
            "a flow was revoked": bool(epoch.revoked),
            **dict.fromkeys(epoch.departures, True),
            "a class was added": bool(epoch.late_classes),
            "crypto changed": epoch.parameters != self.settings.parameters,
            "the distribution changed": epoch.distribution != self.settings.distribution,
        }
        return [reason for reason, holds in reasons.items() if holds]


def create(policy: Policy) -> Domain:
    """A new domain, in epoch 1."""
    identifier = secrets.token_bytes(16)
    domain = Domain(
        policy.domain, identifier, 1, policy.settings, _owners(policy), policy.forwarders, policy.grants, [], 1
    )
    return replace(domain, epochs=[_new_epoch(domain, 1)])


def update(old: Domain, policy: Policy) -> tuple[Domain, list[str]]:
    """The domain under `policy` (`old` itself if nothing differs), and the reasons for the rekey that this starts."""
    if policy.domain != old.name:
        message = f"this policy is for domain {policy.domain!r}, and the state is that of {old.name!r}"
        raise PolicyError(
            [Note(policy.file, policy.domain_line, f"{message}; correct the name or use another --state")]
        )
    new = replace(
        old, settings=policy.settings, owners=_owners(policy), forwarders=policy.forwarders, grants=policy.grants
    )
    if new == old:
        return old, []
    new = replace(new, serial=old.serial + 1, epochs=[_carry_over(epoch, old, new) for epoch in old.epochs])
    reasons = [] if new.step else new.rekey_reasons()
    _check_room_to_revoke(new, policy)
    return _learn(new) if reasons else new, reasons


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


def advance(domain: Domain) -> tuple[Domain, list[str]]:
    """Take the next rekey step. Returns the steps taken: a queued rekey begins in the same round as a retirement."""
    domain = replace(domain, serial=domain.serial + 1)
    if domain.step is None:
        return _learn(domain), [LEARN]
    if domain.step == LEARN:
        return replace(domain, sending=domain.epochs[-1].number), [SWITCH]
    domain = replace(domain, epochs=domain.epochs[1:])
    return (_learn(domain), [RETIRE, LEARN]) if domain.rekey_reasons() else (domain, [RETIRE])


def _owners(policy: Policy) -> dict[bytes, str]:
    return {address: host.name for host in policy.hosts.values() for address in host.addresses}


def _learn(domain: Domain) -> Domain:
    (current,) = domain.epochs
    return replace(domain, epochs=[current, _new_epoch(domain, current.number + 1)])


def _new_epoch(domain: Domain, number: int) -> Epoch:
    parameters, distribution = domain.settings.parameters, domain.settings.distribution
    root_keys = [secrets.token_bytes(KEY_SIZE) for _ in range(parameters.macs)]
    plan = keyplan.draw(distribution, parameters.macs, domain.forwarders.values())
    return Epoch(number, parameters, distribution, root_keys, plan, domain.owners, domain.forwarders, [], [], {})


def _carry_over(epoch: Epoch, old: Domain, new: Domain) -> Epoch:
    """A live epoch under a new policy: newcomers get their share, and what is gone is revoked."""
    members = new.forwarders | epoch.members
    late = sorted(set(members.values()) - set(epoch.plan))
    departures = {
        "an address left its host": not old.owners.items() <= new.owners.items(),
        "a forwarder left its class": not old.forwarders.items() <= new.forwarders.items(),
    }
    epoch = replace(
        epoch,
        departures=[reason for reason, holds in departures.items() if holds or reason in epoch.departures],
        owners=new.owners | epoch.owners,
        members=members,
        plan=epoch.plan | _late_plan(late, epoch.parameters.macs, new),
        late_classes=epoch.late_classes + late,
    )
    return replace(epoch, revoked=_revoked(epoch, old, new))


def _late_plan(classes: list[str], macs: int, domain: Domain) -> Plan:
    if classes and macs == domain.settings.parameters.macs:
        plan = keyplan.draw(domain.settings.distribution, macs, domain.forwarders.values())
        return {name: plan[name] for name in classes}
    return {name: keyplan.draw_minimal(macs) for name in classes}


def _revoked(epoch: Epoch, old: Domain, new: Domain) -> Grants:
    left = {address for address, host in old.owners.items() if new.owners.get(address) != host}
    touched = [pair for pair, granted in old.grants.items() if pair[1] in left or new.grants.get(pair) != granted]
    revoked = {}
    for pair in {*touched, *epoch.revoked}:
        ever_granted = channels.union(old.in_force(epoch, pair), epoch.revoked.get(pair, NONE))
        if gone := channels.difference(ever_granted, new.in_force(epoch, pair)):
            revoked[pair] = gone
    return revoked
