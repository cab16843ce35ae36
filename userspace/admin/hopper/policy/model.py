"""A policy that has been read and found valid."""

from dataclasses import dataclass, field

from hopper.channels import Grants
from hopper.keyplan import Distribution
from hopper.policy.problems import Note
from hopper.policy.services import Service
from hopper.protocol import Parameters


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    line: int
    addresses: tuple[bytes, ...]
    mac: bytes | None
    zone: str | None
    groups: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Attachment:
    """A forwarder's address on one network."""

    address: bytes
    prefix_length: int
    mac: bytes | None

    def network_of(self, address: bytes) -> tuple[int, int, int]:
        """Equal for two addresses if a prefix of this length cannot tell them apart."""
        return len(address), self.prefix_length, int.from_bytes(address) << self.prefix_length >> 8 * len(address)

    def reaches(self, address: bytes) -> bool:
        return self.network_of(address) == self.network_of(self.address)


@dataclass(frozen=True, slots=True)
class Forwarder:
    line: int
    class_name: str
    address: bytes | None
    interfaces: list[str]
    attachments: list[Attachment]


@dataclass(frozen=True, slots=True)
class Profile:
    """How a node is connected. `source` is the address from which it reaches the controller."""

    source: bytes | None = None
    mac: bytes | None = None
    interfaces: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)


@dataclass(frozen=True)
class Controller:
    """`addresses` has one for each family. Times are in seconds."""

    host: str
    addresses: list[bytes]
    port: int = 4253
    rekey_every: float | None = None
    patience: float = 120


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry of `flows`, with groups and zones resolved."""

    line: int
    senders: tuple[Host, ...]
    receivers: tuple[Host, ...]
    services: tuple[Service, ...]
    reply: str
    reason: str
    expires: float | None


@dataclass(frozen=True)
class Settings:
    """What holds for the whole domain. `legacy` maps a kind of untagged traffic to its rate."""

    parameters: Parameters
    distribution: Distribution
    mtu: int
    legacy: dict[str, int]
    controller: Controller | None = None


@dataclass(frozen=True)
class Policy:
    """`forwarders` maps each name to its class. `plan_line` is where a warning about the key plan points.

    `grants` leave out the rules that have expired, and `next_expiry` is when the next one will.
    """

    source: bytes
    file: str
    domain: str
    domain_line: int
    plan_line: int
    settings: Settings
    hosts: dict[str, Host]
    forwarders: dict[str, str]
    profiles: dict[str, Profile]
    rules: list[Rule]
    grants: Grants
    next_expiry: float | None
    tests_passed: int
    warnings: list[Note]
