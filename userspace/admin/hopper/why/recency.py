"""Whether a report of drops still says anything about the present."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from hopper.domain import Domain
from hopper.domain.staging import Staging
from hopper.policy.stages import ENFORCE, NAMES, TAG
from hopper.protocol import Flow
from hopper.state.reports import Sighting
from hopper.state.survey import CURRENT, Row
from hopper.util import times

RECENT_SECONDS = 300
# Nodes send their samples in batches, five seconds apart. A change also takes a moment to reach them.
_LAG_SECONDS = 15
# Below the stage `tag` every flow is sampled, and a node's queue of samples can take this long to empty.
_QUEUE_SECONDS = 45

# The actions in the change log that can put an end to each kind of drop, by their first words.
_OF_POLICY = ("apply", "undo", "stages", "grant")
_CURES = {
    **dict.fromkeys(("untagged", "no_flow", "no_key", "revoked", "unsolicited", "rate_limited", "too_big"), _OF_POLICY),
    "replay": ("revoke", "replace"),
    "no_room": ("rekey",),
}


def recent(sightings: Iterable[Sighting], now: float) -> list[Sighting]:
    """The latest first. One from the future was noted before the clock was set back, so its age is unknown."""
    found = (one for one in sightings if -_LAG_SECONDS < now - one.last < RECENT_SECONDS)
    return sorted(found, key=lambda one: -one.last)


class Recency:
    """`rows` has the regular installation of each node, and `log` the entries of the change log."""

    def __init__(self, domain: Domain, rows: Mapping[str, Row], log: Iterable[dict[str, Any]], now: float) -> None:
        self._domain, self._rows, self._now, self._staging = domain, rows, now, Staging(domain)
        self._changes: list[tuple[float, str]] = []
        for entry in log:
            with suppress(ValueError):
                if 0 <= now - (moment := times.moment(str(entry["time"]))) < RECENT_SECONDS + _QUEUE_SECONDS:
                    self._changes.append((moment, str(entry["action"])))

    def recent(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        return recent(sightings, self._now)

    def dismisses(self, seen: Sighting, flow: Flow, lacks_permission: bool) -> str | None:
        """Why it is no present cause, if it is none. No change has cured what the policy still does not permit."""
        if seen.let_through and not self._lets_through(seen.node, flow):
            return "they were let through before the present stage, or in a bypass that has ended"
        if lacks_permission:
            return None
        lacks_tag = seen.reason == "untagged" and self._domain.permits(flow)
        if lacks_tag and seen.let_through:
            if not self.is_tagged(flow) and not self._domain.is_untagged(flow[:2]):
                return "packets have no tags at the present stage"
            if any(seen.last < moment + _QUEUE_SECONDS for moment in self._moments(_OF_POLICY)):
                return "they were let through while the stages or the policy were changing"
        if not self.are_current(seen, flow):
            return None
        if any(seen.first < moment > seen.last - _LAG_SECONDS for moment in self._moments(_CURES.get(seen.reason, ()))):
            return "they ended with a change that 'hopper log' shows"
        keys_would_cure = seen.reason in ("unknown_epoch", "revoked") or (lacks_tag and self.is_tagged(flow))
        if keys_would_cure and self._now - seen.last > _LAG_SECONDS:
            return "they have stopped, and the sender and that node now have the present keys"
        return None

    def is_tagged(self, flow: Flow) -> bool:
        """Whether the stages call for tags on a flow that the policy has."""
        domain = self._domain
        pair = domain.networks.keyed(flow[:2])
        if domain.is_untagged(pair) or pair[1] not in domain.owners:
            return False
        return self._staging.level(domain.owners[pair[1]]) >= TAG and not self._staging.unready([pair])

    def are_current(self, seen: Sighting, flow: Flow) -> bool:
        """Whether the node that reported, and those that send for the flow, have their latest bundles in force."""
        sender = self._owner(flow.sender)
        holders = self._domain.holders(sender) if sender else []
        return sender not in self._domain.shut_out and all(map(self._is_current, (seen.node, *holders)))

    def _owner(self, address: bytes) -> str | None:
        return self._domain.owners.get(self._domain.networks.key_of(address))

    def _is_current(self, node: str) -> bool:
        return node in self._rows and self._rows[node].state == CURRENT and not self._rows[node].open

    def _moments(self, actions: tuple[str, ...]) -> list[float]:
        return [moment for moment, action in self._changes if action.startswith(actions)]

    def _lets_through(self, node: str, flow: Flow) -> bool:
        domain = self._domain
        if not self._is_current(node) or self._rows[node].bypassed:
            return True
        hosts = domain.hosts_of(node)
        if node in domain.forwarders:
            if self._staging.transit_stage(node) != NAMES[ENFORCE]:
                return True
            hosts += filter(None, map(self._owner, flow[:2]))
        return any(self._staging.level(host) < ENFORCE for host in hosts)
