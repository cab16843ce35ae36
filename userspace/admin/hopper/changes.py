"""What differs between two states of a domain, in the policy's words."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hopper import channels, times
from hopper.bundle import UNLIMITED
from hopper.channels import NONE, Channels
from hopper.domain import Domain
from hopper.keyplan import MANUAL, RANDOM, Distribution
from hopper.protocol import Parameters

ADD = "add"
REMOVE = "remove"
CHANGE = "change"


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
    for kind, describe in (("setting", _settings), ("legacy", _legacy), ("forwarder", _forwarders), ("host", _hosts)):
        found += _compare(kind, describe(old) if old else {}, describe(new))
    if old:
        before, after = old.settings.distribution.keys, new.settings.distribution.keys
        moved = sorted(name for name in before.keys() & after.keys() if before[name] != after[name])
        found += [Change(CHANGE, "class", name, "other root keys") for name in moved]
        found += _flows_only_in(old, new, REMOVE)
    return [*found, *_flows_only_in(new, old, ADD)]


def describe_crypto(parameters: Parameters) -> str:
    return f"{parameters.suite}, {parameters.macs} MACs of {8 * parameters.mac_bytes} bits"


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
    if controller.rekey_every:
        parts.append(f"rekey every {times.describe_duration(controller.rekey_every)}")
    return {"controller": ", ".join(parts)}


def _legacy(domain: Domain) -> dict[str, str]:
    return {kind: "unlimited" if rate == UNLIMITED else f"{rate}/s" for kind, rate in domain.settings.legacy.items()}


def _forwarders(domain: Domain) -> dict[str, str]:
    def describe(name: str) -> Iterator[str]:
        profile = domain.profiles[name]
        yield f"class {domain.forwarders[name]}"
        if profile.source:
            yield f"at {ipaddress.ip_address(profile.source)}"
        yield from profile.interfaces
        for one in profile.attachments:
            yield f"{ipaddress.ip_address(one.address)}/{one.prefix_length}"
            yield from [one.mac.hex(":")] if one.mac else []

    return {name: ", ".join(describe(name)) for name in domain.forwarders}


def _hosts(domain: Domain) -> dict[str, str]:
    addresses: dict[str, list[str]] = {}
    for address, host in sorted(domain.owners.items()):
        addresses.setdefault(host, []).append(str(ipaddress.ip_address(address)))
    for host, texts in addresses.items():
        texts += [mac.hex(":")] if (mac := domain.profiles[host].mac) else []
    return {host: ", ".join(texts) for host, texts in addresses.items()}


def _compare(kind: str, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            yield Change(ADD, kind, name, after[name])
        elif name not in after:
            yield Change(REMOVE, kind, name, before[name])
        elif before[name] != after[name]:
            yield Change(CHANGE, kind, name, f"{after[name]} (was {before[name]})")


def _flows_only_in(domain: Domain, other: Domain | None, action: str) -> Iterator[Change]:
    by_hosts: dict[tuple[str, str], Channels] = {}
    for (receiver, sender), granted in domain.grants.items():
        hosts = domain.owners[sender], domain.owners[receiver]
        if other and hosts == (other.owners.get(sender), other.owners.get(receiver)):
            kept = other.grants.get((receiver, sender), NONE)
            granted = NONE if kept == granted else channels.difference(granted, kept)
        if granted:
            by_hosts[hosts] = channels.union(by_hosts[hosts], granted) if hosts in by_hosts else granted
    for hosts in sorted(by_hosts):
        yield Change(action, "flow", " -> ".join(hosts), channels.describe(by_hosts[hosts]))
