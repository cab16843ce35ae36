"""Which node stops a flow, why, and what to do, from what the controller has heard."""

from collections.abc import Iterator, Mapping

from hopper.domain import Domain
from hopper.policy import channels
from hopper.policy.channels import NONE, Grants, Pair
from hopper.policy.services import SAME_PORT_REPLY, openings
from hopper.protocol import IP_PROTOCOL, REPLY, Flow, address_text
from hopper.state.reports import OUTDATED_KEY, Sighting
from hopper.state.samples import UNTAGGED_REASONS
from hopper.state.survey import REVOKED, SILENT, UNENROLLED, UNHEARD, UPDATING, Row
from hopper.util import prose
from hopper.why import legacy, nearby
from hopper.why.expiry import EARLY, EARLY_REMEDY
from hopper.why.finding import Conclusions, Dismissal, Finding
from hopper.why.question import Question
from hopper.why.recency import Recency

# The causes that last for as long as the policy in force stays as it is.
_UNPERMITTED = ("missing_flow", "expired_early", "other_port", "other_address", legacy.MISSING)

# For the reasons that have one usual cause: its name, what it means and what to do.
_USUAL = {
    "replay": (
        "cloned_node",
        "every packet repeats a sequence number, so {sender} has a clone with a copy of its keys and state, "
        "or its packets are being replayed",
        "find the second machine. If it is yours, run 'hopperctl unload' there, delete /var/lib/hopper/*.lease, and "
        "give it a file from 'hopper spare'; if not, run 'hopper revoke {sender}'",
    ),
    "no_room": (
        "no_room",
        "it has no replay window left, as when {sender} has many clones or keeps losing its state",
        "'hopper rekey' frees the windows; on firmware, raise CONFIG_HOPPER_SENDERS",
    ),
    "untagged": (
        "untagged",
        "the packets have no tag, so {sender} has no keys loaded, or is being impersonated",
        "run 'hopperctl doctor' on {holder}",
    ),
    "bad_tag": (
        "wrong_keys",
        "the tags are wrong: they are forged, made with another domain's keys, or changed on the way",
        "if {sender} did send them, look for NAT or a proxy on the path; if not, trace them from that interface",
    ),
    "bad_seal": (
        "changed_payload",
        "the MACs are right and the seal is not, so the payload was changed on the way, or forged with keys that "
        "were taken from forwarders",
        "look for a proxy or a faulty link on the path; if there is none, find the forwarder and revoke it",
    ),
    "unsolicited": (
        "unsolicited",
        "the replies match no request: they come late, from another port, or from another address than the one asked",
        "if the server answers from another port, add 'reply: any-port' to the flow",
    ),
    "too_big": ("mtu", "the link's MTU cannot hold a tagged packet", "run 'hopperctl doctor' on {node}"),
    "malformed": (
        "malformed",
        "something on the path fragments the packets or adds IP options",
        "check each link's MTU against the policy's 'mtu' with 'hopperctl doctor'",
    ),
    "revoked": (
        "revoked_flow",
        "{sender} still uses keys that were withdrawn",
        "see why 'hopper status' has it behind",
    ),
    "no_key": ("no_key", "it holds no key for that address", "check its addresses in the policy, and 'hopper status'"),
    "rate_limited": ("rate_limited", "a legacy rule's rate is used up", "raise that rule's 'rate'"),
}
_USUAL["wrong_port"] = _USUAL["bad_tag"]
_LIMITED = (
    "replay_flood",
    "'replay: limit' is cutting many copies of the same packets, which come from a recording or a loop",
    "trace them from that interface; first copies still pass",
)
_OTHER_ADDRESS = (
    "unsolicited",
    "the replies match no request. They come from {address}, so {sender} may have been asked at {siblings}; "
    "or they come late, or from another port",
    "ask {sender} at {address}, or have its server bind each address by itself; "
    "if it answers from another port, add 'reply: any-port' to the flow",
)
_TOO_EARLY_TO_TAG = (
    "untagged",
    "at the present stages {sender} does not tag this flow, and {node} enforces",
    "raise both ends to the stage tag, or lower {node} to it",
)
_CAUGHT_UP = (
    "{sender} and this node now have the present keys, so one has just caught up, or another machine uses old keys",
    "ask again in half a minute; if this is still here, look for a clone of {sender} or for replayed packets",
)
_ABSENT = {
    REVOKED: ("revoked_node", "it is revoked", "'hopper replace {node}' gives its place to a clean machine"),
    UNENROLLED: ("not_enrolled", "it is not enrolled, so it gets no keys", "run 'hopper enrol {node}'"),
    UNHEARD: (
        "never_heard",
        "it has never reached the controller",
        "load its enrolment and start hopperd; then run 'hopperctl doctor' there and on the routers between",
    ),
    SILENT: (
        "silent",
        "it does not answer the controller",
        "run 'hopperctl doctor' there and on the routers between, which finds a firewall against protocol "
        f"{IP_PROTOCOL}",
    ),
}


