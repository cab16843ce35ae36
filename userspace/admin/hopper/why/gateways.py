"""Faults that only networks have: a masqueraded flow that is granted by half, and addresses that await a rekey."""

from collections.abc import Iterator

from hopper.domain import Domain, cutting
from hopper.policy.channels import NONE, admits
from hopper.protocol import Flow
from hopper.state.reports import Sighting
from hopper.state.samples import may_be_masqueraded, service_text
from hopper.util import prose
from hopper.util.prefixes import Addresses
from hopper.why.finding import Finding
from hopper.why.question import Question

MASQUERADING, NOT_CUT_YET = "masquerading", "not_cut_yet"


def masquerading(domain: Domain, question: Question, seen: Sighting, flow: Flow) -> Finding | None:
    """The gateway names itself as the sender, whichever of the two lacks the flow."""
    gateway, receiver = seen.node, question.receiver.key_of(flow.receiver)
    if seen.reason != "no_flow" or not may_be_masqueraded(domain, gateway, flow):
        return None
    asking = {
        host.name
        for host in question.sender.hosts
        if any(admits(question.asked.get((receiver, address), NONE), flow) for address in host.addresses)
    }
    behind = [name for name in domain.hosts_of(gateway) if name != gateway and not domain.profiles[name].shared_by]
    suspects = [name for name in behind if name in asking or (gateway in asking and domain.permits(flow))]

    def has_flow(name: str) -> bool:
        return any(domain.permits(flow._replace(sender=address)) for address in domain.addresses[name])

    lacking = [name for name in suspects if not has_flow(name)] + [gateway] * (not domain.permits(flow))
    if not suspects or not lacking:
        return None
    to, source = domain.name_of(flow.receiver) or question.receiver.word, suspects[0] if suspects[1:] == [] else "NAME"
    explanation = (
        f"if {gateway} masquerades these packets, it needs the flow and so does their true sender; "
        f"the policy has none from {prose.names(lacking)}"
    )
    listing = f"list {gateway} under hosts with that address, and " * (flow.sender not in domain.owners)
    remedy = f"{listing}add {{from: [{source}, {gateway}], to: {to}, services: [{service_text(flow)}]}}"
    return Finding(MASQUERADING, gateway, explanation, remedy, seen)


def not_cut_yet(domain: Domain, question: Question) -> Iterator[Finding]:
    keyless = cutting.keyless(domain)
    remedy = "run 'hopper status --wait', which returns after the rekey"
    if domain.trial:
        remedy = "run 'hopper confirm', since rekeys wait for the end of a trial"
    elif not domain.settings.controller:
        remedy = "take the rekey's steps with 'hopper rekey', and load the new bundles after each"
    for side in (question.sender, question.receiver):
        for host in (host for host in side.hosts if host.name in keyless):
            if keyless[host.name] & Addresses.of(prefix for at in host.addresses for prefix in side.spelled(at)):
                whose = "some of its addresses have" if host.is_network else "it is still part of a network, and has"
                explanation = f"in the epoch in use {whose} no keys, until a rekey has cut the networks anew"
                yield Finding(NOT_CUT_YET, host.name, explanation, remedy)
