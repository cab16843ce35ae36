"""The rules in force, for a reader that comes back again and again."""

import math

from hopper.domain import Domain
from hopper.policy import Policy, timed
from hopper.policy.model import Rule
from hopper.state import updates
from hopper.state.store import Store


class PolicyCache:
    """It parses the policy only when that has changed."""

    def __init__(self) -> None:
        self._digest = b""
        self._written: Policy | None = None

    def in_force(self, store: Store, domain: Domain) -> Policy:
        """With its timed grants, and with the flows that have expired."""
        if not self._written or domain.policy_digest != self._digest:
            self._written = updates.stored_policy(store, domain.policy_digest, -math.inf)
            self._digest = domain.policy_digest
        return timed.added(self._written, domain.timed)[0]


def live(policy: Policy, now: float) -> list[Rule]:
    return [rule for rule in policy.rules if rule.expires is None or rule.expires > now]
