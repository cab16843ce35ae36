"""Which node stops a flow, why, and what to do, from what the controller has heard."""

from collections.abc import Iterator, Mapping

from hopper.domain import Domain, exposure
from hopper.policy import channels
from hopper.policy.channels import NONE, Grants, Pair
from hopper.policy.services import SAME_PORT_REPLY, openings
from hopper.protocol import IP_PROTOCOL, REPLY, Flow, address_text
from hopper.state.reports import OUTDATED_KEY, Sighting
from hopper.state.samples import UNTAGGED_REASONS
from hopper.state.survey import ASLEEP, REVOKED, SILENT, UNENROLLED, UPDATING, Row
from hopper.util import prose
from hopper.why import causes, gateways, legacy, nearby
from hopper.why.expiry import EARLY, EARLY_REMEDY
from hopper.why.finding import Conclusions, Dismissal, Finding
from hopper.why.question import Question
from hopper.why.recency import Recency

# The causes that last for as long as the policy in force stays as it is.
_UNPERMITTED = ("missing_flow", "expired_early", "other_port", "other_address", legacy.MISSING)
_STALE = ("stale_epoch", "asleep")
_OF_TAGS = ("unknown_epoch", "wrong_port", "bad_tag", "bad_seal", "revoked", "replay")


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
            own = gateways.masquerading(self._domain, self._question, seen, flow) or self._of_sighting(seen, flow)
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
        stale = any(finding.cause in _STALE for finding in found)
        states = (one for one in self._of_nodes() if one[:3] not in said and not (stale and one.cause in _STALE))
        found += gateways.not_cut_yet(self._domain, self._question)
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
        return not self._question.asked.keys().isdisjoint(map(self._question.keyed, pairs))

    def _siblings(self, address: bytes) -> list[bytes]:
        """The other addresses of its host, with those that it shares, in the same family."""
        domain, host = self._domain, self._domain.owners.get(address, "")
        shared = (name for name, profile in domain.profiles.items() if host in profile.shared_by)
        addresses = [one for name in (host, *shared) for one in domain.addresses.get(name, ())]
        return [one for one in addresses if len(one) == len(address) and one != address]

    def _of_sighting(self, seen: Sighting, flow: Flow) -> Finding | None:
        if not self._is_asked(seen, flow):
            return self._translated(seen, flow) if seen.reason in ("bad_tag", "no_key") else None
        sender = self._domain.name_of(flow.sender) or address_text(flow.sender)
        holders, profile = self._holders(sender), self._domain.profiles.get(sender)
        machine = " or ".join(holders) if profile and (profile.prefixes or profile.shared_by) else sender
        if seen.reason in UNTAGGED_REASONS and not self._domain.permits(flow) and (found := self._lacking(seen, flow)):
            return found
        if seen.reason == "unknown_epoch" and not self._domain.is_untagged(flow[:2]):
            if self._recency.are_current(seen, flow) and holders:
                explanation, remedy = (text.format(machine=machine) for text in causes.CAUGHT_UP)
                return Finding("stale_epoch", seen.node, explanation, remedy, seen)
            # Whichever end lacks the epoch is at fault, and a sender that is out of touch does not say so.
            stale = seen.node if self._lacks_keys(seen.node) or not holders else holders[0]
            return self._stale(stale)._replace(node=seen.node, drops=seen)
        # What was refused before the policy had the flow is over.
        if seen.reason not in (*causes.USUAL, "unknown_epoch"):
            return None
        cause, *texts = self._usual(seen, flow)
        names = {"sender": sender, "holder": prose.names(holders) or sender, "node": seen.node}
        names |= {"machine": machine, "revoked": self._revoked_end(flow)}
        names["address"] = address_text(flow.sender)
        names["siblings"] = " or ".join(map(address_text, self._siblings(flow.sender)))
        return Finding(cause, seen.node, texts[0].format(**names), texts[1].format(**names), seen)

    def _usual(self, seen: Sighting, flow: Flow) -> tuple[str, str, str]:
        if self._domain.is_untagged(flow[:2]) and seen.reason in ("untagged", "no_key", *_OF_TAGS):
            untagged = causes.UNMANAGED_TAGGED if seen.reason in _OF_TAGS else causes.NOT_ADMITTED
            return causes.SHUT_OUT if self._revoked_end(flow) else untagged
        if seen.reason == "replay" and self._only_limits_replays(seen.node, flow):
            return causes.LIMITED
        if seen.reason == "unsolicited" and self._siblings(flow.sender):
            return causes.OTHER_ADDRESS
        if seen.reason == "untagged" and not self._recency.is_tagged(flow):
            return causes.TOO_EARLY_TO_TAG
        if seen.reason == "untagged" and self._domain.networks.key_of(flow.sender) != flow.sender:
            return causes.SHUT_OUT if self._revoked_end(flow) else causes.PAST_THE_GATEWAY
        return causes.USUAL[seen.reason]

    def _revoked_end(self, flow: Flow) -> str:
        ends = filter(None, map(self._domain.name_of, flow[:2]))
        return next((name for name in ends if name in self._domain.revoked_nodes), "")

    def _lacking(self, seen: Sighting, flow: Flow) -> Finding | None:
        """For untagged packets that no flow of the state permits."""
        if any(self._ended_early.get(self._question.keyed(pair)) for pair in self._pairs(flow)):
            return Finding("expired_early", seen.node, EARLY, EARLY_REMEDY, seen)
        for kind in (seen.legacy(), f"ether/{flow.port:#06x}" if len(flow.sender) == 6 else None):
            if kind and kind in self._domain.settings.legacy:
                return legacy.explain(self._domain, seen, flow, kind)
        if seen.reason == "rate_limited":
            return None
        is_request = not flow.flags & REPLY and self._question.keyed(flow[:2]) in self._question.asked
        if not is_request and self._permits_request(flow):
            return Finding("missing_flow", seen.node, "the flow has no replies", "remove its 'reply: false'", seen)
        remedy = f"add it or the legacy rule {seen.legacy()!r}, and apply" if seen.legacy() else "add it, and apply"
        served, profile = self._domain.hosts_of(seen.node), self._domain.profiles.get(seen.node)
        is_inside = profile and profile.isolates and all(self._domain.name_of(end) in served for end in flow[:2])
        isolating = f"{seen.node} isolates its ports, and " * bool(is_inside)
        return Finding("missing_flow", seen.node, f"{isolating}the policy in force has no such flow", remedy, seen)

    def _permits_request(self, reply: Flow) -> bool:
        """Whether the state grants any of what was asked, between the two addresses of this reply."""
        pair = reply.sender, reply.receiver
        asked = self._question.asked.get(self._question.keyed(pair), NONE)
        return bool(channels.permitted(asked, self._domain.grants.get(self._domain.networks.keyed(pair), NONE)))

    def _only_limits_replays(self, node: str, flow: Flow) -> bool:
        """Whether the node sees the flow as a forwarder with `replay: limit`, and not as its receiver."""
        profile, receiver = self._domain.profiles.get(node), self._domain.name_of(flow.receiver)
        return bool(profile and profile.limits_replays and node not in self._holders(receiver or ""))

    def _translated(self, seen: Sighting, flow: Flow) -> Finding | None:
        """A wrong tag on the service asked about, with one address as asked and the other one foreign to it."""
        if not (pairs := self._pairs(flow)) or self._domain.permits(flow):
            return None
        question, (receiver, sender) = self._question, self._question.keyed(pairs[0])
        for to, source in question.asked:
            if (to == receiver) == (source == sender) or len(to) != len(receiver):
                continue
            side, meant, claimed = (
                (question.sender, source, pairs[0][1]) if to == receiver else (question.receiver, to, pairs[0][0])
            )
            if self._domain.is_untagged((to, source)) or self._domain.networks.key_of(claimed) == meant:
                continue
            text = f"an address of {side}" if meant in side.parts else address_text(meant)
            change = f"packets arrive with {address_text(claimed)} in place of {text}"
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
        """Also those that are revoked, but for a half whose partner is left."""
        if not (profile := self._domain.profiles.get(host)) or profile.unmanaged:
            return []
        return (self._domain.holders(host) if profile.shared_by else []) or profile.via or [host]

    def _lacks_keys(self, node: str) -> bool:
        row = self._rows.get(node)
        return bool(row and row.last_contact is not None and self._domain.sending not in row.epochs)

    def _stale(self, node: str) -> Finding:
        row = self._rows.get(node)
        held = f"was last heard with epoch {row.sending}" if row and row.sending is not None else "has other keys"
        explanation = f"{node} has missed a rekey: it {held}, and the domain is at epoch {self._domain.sending}"
        if row and row.state == UNENROLLED:
            return Finding("stale_epoch", node, explanation, f"run 'hopper enrol {node}', or load a new bundle there")
        if row and row.state == ASLEEP:
            return Finding("asleep", node, f"{explanation}; it is asleep", causes.WAKE.format(node=node))
        remedy = f"start hopperd on {node}, or restore its way to the controller; it then catches up by itself"
        return Finding("stale_epoch", node, explanation, remedy)

    def _of_nodes(self) -> Iterator[Finding]:
        """The ends, and every forwarder that is in trouble, since nobody knows the route."""
        sides = (self._question.sender, self._question.receiver)
        hosts = {one.name for side in sides for host in side.hosts for one in host.members or (host,)}
        yield from self._revoked(hosts)
        needs_keys = not all(map(self._domain.is_untagged, self._question.asked))
        ends = {node for host in hosts for node in self._holders(host)}
        for node in (*sorted(ends), *sorted(self._domain.forwarders.keys() - ends)):
            if not (row := self._rows.get(node)):
                continue
            if row.state in (SILENT, ASLEEP) and needs_keys and self._lacks_keys(node):
                yield self._stale(node)
            elif row.state == ASLEEP and row.serial != self._domain.serial:
                explanation = f"it is asleep with serial {row.serial}, and the domain is at {self._domain.serial}"
                yield Finding("asleep", node, explanation, causes.WAKE.format(node=node))
            elif row.state == REVOKED or (row.state in causes.ABSENT and self._domain.settings.controller):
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

    def _revoked(self, hosts: set[str]) -> Iterator[Finding]:
        """Those that are no nodes, with the halves of a floating address that has none left."""
        domain = self._domain
        halves = {half for name in hosts & domain.shut_out for half in domain.profiles[name].shared_by}
        for name in sorted(one for one in (hosts | halves).intersection(domain.revoked_nodes) if one not in self._rows):
            if name in domain.profiles and exposure.kind_of(domain, name) != exposure.DEVICE:
                cause, explanation, remedy = (text.format(revoked=name) for text in causes.SHUT_OUT)
                yield Finding(cause, name, explanation, remedy)
            else:
                yield self._absent(name, REVOKED)

    def _absent(self, node: str, state: str) -> Finding:
        cause, explanation, remedy = causes.ABSENT[state]
        return Finding(cause, node, explanation, remedy.format(node=node))
