"""What differs between two states of a domain, in the policy's words."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from hopper.bundle import UNLIMITED
from hopper.domain import joiners
from hopper.domain.model import Domain
from hopper.keys.keyplan import MANUAL, RANDOM, Distribution
from hopper.policy import channels
from hopper.policy.channels import NONE, Channels
from hopper.policy.model import Profile, SiteLink
from hopper.policy.stages import DOMAIN, NAMES, Levels
from hopper.protocol import Parameters, address_text
from hopper.util import times

ADD = "add"
REMOVE = "remove"
CHANGE = "change"

_PREFIXES_SHOWN = 8


class Change(NamedTuple):
    action: str
    kind: str
    name: str
    detail: str


def between(old: Domain | None, new: Domain) -> list[Change]:
    """Everything that `new` adds, removes or changes. With no `old`, all of it is added."""
    if old and old.serial == new.serial:
        return []
    found: list[Change] = []
    sections = {
        "setting": _settings,
        "legacy": _legacy,
        "forwarder": _forwarders,
        "delegate": _delegates,
        "relay": _relays,
        "link": _links,
        "host": _hosts,
        "network": _networks,
        "multicast": _groups,
        "greeter": joiners.describe_greeters,
        "authority": joiners.describe_authorities,
        "joining": joiners.describe_nodes,
    }
    for kind, describe in sections.items():
        found += _compare(kind, describe(old) if old else {}, describe(new))
    found += _stages(old, new)
    found += [
        Change(REMOVE, "grant", str(one.number), str(one)) for one in (old.timed if old else ()) if one not in new.timed
    ]
    if old:
        before, after = old.settings.distribution.keys, new.settings.distribution.keys
        moved = sorted(name for name in before.keys() & after.keys() if before[name] != after[name])
        found += [Change(CHANGE, "class", name, "other root keys") for name in moved]
        found += _flows_only_in(old, new, REMOVE)
    return [*found, *_flows_only_in(new, old, ADD), *_encryption(old, new)]


def describe_crypto(parameters: Parameters) -> str:
    seal = " and a seal" * parameters.sealed
    return f"{parameters.suite}, {parameters.macs} MACs of {8 * parameters.mac_bytes} bits{seal}"


def describe_network(domain: Domain, name: str) -> str:
    """Its prefixes as they are cut. Many are summed up, with a mark that changes with them."""
    own = domain.networks.all_spelled(domain.addresses[name])
    if len(own) <= _PREFIXES_SHOWN:
        return ", ".join(map(address_text, own))
    return f"{len(own):,} prefixes from {address_text(own[0])} to {address_text(own[-1])} (#{crc32(b''.join(own)):08x})"


def _describe_distribution(distribution: Distribution) -> str:
    parts = [distribution.scheme]
    if distribution.scheme == RANDOM:
        parts.append(f"probability {distribution.probability}")
    if distribution.scheme != MANUAL:
        parts.append(f"min_keys {distribution.min_keys}")
    return ", ".join([*parts, f"tolerate {distribution.tolerate}"])


def _settings(domain: Domain) -> dict[str, str]:
    return _controller(domain) | {
        "crypto": describe_crypto(domain.settings.parameters),
        "distribution": _describe_distribution(domain.settings.distribution),
        "mtu": str(domain.settings.mtu),
    }


def _controller(domain: Domain) -> dict[str, str]:
    if not (controller := domain.settings.controller):
        return {}
    parts = [controller.host, f"port {controller.port}", f"patience {times.describe_duration(controller.patience)}"]
    parts.append(f"drain {controller.drain:g}s")
    if controller.rekey_every:
        parts.append(f"rekey every {times.describe_duration(controller.rekey_every)}")
    if controller.grant_rekey_every:
        parts.append(f"for ended grants at most every {times.describe_duration(controller.grant_rekey_every)}")
    return {"controller": ", ".join(parts)}


def _legacy(domain: Domain) -> dict[str, str]:
    found = {kind: "unlimited" if rate == UNLIMITED else f"{rate}/s" for kind, rate in domain.settings.legacy.items()}
    for kind, senders in domain.settings.legacy_senders.items():
        found[kind] += f" from {', '.join(map(address_text, senders))}"
    return found


def _forwarders(domain: Domain) -> dict[str, str]:
    def describe(name: str) -> Iterator[str]:
        profile = domain.profiles[name]
        yield f"class {domain.forwarders[name]}"
        if profile.source:
            yield f"at {address_text(profile.source)}"
        yield from ["limits replays"] * profile.limits_replays
        yield from profile.interfaces
        for one in profile.attachments:
            yield f"{address_text(one.address)}/{one.prefix_length}"
            yield from [one.mac.hex(":")] if one.mac else []

    return {name: ", ".join(describe(name)) for name in domain.forwarders}


def _delegates(domain: Domain) -> dict[str, str]:
    return {
        name: f"inside {' '.join(one.inside)}, outside {one.outside}"
        + (f", at {address_text(one.source)}" if one.source else "")
        + ", isolating" * one.isolates
        for name, one in domain.nodes.items()
        if one.outside
    }


def _relays(domain: Domain) -> dict[str, str]:
    return {name: f"{address_text(one.address)}, port {one.port}" for name, one in domain.settings.relays.items()}


def _links(domain: Domain) -> dict[str, str]:
    def describe(link: SiteLink) -> Iterator[str]:
        yield f"{link.kind} {link.identifier}, port {link.port}, mtu {link.mtu} inside"
        for end in link.ends:
            inner = f" with {address_text(end.inner)}/{end.prefix_length}" if end.inner else ""
            place = f"through {link.relay}" if link.relay else f"at {address_text(end.address)}"
            yield f"{end.node} {place}{inner}{f' in {end.bridge}' * bool(end.bridge)}"

    return {link.name: ", ".join(describe(link)) for link in domain.settings.links}


def _hosts(domain: Domain) -> dict[str, str]:
    def describe(host: str) -> Iterator[str]:
        profile = domain.profiles[host]
        yield from map(address_text, domain.addresses[host])
        yield from (f"router {address_text(one.address)}/{one.prefix_length}" for one in profile.routers)
        if profile.protected:
            yield f"on {' '.join(profile.protected)}"
        yield from ["unmanaged"] * profile.unmanaged
        if profile.sleeps:
            yield f"sleeps {times.describe_duration(profile.sleeps)}"
        if profile.via:
            yield f"shared by {' and '.join(profile.shared_by)}" if profile.shared_by else _place(profile)

    return {host: ", ".join(describe(host)) for host in domain.addresses if not domain.profiles[host].prefixes}


def _place(profile: Profile) -> str:
    return f"via {' and '.join(profile.via)}{f' on {profile.port}' * bool(profile.port)}"


def _networks(domain: Domain) -> dict[str, str]:
    return {
        name: f"{describe_network(domain, name)}, {_place(profile)}"
        for name, profile in domain.profiles.items()
        if profile.prefixes
    }


def _groups(domain: Domain) -> dict[str, str]:
    return {
        group.name: f"{address_text(address)}{' (forgeable)' * group.forgeable} for {', '.join(group.members)}"
        for address, group in domain.groups.items()
    }


def _stages(old: Domain | None, new: Domain) -> Iterator[Change]:
    """The domain's, and each host's or forwarder's that does not simply follow it."""

    def levels(domain: Domain) -> dict[str, int]:
        goal = domain.rollout.goal
        staged = (name for name in domain.addresses if not domain.profiles[name].unmanaged)
        found = {
            f"{'network' if domain.profiles[name].prefixes else 'host'} {name}": goal.of_host(name) for name in staged
        }
        return found | {f"forwarder {name}": goal.of_transit(name) for name in domain.forwarders}

    was, now = (old.rollout.goal if old else Levels()).of_transit(DOMAIN), new.rollout.goal.of_transit(DOMAIN)
    if was != now:
        yield (
            Change(CHANGE, "stage", "of the domain", f"{NAMES[now]} (was {NAMES[was]})")
            if old
            else Change(ADD, "stage", "of the domain", NAMES[now])
        )
    before = levels(old) if old else {}
    for name, level in sorted(levels(new).items()):
        if name not in before and level != now:
            yield Change(ADD, "stage", f"of {name}", NAMES[level])
        elif name in before and (before[name], level) != (was, now) and (before[name] != level or was != now):
            detail = f"was {NAMES[before[name]]}" if before[name] != level else "as before"
            yield Change(CHANGE, "stage", f"of {name}", f"{NAMES[level]} ({detail})")
    if old and old.rollout.at != new.rollout.at and old.rollout.goal == new.rollout.goal and not new.rollout.moving:
        yield Change(CHANGE, "stage", "of all", "as the policy says, at once")


