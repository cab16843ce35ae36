"""The way through a policy: parse, read each section, expand the flows, run the tests."""

import os
import time
from dataclasses import replace
from itertools import chain

from hopper.policy import encryption, legacy, routing, stage_settings, values
from hopper.policy.brownfield import floating, networks, unmanaged
from hopper.policy.brownfield.delegates import check_devices, read_delegates, warn_of_neighbours
from hopper.policy.controller import read_controller
from hopper.policy.expectations import read_expectations
from hopper.policy.files import includes, sections
from hopper.policy.files.sections import Sections
from hopper.policy.forwarders import read_forwarders
from hopper.policy.hosts import Inventory
from hopper.policy.joining.sections import read_joining
from hopper.policy.links import read_links
from hopper.policy.lookup import index
from hopper.policy.model import Host, Networks, Policy, Settings
from hopper.policy.multicast import read_groups
from hopper.policy.problems import Log, PolicyError, Problem
from hopper.policy.profiles import node_addresses, profiles
from hopper.policy.relays import check_relays, read_relays
from hopper.policy.rules import check_bundle_sizes, expand, read_rules, warn_of_shadowed_requests
from hopper.policy.services import Catalogue
from hopper.policy.settings import check_plan, read_settings


def load(path: str | os.PathLike[str], now: float | None = None, indexed: bool = False) -> Policy:
    """Read and validate a policy, and run its tests. Raises PolicyError, or HopperError if it cannot be read."""
    log = Log(os.fspath(path))
    with log:
        source, top = includes.read(log.file, log)
        return of_sections(source, top, time.time() if now is None else now, log, is_new=True, indexed=indexed)
    raise PolicyError(log.errors)


def parse(
    source: bytes, file: str, now: float, additions: bytes = b"", is_new: bool = False, indexed: bool = False
) -> Policy:
    """The policy as it stands at the time `now`. `additions` are sections, to be tried out together with its own.

    Release 0.1.0 passed a `deny` test between neighbours, so unless a policy `is_new`, that is only a warning.
    """
    log = Log(file)
    with log:
        return of_sections(
            source, sections.add(sections.of_source(source, log), additions, log), now, log, is_new, indexed
        )
    raise PolicyError(log.errors)


