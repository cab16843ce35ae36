"""What `hopper why` concludes from the nodes' reports."""

from typing import NamedTuple

from hopper.state.reports import Sighting


class Finding(NamedTuple):
    """`drops` are those that show it. With none, the node's state alone does."""

    cause: str
    node: str
    explanation: str
    remedy: str
    drops: Sighting | None = None


class Dismissal(NamedTuple):
    """Drops of the flow that are no present cause, and why not."""

    explanation: str
    drops: Sighting


class Conclusions(NamedTuple):
    """`nearby` are drops of other traffic, which the flow may or may not need."""

    findings: list[Finding]
    nearby: list[Finding]
    dismissed: list[Dismissal]
