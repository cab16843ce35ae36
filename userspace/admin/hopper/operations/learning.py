"""Drafts a policy, or additions to one, from captures or from what the nodes have let through."""

import time
from collections.abc import Sequence
from pathlib import Path

from hopper.policy import load, parse
from hopper.policy.problems import quote
from hopper.state import State
from hopper.traffic.capture import Capture
from hopper.traffic.drafting.draft import Draft
from hopper.traffic.drafting.networks import Plan, Wish, block_in
from hopper.traffic.drafting.output import Drafted, Output
from hopper.traffic.learning.observed import traffic_of
from hopper.traffic.learning.packets import Reader
from hopper.traffic.learning.uses import Traffic
from hopper.traffic.learning.verdicts import Judge
from hopper.util.errors import HopperError
from hopper.util.prefixes import Addresses
from hopper.util.prose import plural


def learn(
    captures: list[str],
    observed: bool,
    policy: str | None,
    state: State | None,
    domain: str | None,
    force: bool,
    output: Path | None,
    networks: Sequence[str] = (),
    gateways: Sequence[str] = (),
) -> Drafted:
    if observed == bool(captures):
        raise HopperError("give either captures, or --observed with --state")
    if observed and not state:
        raise HopperError("--observed reads what the controller has heard; give its directory with --state")
    base = load(policy) if policy else None
    if state:
        with state.transaction() as opened:
            in_force = opened.outline()
            base = base or parse(opened.policy(in_force.policy_digest), "policy.yaml", time.time())
        if base.domain != in_force.name:
            raise HopperError(f"{base.file} is for the domain {base.domain!r}, and {state} holds {in_force.name!r}")
    result, draft = Output("learn", base, domain, output, force, captures), Draft(base)
    plan, wishes = Plan(draft, gateways), [_network(text, draft) for text in networks]
    traffic, packets = _from_nodes(state, draft) if observed and state else _from_captures(captures, draft)
    reason = "observed by the nodes" if observed else "seen in a capture"
    Judge(traffic, draft, plan, wishes, sampled=observed).fill(reason)
    return result.deliver(draft, packets)


def _network(text: str, draft: Draft) -> Wish:
    name, _, words = (part.strip() for part in text.rpartition("="))
    if not name:
        raise HopperError(f"--network {quote(text)}: write it like office=10.8.0.0/16")
    if name in draft.names:
        raise HopperError(f"--network {quote(text)}: the policy has {quote(name)} already; choose another name")
    if not draft.parameters.sealed:
        raise HopperError(f"--network {quote(text)}: the policy's suite {draft.parameters.suite} has no networks")
    return Wish(Addresses(span for word in words.split(",") for span in block_in("--network", text, word)), name)


def _from_captures(paths: list[str], draft: Draft) -> tuple[Traffic, int]:
    for path in paths:
        if path != "-" and not Path(path).exists():
            raise HopperError(f"{path}: no such file; give the path of a pcap or pcapng file")
    reader, packets = Reader(), 0
    for path in paths:
        capture = Capture(path, progress=True)
        reader.read(capture)
        packets += capture.packets
        draft.warnings += capture.warnings
        if not capture.packets:
            draft.ignored.append(f"{path} has no packet")
        elif capture.foreign:
            draft.ignored.append(f"{plural(capture.foreign, 'packet')} of {path} with neither Ethernet nor IP")
    return reader.finish(), packets


def _from_nodes(state: State, draft: Draft) -> tuple[Traffic, int]:
    let_through = [one for one in state.reports(nodes=False).sightings if one.let_through]
    if not let_through:
        draft.warnings.append("warning: no node has reported traffic; only enrolled nodes below 'enforce' do")
    elif not state.has_leader():
        draft.warnings.append("warning: the controller is not running, so this is what it heard before it stopped")
    traffic = traffic_of(let_through, draft)
    return traffic, sum(use.packets for use in traffic.uses.values())
