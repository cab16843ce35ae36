"""How a policy, a rekey step or a revocation changes a domain. Nothing here touches the disk."""

import secrets
import time
from collections import Counter
from dataclasses import replace
from hashlib import sha256

from hopper import bundle
from hopper.domain import cutting, expiry, lapses, meaning, note, unmanaged
from hopper.domain.model import LEARN, RETIRE, SWITCH, Domain, Epoch, Trial
from hopper.keys import control_keys, keyplan, subsets
from hopper.keys.keyplan import Distribution, Plan
from hopper.policy import Policy, PolicyError, channels, timed
from hopper.policy.channels import NONE, Grants
from hopper.policy.stages import DOMAIN, Rollout
from hopper.protocol import KEY_SIZE, Parameters
from hopper.util.prefixes import Addresses

_END_CHANGED = "a link's end changed"


def create(policy: Policy) -> Domain:
    """A new domain, in epoch 1."""
    settings = policy.settings
    domain = Domain(
        name=policy.domain,
        identifier=secrets.token_bytes(16),
        secret=secrets.token_bytes(32),
        serial=1,
        settings=settings,
        owners=policy.owners,
        forwarders=policy.forwarders,
        profiles=policy.profiles,
        policy_digest=sha256(policy.source).digest(),
        next_expiry=policy.next_expiry,
        sending=1,
        control=control_keys.create(settings.parameters, settings.distribution, policy.forwarders),
        groups=policy.groups,
        rollout=Rollout(policy.levels, policy.levels),
        grants=policy.grants,
        encrypted=policy.encrypted,
        expiring=expiry.schedule(policy),
        meaning=meaning.digest(policy),
        policy_is_newer=policy.is_newer,
    )
    unmanaged.check_room(domain, policy)
    return replace(domain, epochs=[new_epoch(domain, 1)])


def update(old: Domain, policy: Policy, trial: Trial | None = None, rollout: Rollout | None = None) -> Domain:
    """The domain under `policy`. Its serial stays if no node's bundle would differ.

    The stages go on from where they are, unless `rollout` says where that is. A timed grant ends if the policy
    cannot have it.
    """
    if policy.domain != old.name:
        message = f"this policy is for domain {policy.domain!r}, and the state is that of {old.name!r}"
        raise PolicyError([policy.note(policy.domain_line, f"{message}; correct the name or use another --state")])
    written, (policy, refused) = policy, timed.added(policy, old.timed)
    new = replace(
        note.with_grants_ended(old, [one for one in old.timed if one.number in refused], time.time()),
        timed=[one for one in old.timed if one.number not in refused],
        settings=policy.settings,
        owners=policy.owners,
        forwarders=policy.forwarders,
        profiles=policy.profiles,
        groups=policy.groups,
        rollout=rollout or _carry_rollout(old, policy),
        grants=policy.grants,
        encrypted=policy.encrypted,
        expiring=expiry.schedule(policy),
        barred=barred_under(old, policy, keeps_all=bool(trial)),
    )
    # There is nothing to try out in a policy that changes nothing.
    new = replace(new, trial=None if new == old and not old.trial else trial)
    changed, digest = new != old, sha256(policy.source).digest()
    meant = old.meaning if old.meaning and digest == old.policy_digest else meaning.digest(written)
    # The nodes' notes must name a policy with other times in it, or a restore could bring back the earlier ones.
    changed |= digest != old.policy_digest and meant != old.meaning and bool(old.next_expiry or policy.next_expiry)
    new = replace(new, policy_digest=digest, meaning=meant, next_expiry=policy.next_expiry)
    new = replace(new, policy_is_newer=policy.is_newer)
    if not changed:
        return new
    new = _carry_over(old, replace(new, narrowing=True, withheld=withheld(old, new)))
    new = replace(new, epochs=[replace(one, lapsed=lapses.within(one.lapsed, one.revoked)) for one in new.epochs])
    _check_room_to_revoke(new, policy)
    unmanaged.check_room(new, policy)
    return start_what_is_due(new)


