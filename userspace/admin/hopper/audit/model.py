"""What a report holds. These names are the JSON's fields and the CSV files' columns, as hopper.audit.tables has them.

A `line` here is one number for all of the policy's files and its grants. `traffic` is None if no node counts.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hopper.domain.strength import Strength
from hopper.policy.places import Places
from hopper.state.flows import Use

HIGH, MEDIUM, NOTE = SEVERITIES = "high", "medium", "note"
# Reach is quadratic in the number of devices, so its lists of names end here. The counts beside them are whole.
MAX_REACH_NAMES = 100

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Rows(Generic[_Row]):
    """A table that makes each row when it is read. A large plant's rows would take more memory than its policy."""

    keys: Sequence[Any]
    make: Callable[[Any], _Row]

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[_Row]:
        return map(self.make, self.keys)


@dataclass(slots=True)
class Finding:
    severity: str
    kind: str
    text: str
    names: list[str]
    lines: list[int]


@dataclass(slots=True)
class Zone:
    """`below_enforce` counts devices only."""

    name: str
    devices: list[str]
    below_enforce: int
    networks: list[str]
    floating: list[str]


@dataclass(slots=True)
class Conduit:
    """What may start in one zone and end in another, or in the same. `shared_delegates` join the two unchecked."""

    from_zone: str
    to_zone: str
    services: list[str]
    pairs: int
    lines: list[int]
    loosened: bool
    shared_delegates: list[str]
    networks: list[str]
    unauthenticated: bool
    traffic: Use | None = None


@dataclass(slots=True)
class Device:
    """A machine, or with `shared_by` a floating address. An unmanaged host has no `stage`.

    `alarms` counts those of its node, or of its delegates.
    """

    name: str
    zone: str
    roles: list[str]
    addresses: list[str]
    groups: list[str]
    via: list[str]
    port: str
    forwarder_class: str | None
    stage: str | None
    state: str | None
    line: int | None
    limits_replays: bool
    open: bool
    shared_by: list[str]
    isolates: bool
    description: str
    owner: str
    alarms: int


@dataclass(slots=True)
class Network:
    """`prefixes` are as they are cut, and `size` says in words how many addresses that leaves."""

    name: str
    zone: str
    prefixes: list[str]
    size: str
    internet: bool
    groups: list[str]
    via: list[str]
    port: str
    stage: str
    state: str | None
    line: int
    open: bool
    description: str
    owner: str
    alarms: int


@dataclass(slots=True)
class Flow:
    """One entry of the policy's `flows` in the policy's words, or the timed `grant` with that number."""

    line: int
    senders: list[str]
    receivers: list[str]
    services: list[str]
    ports: list[str]
    reply: str
    reason: str
    expires: str | None
    expired: bool
    pairs: int
    unused: bool | None
    encrypt: bool
    networks: list[str]
    unauthenticated: bool
    grant: int | None
    traffic: Use | None


@dataclass(slots=True)
class Grant:
    """`user` gave it at `start`. Once it has `ended`, `expires` is when it did."""

    number: int
    sender: str
    receiver: str
    services: list[str]
    encrypt: bool
    user: str
    reason: str
    start: str
    expires: str
    ended: bool
    overdue: bool
    traffic: Use | None


@dataclass(slots=True)
class Node:
    """As the controller last heard of it."""

    name: str
    state: str
    bypassed: bool
    open: bool
    problem: str
    alarms: int
    last_contact: str | None
    release: str | None
    passed: int
    dropped: int


@dataclass(slots=True)
class Alarm:
    """`flow` is only what the packets claim."""

    node: str
    interface: str
    reason: str
    flow: str
    packets: int
    let_through: bool
    first: str
    last: str


@dataclass(slots=True)
class Reach:
    """What falls within reach of one compromised device, or of any machine in a `network`.

    `onward` includes `direct`. Both count devices, and the networks are listed apart.
    """

    name: str
    zone: str
    direct: int
    onward: int
    zones: int
    through: list[str]
    services: list[str]
    direct_names: list[str]
    zone_names: list[str]
    network: bool
    direct_networks: list[str]
    onward_networks: list[str]


@dataclass(slots=True)
class ClassReach:
    """The same for all the forwarders of a class. The bits are those of a tag."""

    name: str
    forwarders: list[str]
    bits_known: float
    bits_left: float
    links: list[str]
    direct: int
    onward: int


@dataclass(slots=True)
class Unused:
    """A flow, or with `whole` false a part of one. What is not `certain` is only a hint."""

    line: int
    evidence: str
    kind: str
    whole: bool
    text: str
    names: list[str]
    certain: bool = True


@dataclass(slots=True)
class Loosening:
    kind: str
    names: list[str]
    text: str
    line: int | None


@dataclass(slots=True)
class Evidence:
    """`traffic` is whether it can tell of any packet."""

    source: str
    file: str | None
    traffic: bool
    text: str


@dataclass(slots=True)
class Audit:
    """`serial` is the state's. `zoned_by` is `zone`, or what stands in for zones in a policy that has none.

    A flow is unused after `unused_after` seconds with no packet. `verdicts` has the flow of each row of `unused`.
    """

    domain: str
    generated: str
    policy_file: str | None
    policy_sha256: str
    serial: int | None
    controller: str | None
    tests: int
    zoned_by: str
    suite: str
    strength: Strength
    unused_after: float
    places: Places
    findings: list[Finding]
    zones: list[Zone]
    conduits: Rows[Conduit]
    devices: Rows[Device]
    flows: Rows[Flow]
    grants: list[Grant]
    nodes: Rows[Node]
    alarms: list[Alarm]
    reach: Rows[Reach]
    classes: list[ClassReach]
    evidence: list[Evidence]
    unused: list[Unused]
    verdicts: Rows[Flow]
    exceptions: list[Loosening]
    networks: list[Network]

    @property
    def machines(self) -> int:
        """The devices, without the floating addresses."""
        return sum(len(zone.devices) for zone in self.zones)

    def place(self, line: int) -> str:
        """`12` in the main file, or else like `cells/a.yaml:3` or `grant 7`."""
        place = self.places.of(line)
        return str(line if place.line == line else place)
