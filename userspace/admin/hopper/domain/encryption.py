"""Which of the flows that the policy wants encrypted cannot be yet, and why."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hopper.domain import cutting
from hopper.domain.model import Domain
from hopper.policy import Group, Policy, channels
from hopper.policy.channels import NONE, Channels, Grants, Pair
from hopper.policy.stages import TAG
from hopper.suites import SEALED_SUITE
from hopper.util import prose

_GAPS_SHOWN = 10


class Gap(NamedTuple):
    """Services that are not encrypted although the policy asks for it. They travel in clear, unless `withheld`."""

    sender: str
    receiver: str
    services: str
    cause: str
    withheld: bool

    def as_json(self) -> dict[str, str | bool]:
        return dict(zip(("from", "to", "services", "cause", "withheld"), self, strict=True))


class Readiness:
    """An encrypted flow is sent whatever the stage and never let through, so both ends must be at `tag` or above."""

    def __init__(self, owners: Mapping[bytes, str], groups: Mapping[bytes, Group], levels: Mapping[str, int]) -> None:
        self._owners, self._groups, self._wait = owners, groups, ""
        self._withheld: Grants = {}
        self.borrowing: set[str] = set()
        self._early = {host for host, level in levels.items() if level < TAG}

    @classmethod
    def of_policy(cls, policy: Policy) -> "Readiness":
        return cls(policy.owners, policy.groups, policy.levels.hosts)

    @classmethod
    def of_domain(cls, domain: Domain) -> "Readiness":
        """A host that is shut out holds nobody back."""
        levels = {host: level for host, level in domain.rollout.at.hosts.items() if domain.holders(host)}
        found = cls(domain.owners, domain.groups, levels)
        found.borrowing = cutting.borrowing(domain)
        if domain.settings.parameters.sealed and not domain.encrypts_in(domain.sending_epoch):
            found._wait, found._withheld = f"the rekey to {SEALED_SUITE} has yet to switch", domain.withheld
        return found

    @property
    def complete(self) -> bool:
        """Whether there can be no gap, whatever the flows."""
        return not (self._early or self._wait or self.borrowing)

    def early_hosts(self, pair: Pair) -> set[str]:
        """Those of its ends, and of a group's members, that are below `tag`."""
        if not self._early:
            return set()
        receivers = self._groups[pair[0]].members if pair[0] in self._groups else [self._owners[pair[0]]]
        return self._early.intersection([self._owners[pair[1]], *receivers])

    def _wait_of(self, pair: Pair) -> str:
        if ends := self.borrowing.intersection(map(self._owners.get, pair)):
            return f"the flows of another network hold for {prose.names(ends)} until a rekey has switched"
        return self._wait

    def gaps(self, encrypted: Grants) -> list[Gap]:
        found: dict[tuple[str, str, str, bool], Channels] = {}
        for pair, secret in () if self.complete else encrypted.items():
            early = self.early_hosts(pair)
            verb = "are" if len(early) > 1 else "is"
            if cause := f"{prose.names(early)} {verb} below the stage tag" if early else self._wait_of(pair):
                receiver = self._groups[pair[0]].name if pair[0] in self._groups else self._owners[pair[0]]
                waiting = NONE if early else channels.intersection(secret, self._withheld.get(pair, NONE))
                for part, withheld in ((channels.difference(secret, waiting), False), (waiting, True)):
                    key = self._owners[pair[1]], receiver, cause, withheld
                    found[key] = channels.union(found.get(key, NONE), part)
        return [Gap(*key[:2], channels.describe(found[key]), *key[2:]) for key in sorted(found) if found[key]]


def describe(gaps: list[Gap]) -> Iterator[str]:
    for gap in gaps[:_GAPS_SHOWN]:
        verdict = "Closed until it can be encrypted" if gap.withheld else "Not encrypted"
        yield f"{verdict}: {gap.sender} -> {gap.receiver} {gap.services}, since {gap.cause}."
    if more := len(gaps[_GAPS_SHOWN:]):
        yield f"Not encrypted: {more:,} more; --json lists them all."