def barred_under(old: Domain, policy: Policy, keeps_all: bool = False) -> dict[bytes, str]:
    """An address stays barred until the policy gives it to a host again. A trial, which may be undone, `keeps_all`."""
    revoked = (host for host in old.revoked_nodes if host in old.addresses and not old.profiles[host].prefixes)
    barred = old.barred | {address: host for host in revoked for address in old.addresses[host] if len(address) != 6}
    if keeps_all:
        return {address: host for address, host in barred.items() if policy.owners.get(address) != host}
    return {address: host for address, host in barred.items() if address not in policy.owners}


def withheld(old: Domain, new: Domain) -> Grants:
    """What has never been permitted, and should not start in clear just because the suite has yet to change.

    A pair's other new flows wait with its encrypted ones, since one for any port would take those in.
    """
    found: Grants = {}
    for pair in () if all(map(new.encrypts_in, new.epochs)) else new.encrypted:
        in_use = channels.difference(old.grants.get(pair, NONE), old.withheld.get(pair, NONE))
        overlapping = channels.union(channels.with_every_port(in_use), channels.widened(in_use))
        added = channels.difference(new.grants[pair], overlapping)
        if channels.intersection(added, new.encrypted[pair]):
            found[pair] = added
    return found


def _carry_rollout(old: Domain, policy: Policy) -> Rollout:
    """With no controller to take the steps, stages hold as written."""
    if not policy.settings.controller:
        return Rollout(policy.levels, policy.levels)
    transit = {DOMAIN, *(old.forwarders.keys() & policy.forwarders.keys())}
    staying = old.addresses.keys() & policy.hosts.keys()
    staged = {name for name in staying if not (old.profiles[name].unmanaged or policy.hosts[name].unmanaged)}
    return old.rollout.toward(policy.levels, staged, transit)


def step_stages(domain: Domain) -> Domain:
    return replace(domain, serial=domain.serial + 1, rollout=domain.rollout.step())


def confirm(domain: Domain) -> Domain:
    barred = {address: host for address, host in domain.barred.items() if address not in domain.owners}
    return start_what_is_due(replace(domain, serial=domain.serial + 1, trial=None, barred=barred))


def distrust(old: Domain, node: str, reason: str, for_good: bool) -> Domain:
    """Takes the node's present keys out of use. Unless `for_good`, another device will have its place."""
    others = [name for name in old.revoked_nodes if name != node]
    new = replace(old, revoked_nodes=[*others, node] if for_good else others, epochs=[])
    new = replace(new, readers=[one for one in old.readers if one.node != node or (one.spare and not for_good)])
    was_trusted = node not in old.revoked_nodes
    for epoch in old.epochs:
        carried = {device for device, carriers in epoch.carriers.items() if node in carriers}
        # A partner sends with the very same keys, so for its devices only the rekey shuts the node out.
        alone = {device for device in carried if not _has_partner(old, epoch, device, node)}
        held = [address for address, host in epoch.owners.items() if host == node or host in alone]
        in_group = any(node in shares for shares in epoch.shares.values())
        if held or carried or in_group or node in epoch.members or (was_trusted and node in old.devices):
            epoch = _doubted(replace(epoch, owners=epoch.owners | dict.fromkeys(held, "")), reason)
        new.epochs.append(epoch)
    # A link has keys in the control epochs too.
    is_device = node in old.profiles and node not in old.nodes
    knew_control_keys = not is_device if for_good else was_trusted and bool(old.settings.links_of(node))
    if knew_control_keys and old.settings.controller:
        new = replace(new, control=replace(new.control, due=True))
    return start_what_is_due(_carry_over(old, new))


def _has_partner(domain: Domain, epoch: Epoch, device: str, node: str) -> bool:
    holders = domain.holders(device) if device in domain.profiles else []
    return any(other != node and other in holders for other in epoch.carriers[device])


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


def next_step_refuses(domain: Domain) -> bool:
    """Whether nodes that take the next step of a rekey drop packets that senders made before the present one."""
    narrows = domain.narrowing and any(epoch.revoked for epoch in domain.epochs)
    return narrows or domain.step == SWITCH or domain.control.retires_next