class Diagnosis:
    """`rows` has the regular installation of each node. `ended_early` is as in the verdict on the policy in force."""

    def __init__(
        self, domain: Domain, rows: Mapping[str, Row], question: Question, recency: Recency, ended_early: Grants
    ) -> None:
        self._domain, self._rows, self._question = domain, rows, question
        self._recency, self._ended_early = recency, ended_early

    def conclude(self, sightings: list[Sighting]) -> Conclusions:
        """Drops first, the latest on top."""
        found, others, dismissed, around = [], [], [], nearby.Nearby(self._domain, self._question)
        for seen in self._recency.recent(sightings):
            if not (flow := seen.claimed()):
                continue
            own = self._of_sighting(seen, flow)
            if not (finding := own or around.finding(seen, flow)):
                continue
            if excuse := self._recency.dismisses(seen, flow, finding.cause in _UNPERMITTED):
                dismissed += [Dismissal(excuse, seen)] * bool(own or finding.cause == nearby.DATA_PORT)
            elif own:
                found.append(own)
            else:
                others.append(finding)
        others = list(nearby.folded(others))
        found += [one for one in others if one.cause == nearby.DATA_PORT]
        said = {finding[:3] for finding in found}
        stale = any(finding.cause == "stale_epoch" for finding in found)
        states = (one for one in self._of_nodes() if one[:3] not in said and not (stale and one.cause == "stale_epoch"))
        return Conclusions([*found, *states], [one for one in others if one.cause != nearby.DATA_PORT], dismissed)

    def _pairs(self, flow: Flow) -> list[Pair]:
        """The (server, client) that it would be between, as a request of the service or as a reply."""
        opening = openings(self._question.services, SAME_PORT_REPLY).get(len(flow.sender), (NONE, NONE))
        ends = (flow.receiver, flow.sender), (flow.sender, flow.receiver)
        return [pair for pair, channel in zip(ends, opening, strict=True) if channels.admits(channel, flow)]

    def _is_asked(self, seen: Sighting, flow: Flow) -> bool:
        """A reply from another of the server's addresses belongs to a question about any one of them."""
        pairs = self._pairs(flow)
        if seen.reason == "unsolicited":
            pairs += [(other, client) for server, client in pairs for other in self._siblings(server)]
        return not self._question.asked.keys().isdisjoint(pairs)

    def _siblings(self, address: bytes) -> list[bytes]:
        """The other addresses of its host, in the same family."""
        addresses = self._domain.addresses.get(self._domain.owners.get(address, ""), [])
        return [one for one in addresses if len(one) == len(address) and one != address]

    def _of_sighting(self, seen: Sighting, flow: Flow) -> Finding | None:
        if not self._is_asked(seen, flow):
            return self._translated(seen, flow) if seen.reason in ("bad_tag", "no_key") else None
        sender = self._domain.name_of(flow.sender) or address_text(flow.sender)
        holders = self._holders(sender)
        if seen.reason in UNTAGGED_REASONS and not self._domain.permits(flow) and (found := self._lacking(seen, flow)):
            return found
        if seen.reason == "unknown_epoch":
            if self._recency.are_current(seen, flow) and holders:
                explanation, remedy = (text.format(sender=sender) for text in _CAUGHT_UP)
                return Finding("stale_epoch", seen.node, explanation, remedy, seen)
            # Whichever end lacks the epoch is at fault, and a sender that is out of touch does not say so.
            stale = seen.node if self._lacks_keys(seen.node) or not holders else holders[0]
            return self._stale(stale)._replace(node=seen.node, drops=seen)
        # What was refused before the policy had the flow is over.
        if seen.reason not in _USUAL:
            return None
        cause, *texts = self._usual(seen, flow)
        names = {"sender": sender, "holder": prose.names(holders) or sender, "node": seen.node}
        names["address"] = address_text(flow.sender)
        names["siblings"] = " or ".join(map(address_text, self._siblings(flow.sender)))
        return Finding(cause, seen.node, texts[0].format(**names), texts[1].format(**names), seen)

    def _usual(self, seen: Sighting, flow: Flow) -> tuple[str, str, str]:
        if seen.reason == "replay" and self._only_limits_replays(seen.node, flow):
            return _LIMITED
        if seen.reason == "unsolicited" and self._siblings(flow.sender):
            return _OTHER_ADDRESS
        if seen.reason == "untagged" and not self._recency.is_tagged(flow):
            return _TOO_EARLY_TO_TAG
        return _USUAL[seen.reason]

    def _lacking(self, seen: Sighting, flow: Flow) -> Finding | None:
        """For untagged packets that no flow of the state permits."""
        if any(self._ended_early.get(pair) for pair in self._pairs(flow)):
            return Finding("expired_early", seen.node, EARLY, EARLY_REMEDY, seen)
        for kind in (seen.legacy(), f"ether/{flow.port:#06x}" if len(flow.sender) == 6 else None):
            if kind and kind in self._domain.settings.legacy:
                return legacy.explain(self._domain, seen, flow, kind)
        if seen.reason == "rate_limited":
            return None
        is_request = not flow.flags & REPLY and (flow.receiver, flow.sender) in self._question.asked
        if not is_request and self._permits_request(flow):
            return Finding("missing_flow", seen.node, "the flow has no replies", "remove its 'reply: false'", seen)
        remedy = f"add it or the legacy rule {seen.legacy()!r}, and apply" if seen.legacy() else "add it, and apply"
        return Finding("missing_flow", seen.node, "the policy in force has no such flow", remedy, seen)

    def _permits_request(self, reply: Flow) -> bool:
        """Whether the state grants any of what was asked, between the two addresses of this reply."""
        pair = reply.sender, reply.receiver
        return bool(channels.permitted(self._question.asked.get(pair, NONE), self._domain.grants.get(pair, NONE)))

    def _only_limits_replays(self, node: str, flow: Flow) -> bool:
        """Whether the node sees the flow as a forwarder with `replay: limit`, and not as its receiver."""
        profile, receiver = self._domain.profiles.get(node), self._domain.name_of(flow.receiver)
        return bool(profile and profile.limits_replays and node not in self._holders(receiver or ""))

    def _translated(self, seen: Sighting, flow: Flow) -> Finding | None:
        """A wrong tag on the service asked about, with one address as asked and the other one foreign to it."""
        if not (pairs := self._pairs(flow)) or self._domain.permits(flow):
            return None
        receiver, sender = pairs[0]
        for to, source in self._question.asked:
            if (to == receiver) == (source == sender) or len(to) != len(receiver):
                continue
            meant, claimed = (source, sender) if to == receiver else (to, receiver)
            change = f"packets arrive with {address_text(claimed)} in place of {address_text(meant)}"
            remedy = f"exempt IP protocol {IP_PROTOCOL} from NAT, or put the NAT on a gateway's inside"
            if router := self._forwarder_at(claimed):
                explanation = f"{change}: NAT on {router} rewrites them, which breaks their tags"
                return Finding("nat", seen.node, explanation, f"on {router}, {remedy}", seen)
            explanation = f"{change}: NAT on the path breaks their tags, or somebody is forging them"
            return Finding("nat", seen.node, explanation, f"{remedy}; 'hopperctl doctor' finds it on a node", seen)
        return None

    def _forwarder_at(self, address: bytes) -> str | None:
        for name, profile in self._domain.nodes.items():
            if profile.has(address) and (name in self._domain.forwarders or profile.outside):
                return name
        return None

    def _holders(self, host: str) -> list[str]:
        profile = self._domain.profiles.get(host)
        return (profile.via or [host]) if profile else []

    def _lacks_keys(self, node: str) -> bool:
        row = self._rows.get(node)
        return bool(row and row.last_contact is not None and self._domain.sending not in row.epochs)

    def _stale(self, node: str) -> Finding:
        row = self._rows.get(node)
        held = f"was last heard with epoch {row.sending}" if row and row.sending is not None else "has other keys"
        explanation = f"{node} has missed a rekey: it {held}, and the domain is at epoch {self._domain.sending}"
        if row and row.state == UNENROLLED:
            return Finding("stale_epoch", node, explanation, f"run 'hopper enrol {node}', or load a new bundle there")
        remedy = f"start hopperd on {node}, or restore its way to the controller; it then catches up by itself"
        return Finding("stale_epoch", node, explanation, remedy)

    def _of_nodes(self) -> Iterator[Finding]:
        """The ends, and every forwarder that is in trouble, since nobody knows the route."""
        sides = (self._question.sender, self._question.receiver)
        hosts = {one.name for side in sides for host in side.hosts for one in host.members or (host,)}
        for device in sorted(hosts.intersection(self._domain.revoked_nodes) - self._rows.keys()):
            yield self._absent(device, REVOKED)
        ends = {node for host in hosts for node in self._holders(host)}
        for node in (*sorted(ends), *sorted(self._domain.forwarders.keys() - ends)):
            if not (row := self._rows.get(node)):
                continue
            if row.state == SILENT and self._lacks_keys(node):
                yield self._stale(node)
            elif row.state == REVOKED or (row.state in _ABSENT and self._domain.settings.controller):
                yield self._absent(node, row.state)
            elif row.state == UPDATING and node in ends:
                explanation = f"it has serial {row.serial}, and the domain is at {self._domain.serial}"
                yield Finding("updating", node, explanation, "run 'hopper status --wait'")
            if row.open:
                explanation = f"it is open, so packets get past its checks whatever the policy says: {row.problem}"
                yield Finding("open", node, explanation.removesuffix(": "), "run 'hopperctl doctor' there")
            if row.problem == OUTDATED_KEY:
                explanation = (
                    "a machine uses an outdated copy of its key, so it has a clone or was restored from an image"
                )
                remedy = f"remove the clone; then 'hopper replace {node}' ends every copy of its keys"
                yield Finding("cloned_node", node, explanation, remedy)
            elif row.problem and not row.open:
                yield Finding("problem", node, row.problem, "run 'hopperctl doctor' there")

    def _absent(self, node: str, state: str) -> Finding:
        cause, explanation, remedy = _ABSENT[state]
        return Finding(cause, node, explanation, remedy.format(node=node))
