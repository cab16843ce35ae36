"""From a plant and its captures to the report's data."""

from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import sha256

from hopper.audit import conduits, counts, findings, loosenings, networks, unused, zones
from hopper.audit.model import Audit, Device, Flow, Grant, Node, Rows
from hopper.audit.plant import Plant
from hopper.audit.reach import Graph
from hopper.policy.stages import DOMAIN, NAMES
from hopper.protocol import address_text
from hopper.state import State, flows
from hopper.state.flows import History
from hopper.traffic.capture import Capture
from hopper.util import times


def audit(plant: Plant, file: str | None, captures: Sequence[Capture], state: State | None = None) -> Audit:
    policy, controller = plant.policy, plant.policy.settings.controller
    basis, zone_of = zones.assign(plant)
    listed, verdicts = zones.zones(plant, zone_of), unused.of_policy(plant)
    # The history is large, so it is held for no longer than this.
    history = _history(plant, state)
    traffic = counts.of_conduits(history, plant.live.values(), zone_of) if history else counts.Uses()
    unused.add_traffic(verdicts, plant, captures, history)
    del history
    graph, flow = Graph(plant, zone_of), partial(_flow, plant, verdicts)
    judged = [(at, one) for at in sorted(verdicts.found) for one in verdicts.found[at]]
    machines = [name for zone in listed for name in (*zone.devices, *zone.floating)]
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
        unused_after=plant.unused_after,
        places=policy.places,
        findings=[],
        zones=listed,
        conduits=conduits.find(plant, zone_of, listed, traffic),
        devices=Rows(machines, lambda name: _device(plant, name, zone_of[name])),
        flows=Rows(range(len(policy.rules)), flow),
        grants=list(_grants(plant, verdicts)),
        nodes=Rows(list(plant.nodes), partial(_node, plant)),
        alarms=plant.alarms,
        reach=graph.devices(),
        classes=graph.classes(),
        evidence=verdicts.evidence,
        unused=[one for _, one in judged],
        verdicts=Rows([at for at, _ in judged], flow),
        exceptions=loosenings.find(plant),
        networks=[networks.describe(plant, name, zone.name) for zone in listed for name in zone.networks],
    )
    found.findings = findings.find(plant, found, graph, verdicts)
    return found


def _history(plant: Plant, state: State | None) -> History | None:
    """None unless some node has reported counts."""
    history = flows.read(state, plant.domain) if state and plant.domain else None
    return history if history and history.counting else None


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
        description=host.description if host else "",
        owner=host.owner if host else "",
        alarms=plant.alarms_of(name),
    )


def _flow(plant: Plant, verdicts: unused.Verdicts, at: int) -> Flow:
    rule = plant.policy.rules[at]
    senders, listeners = ({host.name for host in side} for side in (rule.senders, rule.listeners))
    return Flow(
        line=rule.line,
        senders=list(rule.sender_words),
        receivers=list(rule.receiver_words),
        services=list(plant.services(rule)),
        ports=list(dict.fromkeys(map(str, rule.services))),
        reply=rule.reply,
        reason=rule.reason,
        expires=None if rule.expires is None else times.describe_moment(rule.expires),
        expired=plant.expired(rule),
        pairs=len(senders) * len(listeners) - len(senders & listeners),
        unused=verdicts.is_unused(at),
        encrypt=rule.encrypt,
        networks=sorted(name for name in senders | listeners if name in plant.networks),
        unauthenticated=not plant.unmanaged.isdisjoint(senders | listeners),
        grant=rule.grant or None,
        traffic=verdicts.traffic.get(at),
    )


def _grants(plant: Plant, verdicts: unused.Verdicts) -> Iterator[Grant]:
    """Those in force, and then those that the state remembers, the latest first."""
    given, ended = (plant.domain.timed, plant.domain.ended) if plant.domain else ([], [])
    traffic = {rule.grant: verdicts.traffic.get(at) for at, rule in plant.live.items() if rule.grant}
    for at, one in enumerate([*given, *reversed(ended)]):
        words = one.number, one.sender, one.receiver, one.services, one.encrypt, one.user, one.reason
        span, has_ended = (times.describe_moment(one.start), times.describe_moment(one.expires)), at >= len(given)
        yield Grant(*words, *span, has_ended, not has_ended and one.expires <= plant.now, traffic.get(one.number))


def _node(plant: Plant, name: str) -> Node:
    one = plant.nodes[name]
    heard = None if one.last_contact is None else times.describe_moment(one.last_contact)
    troubles = one.bypassed, one.open, one.problem, one.alarms
    return Node(name, one.state, *troubles, heard, one.release, one.passed, one.dropped)