def _compare(kind: str, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            yield Change(ADD, kind, name, after[name])
        elif name not in after:
            yield Change(REMOVE, kind, name, before[name])
        elif before[name] != after[name]:
            yield Change(CHANGE, kind, name, f"{after[name]} (was {before[name]})")


def _encryption(old: Domain | None, new: Domain) -> Iterator[Change]:
    """A flow that is removed is not also said to lose its encryption."""
    now = replace(new, grants=new.encrypted)
    if old:
        kept = {pair: channels.intersection(was, new.grants.get(pair, NONE)) for pair, was in old.encrypted.items()}
        yield from _flows_only_in(replace(old, grants=kept), now, REMOVE, "encryption")
    yield from _flows_only_in(now, replace(old, grants=old.encrypted) if old else None, ADD, "encryption")


def _flows_only_in(domain: Domain, other: Domain | None, action: str, kind: str = "flow") -> Iterator[Change]:
    by_hosts: dict[tuple[str, str], Channels] = {}
    for (receiver, sender), granted in domain.grants.items():
        hosts = domain.owners[sender], domain.name_of(receiver) or ""
        if other and hosts == (other.owners.get(sender), other.name_of(receiver)):
            kept = other.grants.get((receiver, sender), NONE)
            granted = NONE if kept == granted else channels.difference(granted, kept)
        if granted:
            by_hosts[hosts] = channels.union(by_hosts[hosts], granted) if hosts in by_hosts else granted
    for hosts in sorted(by_hosts):
        yield Change(action, kind, " -> ".join(hosts), channels.describe(by_hosts[hosts]))
