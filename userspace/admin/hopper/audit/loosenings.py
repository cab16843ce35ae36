"""The report's exceptions: everything that is looser than "tagged, checked, and on a named port"."""

from collections.abc import Iterator

from hopper.audit import networks
from hopper.audit.model import Loosening
from hopper.audit.plant import Plant
from hopper.bundle import ROUTING_KINDS, UNLIMITED
from hopper.domain.encryption import Readiness
from hopper.policy.model import Rule
from hopper.policy.problems import Log
from hopper.policy.rules import expand, is_tunnel
from hopper.policy.services import ANY_PORT_REPLY
from hopper.policy.stages import NAMES
from hopper.protocol import ANY_PORT, address_text

OPEN, BYPASS, STAGE, FORWARDER_STAGE, UNENCRYPTED = _OF_STATE = (
    *("open", "bypass", "stage", "forwarder_stage", "unencrypted"),
)
FROM_INTERNET, TO_INTERNET, UNAUTHENTICATED, TUNNEL, WIDE, WIDE_REPLY = _OF_FLOWS = (
    *("from_internet", "to_internet", "unauthenticated", "unchecked_contents", "any_port", "any_port_reply"),
)
UNMANAGED, FORGEABLE, LEGACY, LINK, CELL, SAME_PORT, NETWORK, FLOATING = _OF_HOSTS = (
    *("unmanaged", "forgeable_group", "legacy", "link_port", "behind_delegate", "same_port", "network", "floating"),
)
KINDS = *_OF_STATE, *_OF_FLOWS, *_OF_HOSTS


def find(plant: Plant) -> list[Loosening]:
    found = [*_stages(plant), *_unencrypted(plant), *_untagged(plant), *_shared_keys(plant)]
    found += [*_of_hosts(plant), *_of_ends(plant)]
    for rule in plant.live.values():
        names = list(dict.fromkeys(rule.sender_words + rule.receiver_words))
        found += [Loosening(kind, names, text, rule.line) for kind, text in of_rule(rule)]
    return sorted(found, key=lambda one: KINDS.index(one.kind))


def of_rule(rule: Rule) -> Iterator[tuple[str, str]]:
    if tunnels := [str(service) for service in rule.services if is_tunnel(service)]:
        yield TUNNEL, f"Nobody checks what travels inside the tunnel: {', '.join(tunnels)}."
    if wide := [str(service) for service in rule.services if service.flags & ANY_PORT]:
        yield WIDE, f"Every port is open: {', '.join(wide)}."
    if rule.reply == ANY_PORT_REPLY:
        yield WIDE_REPLY, "The server may answer from any port."


def _stages(plant: Plant) -> Iterator[Loosening]:
    for node, problem in sorted(plant.open.items()):
        text = f"Open when last heard, so that packets get past its checks{f': {problem}' * bool(problem)}."
        yield Loosening(OPEN, [node], text, None)
    is_sealed = plant.policy.settings.parameters.sealed
    but = " but packets with a wrong seal, and encrypted ones that fail a check" * is_sealed
    if plant.bypassed:
        text = f"Bypassed when last heard: nothing is dropped there{but}."
        yield Loosening(BYPASS, sorted(plant.bypassed), text, None)
    hosts, forwarders = plant.policy.hosts, plant.policy.forwarders
    for stage in dict.fromkeys(NAMES[:-1]):
        if names := [name for name in hosts if NAMES[plant.levels.of_host(name)] == stage]:
            text = f"At stage {stage}: nothing to these hosts is dropped{but}. Forwarders pass all from and to them."
            yield Loosening(STAGE, names, text, None)
        if names := [name for name in forwarders if NAMES[plant.levels.of_transit(name)] == stage]:
            yield Loosening(FORWARDER_STAGE, names, f"At stage {stage}: these forwarders drop nothing.", None)


def _unencrypted(plant: Plant) -> Iterator[Loosening]:
    readiness = Readiness.of_domain(plant.in_force) if plant.in_force else Readiness.of_policy(plant.policy)
    for rule in () if readiness.complete else plant.live.values():
        gaps = readiness.gaps(expand([rule], Log(""))) if rule.encrypt else []
        gaps = [gap for gap in gaps if not gap.withheld]
        for cause in dict.fromkeys(gap.cause for gap in gaps):
            names = dict.fromkeys(name for gap in gaps if gap.cause == cause for name in (gap.sender, gap.receiver))
            yield Loosening(UNENCRYPTED, list(names), f"It travels in clear, since {cause}.", rule.line)


def _untagged(plant: Plant) -> Iterator[Loosening]:
    settings, owners = plant.policy.settings, plant.policy.owners
    for kind, rate in settings.legacy.items():
        senders = [owners.get(one) or address_text(one) for one in settings.legacy_senders.get(kind, ())]
        limit = "with no rate limit" if rate == UNLIMITED else f"at up to {rate:,} packets a second from each"
        text = f"Untagged {kind} is admitted from {'these senders' if senders else 'anyone'}, {limit}."
        text += " HOPPER does not authenticate it, so a forged packet can change routes." * (kind in ROUTING_KINDS)
        yield Loosening(LEGACY, list(dict.fromkeys(senders)), text, plant.policy.legacy_lines.get(kind))
    for link in settings.links:
        sender = f"the relay {link.relay}" if link.relay else "the other"
        text = f"Each end of a site link admits udp/{link.port} from {sender}, untagged and unlimited."
        yield Loosening(LINK, [end.node for end in link.ends], text, None)


def _shared_keys(plant: Plant) -> Iterator[Loosening]:
    for group in plant.policy.groups.values():
        if group.forgeable:
            text = f"Each of the group's {len(group.members):,} members can pose as any sender to the others."
            yield Loosening(FORGEABLE, [group.name], text, None)
    for cell in plant.cells.values():
        if cell.isolates:
            text = "They share a port of their delegate, or may, and so reach each other unchecked."
            yield from (Loosening(SAME_PORT, names, text, None) for names in cell.same_port)
        else:
            text = "A delegate and its devices reach each other unchecked, unless it has 'isolate: true'."
            yield Loosening(CELL, [cell.delegate, *cell.members], text, None)


def _of_hosts(plant: Plant) -> Iterator[Loosening]:
    for name, host in plant.policy.hosts.items():
        if host.unmanaged:
            text = "It checks nothing, so whatever gets to it is taken in, and anyone can forge its address."
            yield Loosening(UNMANAGED, [name], text, host.line)
        elif host.is_network and name not in plant.revoked:
            text = f"Whoever has or forges one of its {networks.size(plant.networks[name])} has all its flows."
            yield Loosening(NETWORK, [name], text, host.line)
        elif host.shared_by and name not in plant.revoked:
            text = "Each half has the keys of the floating address at all times, and can use its flows."
            yield Loosening(FLOATING, [name, *plant.floating[name]], text, host.line)


def _of_ends(plant: Plant) -> Iterator[Loosening]:
    world = {name for name, own in plant.networks.items() if networks.is_internet(own)}
    for rule in plant.live.values() if world or plant.unmanaged else ():
        senders, listeners = ({host.name for host in side} - plant.revoked for side in (rule.senders, rule.listeners))
        for kind, ends, text in (
            (FROM_INTERNET, senders & world, "Anyone on the internet can start it."),
            (TO_INTERNET, listeners & world, "It can carry data to anyone on the internet."),
            (UNAUTHENTICATED, (senders | listeners) & plant.unmanaged, "It has no tag to or from an unmanaged host."),
        ):
            if ends and senders and listeners:
                yield Loosening(kind, sorted(ends), text, rule.line)
