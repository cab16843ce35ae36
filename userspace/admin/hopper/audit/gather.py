"""From a plant and its captures to the report's data."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from hopper.audit import findings, loosenings, networks, unused, zones
from hopper.audit.model import Audit, Device, Flow
from hopper.audit.plant import Plant
from hopper.audit.reach import Graph
from hopper.policy.stages import DOMAIN, NAMES
from hopper.protocol import address_text
from hopper.traffic.capture import Capture
from hopper.util import times


def audit(plant: Plant, file: str | None, captures: Sequence[Capture]) -> Audit:
    policy, controller = plant.policy, plant.policy.settings.controller
    basis, zone_of = zones.assign(plant)
    listed, graph, verdicts = zones.zones(plant, zone_of), Graph(plant), unused.find(plant, captures)
    found = Audit(
        domain=policy.domain,
        generated=times.describe_moment(plant.now),
        policy_file=file,
        policy_sha256=sha256(policy.source).hexdigest(),
        serial=plant.domain.serial if plant.domain else None,
        controller=controller.host if controller else None,
        tests=policy.tests_passed,
        zoned_by=basis,
        suite=policy.settings.parameters.suite,
        strength=plant.strength,
        findings=[],
        zones=listed,
        conduits=zones.conduits(plant, zone_of, listed),
        devices=[_device(plant, name, zone.name) for zone in listed for name in (*zone.devices, *zone.floating)],
        flows=list(_flows(plant, verdicts)),
        reach=graph.devices(zone_of),
        classes=graph.classes(),
        evidence=verdicts.evidence,
        unused=[one for _, one in verdicts.found],
        exceptions=loosenings.find(plant),
        networks=[networks.describe(plant, name, zone.name) for zone in listed for name in zone.networks],
    )
    found.findings = findings.find(plant, found)
    return found


def _device(plant: Plant, name: str, zone: str) -> Device:
    policy, levels = plant.policy, plant.levels
    host, profile, controller = policy.hosts.get(name), policy.profiles[name], policy.settings.controller
    roles = {
        "host": host and host.is_node,
        "device": host and host.via,
        "unmanaged": profile.unmanaged,
        "floating": profile.shared_by,
        "forwarder": name in policy.forwarders,
        "delegate": profile.outside is not None,
        "controller": controller and controller.host == name,
    }
    addresses = [*(host.addresses if host else ()), profile.source, *(one.address for one in profile.attachments)]
    behind = plant.cells[name].members if name in plant.cells else []
    stages = [levels.of_host(one) for one in ([name] if host else behind)]
    stages += [levels.of_transit(name)] * (name in policy.forwarders)
    return Device(
        name=name,
        zone=zone,
        roles=[role for role, holds in roles.items() if holds],
        addresses=[address_text(address) for address in dict.fromkeys(addresses) if address],
        groups=list(host.groups) if host else [],
        via=[] if profile.shared_by else profile.via,
        port=profile.port,
        forwarder_class=policy.forwarders.get(name),
        stage=None if profile.unmanaged else NAMES[min(stages, default=levels.of_transit(DOMAIN))],
        state=plant.state(name),
        line=host.line if host else None,
        limits_replays=profile.limits_replays,
        open=plant.is_open(name),
        shared_by=profile.shared_by,
        isolates=profile.isolates,
    )


def _flows(plant: Plant, verdicts: unused.Verdicts) -> Iterator[Flow]:
    idle = {at for at, one in verdicts.found if one.whole}
    for at, (rule, words) in enumerate(zip(plant.policy.rules, plant.wording.flows, strict=True)):
        senders, listeners = ({host.name for host in side} for side in (rule.senders, rule.listeners))
        yield Flow(
            line=rule.line,
            senders=words.senders,
            receivers=words.receivers,
            services=list(words.services),
            ports=list(dict.fromkeys(map(str, rule.services))),
            reply=rule.reply,
            reason=rule.reason,
            expires=None if rule.expires is None else times.describe_moment(rule.expires),
            expired=plant.expired(rule),
            pairs=len(senders) * len(listeners) - len(senders & listeners),
            unused=True if at in idle else False if at in verdicts.used else None,
            encrypt=rule.encrypt,
            networks=sorted((senders | listeners) & plant.networks.keys()),
            unauthenticated=not plant.unmanaged.isdisjoint(senders | listeners),
        )
