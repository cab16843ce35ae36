"""What a report holds. These names are the JSON's fields and the CSV files' columns."""

from dataclasses import dataclass

from hopper.domain.strength import Strength

HIGH, MEDIUM, NOTE = SEVERITIES = "high", "medium", "note"
# Reach is quadratic in the number of devices, so its lists of names end here. The counts beside them are whole.
MAX_REACH_NAMES = 100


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


@dataclass(slots=True)
class Device:
    """A machine, or with `shared_by` a floating address. An unmanaged host has no `stage`."""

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


@dataclass(slots=True)
class Flow:
    """One entry of the policy's `flows`, in the policy's words."""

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
    """A flow, or with `whole` false a part of one."""

    line: int
    evidence: str
    kind: str
    whole: bool
    text: str
    names: list[str]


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
    """`serial` is the state's. `zoned_by` is `zone`, or what stands in for zones in a policy that has none."""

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
    findings: list[Finding]
    zones: list[Zone]
    conduits: list[Conduit]
    devices: list[Device]
    flows: list[Flow]
    reach: list[Reach]
    classes: list[ClassReach]
    evidence: list[Evidence]
    unused: list[Unused]
    exceptions: list[Loosening]
    networks: list[Network]

    @property
    def machines(self) -> int:
        """The devices, without the floating addresses."""
        return sum(not one.shared_by for one in self.devices)
