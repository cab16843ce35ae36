"""The part of an epoch's revoked flows that only ended grants had, and for which a rekey can wait."""

from collections.abc import Container
from dataclasses import dataclass, replace

from hopper.policy import channels
from hopper.policy.channels import NONE, Channels, Grants, Pair

DEFAULT_REKEY_SECONDS = 86400


@dataclass(frozen=True, slots=True)
class Lapse:
    receiver: bytes
    sender: bytes
    channels: Channels

    @property
    def pair(self) -> Pair:
        return self.receiver, self.sender


def within(lapsed: list[Lapse], revoked: Grants, pairs: Container[Pair] | None = None) -> list[Lapse]:
    """Without what has been permitted again, so that its next removal is no lapse. `pairs` are the ones to look at."""

    def left(one: Lapse) -> Channels:
        is_meant = pairs is None or one.pair in pairs
        return channels.intersection(one.channels, revoked.get(one.pair, NONE)) if is_meant else one.channels

    return [replace(one, channels=part) for one in lapsed if (part := left(one))]


def after(lapsed: list[Lapse], before: Grants, revoked: Grants, pairs: Container[Pair]) -> list[Lapse]:
    """When grants have changed what is revoked for these pairs."""
    news = ((pair, channels.difference(revoked[pair], before.get(pair, NONE))) for pair in sorted(revoked))
    return within(lapsed, revoked, pairs) + [Lapse(*pair, part) for pair, part in news if part]


def by_pair(lapsed: list[Lapse]) -> Grants:
    found: Grants = {}
    for one in lapsed:
        found[one.pair] = channels.union(found.get(one.pair, NONE), one.channels)
    return found
