"""Reads uses from the samples that nodes below `enforce` report.

A sample has one port, and is marked as a reply if that was the source. It is the server's in TCP's handshake, and
otherwise the lower of the packet's two.
"""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from hopper.policy import channels
from hopper.policy.channels import Run
from hopper.protocol import FORBIDDEN_PROTOCOLS, REPLY, TCP, UDP, Flow, is_group
from hopper.state import samples
from hopper.state.reports import Sighting
from hopper.traffic.drafting.draft import Draft
from hopper.traffic.drafting.known import is_fixed
from hopper.traffic.learning import uses
from hopper.traffic.learning.uses import ICMP_REQUESTS, TRACEROUTE, Target, Traffic, Use, legacy_kind

# The fewest that a TCP client sends on a connection which works. A refused one gets as many answers as it tries.
_HANDSHAKE = 3
_FTP_DATA = 20


def traffic_of(sightings: Iterable[Sighting], draft: Draft) -> Traffic:
    traffic, packets, lacking = Traffic(), Counter[Flow](), set[Flow]()
    for one in sightings:
        if one.let_through and one.reason in ("no_flow", "untagged") and (flow := one.claimed()):
            # Several nodes see the same packet.
            packets[flow] = max(packets[flow], one.packets)
            lacking |= {flow} if one.reason == "no_flow" else set()
            if one.reason == "no_flow" and _is_inside(draft, one):
                traffic.places.setdefault(flow.sender, set()).add((one.node, one.interface))

    asked, answered = Counter[Target](), Counter[Target]()
    for flow, count in packets.items():
        receiver, sender, protocol, port, flags = flow
        if len(receiver) == 4 and receiver[3] == 255 and protocol == UDP and receiver not in draft.owners:
            traffic.broadcasts.add(receiver)
        if samples.legacy_kind(flow) == "mld":
            traffic.legacy["mld"] = 1
        elif len(receiver) != 6 and protocol in FORBIDDEN_PROTOCOLS:
            traffic.unfit[f"no flow can carry IP protocol {protocol}"] += count
        elif kind := legacy_kind(receiver, protocol, port, is_group(receiver)):
            traffic.legacy[kind] = 1
        elif protocol in (TCP, UDP) and (not port or (flow not in lacking and _has_higher_port(draft, flow))):
            continue
        elif flags & REPLY or (protocol, port) in ICMP_REQUESTS:
            answered[Target(receiver, sender, protocol, ICMP_REQUESTS.get((protocol, port), port))] += count
        else:
            asked[Target(sender, receiver, protocol, port)] += count

    _join_traces(asked, answered)
    lowest = _lowest_client_ports(packets)
    carried = {one for one in asked.keys() & answered.keys() if one.port > lowest.get(one[:3], one.port)}
    ftp_data = {Target(one.server, one.client, TCP, _FTP_DATA) for one in carried}
    for target in (asked.keys() | answered.keys()) - ftp_data:
        is_sure = target.protocol not in (TCP, UDP) or is_fixed(*target[2:]) or is_group(target.server)
        outcome = uses.ANSWERED if target in carried else _outcome(target, asked[target], answered[target])
        traffic.add(target, Use(outcome, asked[target] + answered[target], guess="" if is_sure else uses.LOWER_PORT))
    return traffic


def _is_inside(draft: Draft, sighting: Sighting) -> bool:
    """A delegate reports a sender that it does not know at the port by which that came in."""
    profile = draft.base.profiles.get(sighting.node) if draft.base else None
    if not profile or sighting.interface in ("", profile.outside):
        return False
    return any(fnmatchcase(sighting.interface, pattern) for pattern in profile.inside)


def _join_traces(asked: Counter[Target], answered: Counter[Target]) -> None:
    """Samples have no TTL, so traceroute is known by unanswered ports in a row."""
    probes = {one for one in asked if one.protocol == UDP and TRACEROUTE.first <= one.port <= TRACEROUTE.last}
    probes -= answered.keys()
    tracing = {one[:2] for one in probes if one._replace(port=one.port + 1) in probes}
    for one in (one for one in probes if one[:2] in tracing):
        asked[one._replace(port=uses.TRACED)] += asked.pop(one)


def _lowest_client_ports(flows: Iterable[Flow]) -> dict[tuple[bytes, bytes, int], int]:
    """By client, server and TCP. A connection to a higher port goes on under such a one after its handshake."""
    lowest: dict[tuple[bytes, bytes, int], int] = {}
    for flow in flows:
        if flow.protocol == TCP and (flow.port == _FTP_DATA or not is_fixed(TCP, flow.port)):
            key = (flow.sender, flow.receiver, TCP) if flow.flags & REPLY else (flow.receiver, flow.sender, TCP)
            lowest[key] = min(flow.port, lowest.get(key, flow.port))
    return lowest


def _has_higher_port(draft: Draft, flow: Flow) -> bool:
    """Whether the port can be that of a client, on a flow which the policy has to a higher one."""
    client, server = (flow.sender, flow.receiver) if flow.flags & REPLY else (flow.receiver, flow.sender)
    higher = channels.pack([Run(flow.protocol, 0, flow.port, 0xFFFF)])
    covered = channels.difference(higher, draft.granted(server, client)) != higher
    return covered and not is_fixed(flow.protocol, flow.port)


def _outcome(target: Target, asked: int, answered: int) -> int:
    if target.protocol == TCP:
        return uses.UNANSWERED if not answered else uses.ABANDONED if asked + answered <= _HANDSHAKE else uses.ANSWERED
    if not asked:
        return uses.ORPHANED
    return uses.ANSWERED if answered else uses.without_answer(target.protocol, target.port)
