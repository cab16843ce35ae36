"""A policy that has been read and found valid."""

from dataclasses import dataclass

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
class Rule:
    """One entry of `flows`, with groups and zones resolved."""

    line: int
    senders: tuple[Host, ...]
    receivers: tuple[Host, ...]
    services: tuple[Service, ...]
    reply: str
    reason: str


@dataclass(frozen=True)
class Settings:
    """What holds for the whole domain. `legacy` maps a kind of untagged traffic to its rate."""

    parameters: Parameters
    distribution: Distribution
    mtu: int
    legacy: dict[str, int]


@dataclass(frozen=True)
class Policy:
    """`forwarders` maps each name to its class. `plan_line` is where a warning about the key plan points."""

    file: str
    domain: str
    domain_line: int
    plan_line: int
    settings: Settings
    hosts: dict[str, Host]
    forwarders: dict[str, str]
    rules: list[Rule]
    grants: Grants
    tests_passed: int
    warnings: list[Note]
