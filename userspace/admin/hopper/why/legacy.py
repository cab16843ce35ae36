"""What to say of untagged packets that a legacy rule is meant for."""

from hopper.bundle import ROUTING_KINDS
from hopper.domain import Domain
from hopper.protocol import Flow, address_text
from hopper.state.reports import Sighting
from hopper.why.finding import Finding

MISSING = "missing_legacy_rule"


def explain(domain: Domain, seen: Sighting, flow: Flow, kind: str) -> Finding:
    sender, settings = domain.owners.get(flow.sender) or address_text(flow.sender), domain.settings
    if kind not in settings.legacy:
        entry = f"{{kind: {kind}, from: [{sender}]}}" if kind in ROUTING_KINDS else kind
        return Finding(MISSING, seen.node, f"the policy has no legacy rule {kind!r}", f"add {entry} under legacy", seen)
    if seen.reason == "rate_limited":
        explanation = f"the rate of the legacy rule {kind!r} is used up"
        return Finding("rate_limited", seen.node, explanation, "raise that rule's 'rate'", seen)
    if not _may_be_named(settings.legacy_senders.get(kind), flow.sender):
        explanation = f"the legacy rule {kind!r} does not name {sender}"
        return Finding(MISSING, seen.node, explanation, f"if it should, add {sender} to that rule's 'from'", seen)
    explanation = f"the legacy rule {kind!r} does not take these packets, because of their form, TTL or addresses"
    return Finding("legacy_mismatch", seen.node, explanation, "capture some, and compare them with that rule", seen)


def _may_be_named(senders: list[bytes] | None, address: bytes) -> bool:
    """A rule takes a sender by its IP address or by its MAC address, and a sample shows only one of them."""
    return senders is None or address in senders or any((len(one) == 6) != (len(address) == 6) for one in senders)