def of_sections(source: bytes, top: Sections, now: float, log: Log, is_new: bool, indexed: bool = False) -> Policy:
    """Empties `top`, since the tree takes more memory than all the rest."""
    lines = {name: node.line for name, node in top.items()}

    def line_of(*names: str) -> int:
        return next((lines[name] for name in names if name in lines), lines.get("", 1))

    domain = ""
    with log:
        domain = values.name(top["domain"], "domain") if "domain" in top else ""
    forwarders = read_forwarders(top.get("forwarders"), log)
    classes = {forwarder.class_name for forwarder in forwarders.values()}
    delegates = read_delegates(top.get("delegates"), log)
    relays = read_relays(top.get("relays"), log)
    links = read_links(top.get("links"), forwarders, relays, log)
    addresses = node_addresses(forwarders, delegates, links)
    settings = replace(read_settings(top, classes, links, log), relays=relays)
    if "hosts" not in top:
        log.stop_on_errors()
    inventory = Inventory(top["hosts"], top.get("networks"), addresses, log)
    check_devices(inventory.hosts, delegates, forwarders, log)
    check_relays(top.get("relays"), links, (inventory.hosts, forwarders, delegates), log)
    levels = stage_settings.read_levels(top, inventory.hosts, forwarders, log)
    rates, senders, legacy_lines = legacy.read_legacy(top.get("legacy"), inventory, addresses, log)
    settings = replace(settings, legacy=rates, legacy_senders=senders)
    with log:
        legacy.check_room(settings, line_of("legacy", "links"))
    holders = routing.holders(senders, inventory.hosts.values(), addresses, forwarders)
    settings = replace(settings, legacy_holders=holders)
    groups = read_groups(top.get("multicast"), inventory, settings, log)
    catalogue = Catalogue(top.get("services"), log)
    rules = read_rules(top.get("flows"), inventory, catalogue, log)
    expectations = read_expectations(top.get("tests"), inventory, catalogue, log)
    with log:
        controller = read_controller(top.get("controller"), inventory.hosts, settings.mtu, log)
        joining = read_joining(top, inventory.hosts, addresses, bool(controller), log)
        settings = replace(settings, controller=controller, joining=joining)
    # What follows would only repeat these errors in other words.
    log.stop_on_errors()
    hosts, controller = inventory.hosts, settings.controller
    is_newer = inventory.has_remarks or bool(controller and controller.grant_rekey_every)
    is_newer |= not top.keys().isdisjoint(("include", "relays", *sections.OF_JOINING))
    documents = {}
    if indexed:
        documents = index.build(
            *(source, top, hosts, groups.values(), rules, expectations),
            included=log.places.included,
            controller=[controller.host] if controller else [],
            node_addresses={node: [address.hex() for address in own] for node, own in addresses.items()},
        )
    top.clear()
    networks.check_suite(hosts.values(), settings.parameters, log)
    unmanaged.check(hosts, addresses, groups.values(), rules, log)
    floating.check(hosts, levels, log)
    owners = {address: name for name, host in hosts.items() for address in host.addresses}
    prefixes = networks.cut(hosts.values(), chain(owners, groups, *addresses.values()), log)
    log.stop_on_errors()
    connections = profiles(hosts, forwarders, delegates, addresses, settings.controller, prefixes, rules, log)
    cutting = Networks({at: name for at, name in owners.items() if name in prefixes}, connections)
    stage_settings.check_flows(rules, levels, log)
    encryption.check_suite(rules, settings.parameters, log)

    plan_line = line_of("distribution", "crypto", "forwarders")
    with log:
        check_plan(settings, classes, plan_line)
    grants = expand(rules, log)
    check_bundle_sizes(hosts.values(), grants, cutting, settings.parameters, log)
    warn_of_shadowed_requests(inventory.hosts.values(), grants, log)
    isolates = {name: delegate.isolates for name, delegate in delegates.items()}
    for expectation in expectations:
        with log:
            expectation.check(rules, grants, log)
            try:
                expectation.check_neighbours(isolates)
            except Problem as problem:
                (log.error if is_new else log.warn)(problem.line, problem.message)
    log.stop_on_errors()

    # The tests above hold for the policy as written, so that time alone never makes it invalid.
    if expired := [rule for rule in rules if rule.expires is not None and rule.expires <= now]:
        for rule in expired:
            log.warn(rule.line, "this flow has expired; remove it, or give it a later time")
        rules = [rule for rule in rules if rule.expires is None or rule.expires > now]
        grants = expand(rules, Log(log.file, lenient=True))

    encrypted = encryption.encrypted_part(rules, grants, log)
    _warn_of_unresolvable(inventory.hosts, settings, line_of("legacy", "hosts"), log)
    encryption.warn_of_neighbours(rules, log)
    routing.warn_of_flows(rules, settings, forwarders, log)
    routing.warn_of_link_local_senders(settings, line_of("legacy"), log)
    warn_of_neighbours(inventory.hosts.values(), delegates, log)
    stage_settings.warn_of_lax_forwarders(levels, hosts, cutting, forwarders, log)
    return Policy(
        source=source,
        file=log.file,
        domain=domain,
        domain_line=line_of("domain"),
        plan_line=plan_line,
        settings=settings,
        hosts=inventory.hosts,
        forwarders={name: forwarder.class_name for name, forwarder in forwarders.items()},
        profiles=connections,
        node_addresses=addresses,
        groups=groups,
        levels=levels,
        catalogue=catalogue,
        rules=rules,
        grants=grants,
        encrypted=encrypted,
        next_expiry=min((rule.expires for rule in rules if rule.expires is not None), default=None),
        tests_passed=len(expectations),
        warnings=log.warnings,
        places=log.places,
        legacy_lines=legacy_lines,
        inventory=inventory,
        denials=[one for one in expectations if one.denies],
        is_newer=is_newer,
        index=documents,
    )


def _warn_of_unresolvable(hosts: dict[str, Host], settings: Settings, line: int, log: Log) -> None:
    sizes = {len(address) for host in hosts.values() if not (host.mac or host.is_network) for address in host.addresses}
    for size, family, kind in ((4, "IPv4", "arp"), (16, "IPv6", "nd")):
        if size in sizes and kind not in settings.legacy:
            log.warn(
                line,
                f"no legacy rule admits {kind!r}, so {family} hosts cannot find their neighbours; "
                f"add {kind} to legacy, or give each host its mac",
            )