def start_what_is_due(domain: Domain) -> Domain:
    if domain.trial or domain.recovery:
        return domain
    if domain.rekey_is_due or cutting.switch_would_lose_keys(domain):
        # Nobody has switched to a stalled or miscut epoch, so it can be given up. Its number is not used again.
        make = _epoch_as_before if domain.holding_up else new_epoch
        domain = replace(domain, epochs=[domain.epochs[0], make(domain, domain.epochs[-1].number + 1)])
    control, settings = domain.control, domain.settings
    if control.due and not control.rotating:
        # A control epoch cannot be given up, so it takes a new suite only after the data epochs have switched to that.
        if domain.is_in_use(settings.parameters.suite):
            control = control.learn(settings.parameters, settings.distribution, domain.forwarders)
        elif domain.holding_up:
            control = control.learn(control.epochs[0].parameters, control.epochs[0].distribution, domain.forwarders)
    return domain if control is domain.control else replace(domain, control=control)


def start_again(domain: Domain) -> Domain:
    """With another epoch in place of one that has stalled."""
    return replace(start_what_is_due(domain), serial=domain.serial + 1)


def new_epoch(domain: Domain, number: int) -> Epoch:
    parameters, distribution = domain.settings.parameters, domain.settings.distribution
    plan = keyplan.draw(distribution, parameters.macs, domain.forwarders.values())
    return _with_new_keys(domain, number, parameters, distribution, plan)


def _epoch_as_before(domain: Domain, number: int) -> Epoch:
    """With the crypto and the plan of the epoch in use, which the policy's distribution may not fit."""
    old = domain.epochs[0]
    plan = {name: indices for name, indices in old.plan.items() if name in domain.forwarders.values()}
    return _with_new_keys(domain, number, old.parameters, old.distribution, plan)


def _with_new_keys(
    domain: Domain, number: int, parameters: Parameters, distribution: Distribution, plan: Plan
) -> Epoch:
    root_keys = [secrets.token_bytes(KEY_SIZE) for _ in range(parameters.keys)]
    epoch = Epoch(number, time.time(), parameters, distribution, plan, {}, {}, root_keys=root_keys)
    return _admit(domain, epoch)


def _admit(domain: Domain, epoch: Epoch) -> Epoch:
    """With a place for each trusted address, forwarder, delegate and holder of a group that has none yet."""
    owners, members = _trusted(domain)
    known, carriers = set(epoch.owners.values()), dict(epoch.carriers)
    for host in sorted(set(owners.values()) - domain.nodes.keys()):
        if host not in known or not set(domain.holders(host)).isdisjoint(carriers.get(host, ())):
            carriers[host] = domain.holders(host)
    shares = dict(epoch.shares)
    for address, group in domain.groups.items():
        holders = domain.group_holders(group)
        shares[address] = subsets.extend(shares.get(address, {}), epoch.parameters, holders, group.forgeable)
        if not holders <= shares[address].keys():
            epoch = _doubted(epoch, f"group {group.name} has no keys left for a new member")
    owners, members = owners | epoch.owners, members | epoch.members
    return _admit_networks(domain, replace(epoch, owners=owners, members=members, carriers=carriers, shares=shares))


def _admit_networks(domain: Domain, epoch: Epoch) -> Epoch:
    """With the prefixes that overlap nothing in it. Any other change in the cutting takes another epoch."""
    wanted = domain.networks.prefixes
    if not (wanted or epoch.prefixes):
        return epoch
    taken = Addresses([*epoch.covered, *Addresses.of([*epoch.owners, *epoch.shares])])
    prefixes = dict(epoch.prefixes)
    for stand_in, own in wanted.items():
        free = [prefix for prefix in own if epoch.parameters.sealed and not taken.meets(prefix)]
        prefixes[stand_in] = prefixes.get(stand_in, []) + free
    epoch = replace(epoch, prefixes=prefixes)
    is_recut = any(set(prefixes[stand_in]) != set(own) for stand_in, own in wanted.items())
    return _doubted(epoch, "a network is cut differently") if is_recut and epoch.parameters.sealed else epoch


def _trusted(domain: Domain) -> tuple[dict[bytes, str], dict[str, str]]:
    """The owners and forwarders that are not revoked."""
    revoked, out = set(domain.revoked_nodes), domain.shut_out
    owners = {at: host for at, host in domain.owners.items() if host not in out and at not in domain.unmanaged}
    return owners, {name: class_name for name, class_name in domain.forwarders.items() if name not in revoked}


def _doubted(epoch: Epoch, reason: str) -> Epoch:
    return epoch if reason in epoch.reasons else replace(epoch, reasons=[*epoch.reasons, reason])


