"""Which flows have expired, where the state and the clock disagree."""

from dataclasses import dataclass

from hopper.domain import Domain
from hopper.policy.model import Rule

EARLY = "the state revoked the flow before its time, so the controller's clock was ahead then, or is behind now"
EARLY_REMEDY = "check that clock; then 'hopper apply' of the same policy grants the flow again"


@dataclass(frozen=True)
class Expiry:
    """`domain` is given if its policy is the one in question."""

    now: float
    domain: Domain | None = None

    def has_ended(self, rule: Rule) -> bool:
        return rule.expires is not None and (rule.expires <= self.now or self._is_revoked(rule))

    def is_early(self, rule: Rule) -> bool:
        return rule.expires is not None and rule.expires > self.now and self._is_revoked(rule)

    def is_overdue(self, rule: Rule) -> bool:
        if self.domain is None or rule.expires is None:
            return False
        return rule.expires <= self.now and not self._is_revoked(rule)

    def _is_revoked(self, rule: Rule) -> bool:
        """A timed grant has a rule only for as long as the state has not."""
        if self.domain is None or rule.grant or rule.expires is None:
            return False
        return self.domain.next_expiry is None or rule.expires < self.domain.next_expiry