def _carry_over(old: Domain, new: Domain) -> Domain:
    """Brings the live epochs in line with a change: newcomers get their share, and what is gone is revoked."""
    settings, departures, epochs = new.settings, _departures(old, new), []
    for before, epoch in zip(old.epochs, new.epochs, strict=True):
        plan = keyplan.extend(
            epoch.plan, epoch.parameters.macs, new.forwarders.values(), settings.distribution, settings.parameters.macs
        )
        for reason in departures + ["a class was added"] * (plan != epoch.plan):
            epoch = _doubted(epoch, reason)
        epoch = _admit(new, replace(epoch, plan=plan))
        epochs.append(replace(epoch, revoked=_revoked(old, before, new, epoch)))
    control = new.control.admit(settings.distribution, settings.parameters.macs, new.forwarders)
    if settings.controller and _END_CHANGED in departures:
        control = replace(control, due=True)
    return replace(new, serial=old.serial + 1, epochs=epochs, control=control)


def _departures(old: Domain, new: Domain) -> list[str]:
    """The changes that leave keys with someone who should no longer have them."""

    def ends(domain: Domain) -> set[tuple[int, str, bytes]]:
        return {(link.identifier, end.node, end.address) for link in domain.settings.links for end in link.ends}

    def members(domain: Domain) -> set[tuple[bytes, str]]:
        return {(address, member) for address, group in domain.groups.items() for member in group.members}

    def forgeable(domain: Domain) -> set[bytes]:
        return {address for address, group in domain.groups.items() if group.forgeable}

    def places(domain: Domain) -> set[tuple[str, str]]:
        return {(node, device) for node, devices in domain.devices.items() for device in devices}

    doubts = {
        "an address left its host": not old.owners.items() <= new.owners.items(),
        "a forwarder left its class": not old.forwarders.items() <= new.forwarders.items(),
        "a device left its delegate": not places(old) <= places(new),
        "a host went behind a delegate": any(device in old.nodes for _, device in places(new)),
        "a host became unmanaged": any(at in old.owners for at in new.unmanaged - old.unmanaged),
        "a member left its group": not members(old) <= members(new),
        "a group is no longer forgeable": not forgeable(old) <= forgeable(new),
        _END_CHANGED: not ends(old) <= ends(new),
    }
    return list(filter(doubts.get, doubts))


def _revoked(old: Domain, before: Epoch, new: Domain, after: Epoch) -> Grants:
    left = {address for address in old.owners if not new.may_send(after, address)}
    touched = [
        pair
        for pair, granted in old.grants.items()
        if pair[1] in left or pair[0] in new.unmanaged or new.grants.get(pair) != granted
    ]
    revoked = {}
    for pair in {*touched, *before.revoked, *old.encrypted, *new.encrypted}:
        ever_issued = channels.union(old.forms(before, pair), before.revoked.get(pair, NONE))
        if gone := channels.difference(ever_issued, new.forms(after, pair)):
            revoked[pair] = gone
    return revoked


def _check_room_to_revoke(domain: Domain, policy: Policy) -> None:
    """A receiver's bundle lists each revoked flow, in the room that its own flows leave."""
    revoked: Counter[str] = Counter()
    holders = {address: domain.group_holders(group) for address, group in domain.groups.items()}
    for epoch in domain.epochs:
        for pair in epoch.revoked:
            host = domain.owners.get(pair[0])
            for node in domain.holders(host) if host else holders.get(pair[0], ()):
                revoked[node] += channels.count(domain.refused(epoch, pair)) * epoch.ways(pair)
    if not revoked:
        return
    sent: Counter[str] = Counter()
    for pair, granted in domain.grants.items():
        sent[domain.owners[pair[1]]] += channels.count(granted) * domain.networks.ways(pair)
    keys = max(domain.settings.parameters.keys, *(epoch.parameters.keys for epoch in domain.epochs))
    for node, count in revoked.items():
        hosts = domain.hosts_of(node)
        if count > (limit := bundle.revocation_limit(keys, sum(sent[host] for host in hosts))):
            message = f"this revokes {count:,} flows to {node!r}, and its bundle has room for {limit:,}"
            line = policy.hosts[hosts[0]].line
            raise PolicyError([policy.note(line, f"{message}; remove some now and the rest after the rekey")])
