"""What a bundle holds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hopper.protocol import ETHER_TYPE, IP_PROTOCOL, Flow, Parameters
from hopper.util import prefixes


@dataclass
class BundleEpoch:
    """A node's share of one epoch. `send` marks the epoch that senders use. `packed` is more records, encoded.

    `groups` maps a group's address to the receiver keys that the node has of it, by the index of their MAC; the seal's
    follow as n and n + 1. A receiver, and either end of a flow, may be a network's prefix.
    """

    number: int
    parameters: Parameters
    send: bool
    root_keys: dict[int, bytes] = field(default_factory=dict, repr=False)
    receivers: dict[bytes, list[bytes]] = field(default_factory=dict, repr=False)
    flows: dict[Flow, list[bytes]] = field(default_factory=dict, repr=False)
    revoked: list[Flow] = field(default_factory=list)
    packed: bytes = field(default=b"", repr=False)
    groups: dict[bytes, dict[int, bytes]] = field(default_factory=dict, repr=False)
    link_keys: dict[int, bytes] = field(default_factory=dict, repr=False)
    relay_keys: dict[int, bytes] = field(default_factory=dict, repr=False)


class Device(NamedTuple):
    """One address or prefix behind a delegate, and the MAC address and inside port that it is held to."""

    address: bytes
    stage: str = "enforce"
    mac: bytes | None = None
    port: str = ""


class FlowRange(NamedTuple):
    """The flows from `first` up to another port."""

    first: Flow
    last_port: int


class Expiry(NamedTuple):
    """The flows from `first` up to `last_port` end at `time`, in milliseconds on the controller's clock."""

    time: int
    first: Flow
    last_port: int
    is_received: bool


@dataclass(frozen=True)
class Link:
    """One end of a site link. `local` and `remote` are on the foreign network; `mtu` and `inner` hold inside it.

    With a relay, that is `remote`, and `local` is all zeros.
    """

    name: str
    kind: str
    end: int
    identifier: int
    port: int
    mtu: int
    local: bytes
    remote: bytes
    bridge: str = ""
    inner: bytes | None = None
    prefix_length: int = 0


@dataclass(frozen=True)
class Relay:
    """All that a relay is told."""

    address: bytes
    port: int
    secret: bytes = field(repr=False)


@dataclass
class Bundle:
    """Everything that one node needs.

    `legacy` maps a kind of untagged traffic, such as "arp", "ether/0x88b8" or "udp/4789", to its rate. `addresses`
    default to those of the data epochs' receivers that are not devices. `controllers` maps an address to its port.
    `kept` maps the number of an epoch that the node fills in from the bundle in force to whether it is for sending.
    `routers` maps an address to the length of its network's prefix. `protected` names a host's interfaces.
    `issued` is when it was written, on the clock of its `expiries`. `numbers` are the IP protocol number and the
    EtherType that the node must be built with. `unmanaged` flows travel untagged. `shared` are its floating addresses.
    `members` pairs a group with the inside port of a member, which is empty for any port. `sleeps` is in seconds.
    `join_rate` admits the frames of joining, as a legacy rule would, and `greets_on` names a greeter's interfaces.
    """

    domain: str
    domain_id: bytes
    node: str
    serial: int
    mtu: int
    legacy: dict[str, int]
    epochs: list[BundleEpoch]
    addresses: list[bytes] | None = None
    controllers: dict[bytes, int] = field(default_factory=dict)
    source: bytes | None = None
    interfaces: list[str] = field(default_factory=list)
    neighbours: dict[bytes, bytes] = field(default_factory=dict)
    note: bytes = b""
    control: list[BundleEpoch] = field(default_factory=list)
    kept: dict[int, bool] = field(default_factory=dict)
    legacy_senders: dict[str, list[bytes]] = field(default_factory=dict)
    stage: str = "enforce"
    transit_stage: str = "enforce"
    devices: list[Device] = field(default_factory=list)
    inside: list[str] = field(default_factory=list)
    outside: str | None = None
    unready: list[bytes] = field(default_factory=list)
    exempt: list[bytes] = field(default_factory=list)
    broadcasts: list[bytes] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    routers: dict[bytes, int] = field(default_factory=dict)
    limits_replays: bool = False
    protected: list[str] = field(default_factory=list)
    issued: int = 0
    expiries: list[Expiry] = field(default_factory=list)
    numbers: tuple[int, int] = IP_PROTOCOL, ETHER_TYPE
    isolates: bool = False
    members: list[tuple[bytes, str]] = field(default_factory=list)
    unmanaged: list[FlowRange] = field(default_factory=list)
    shared: list[bytes] = field(default_factory=list)
    sleeps: int = 0
    join_rate: int = 0
    greets_on: list[str] = field(default_factory=list)
    relay: Relay | None = None

    def __post_init__(self) -> None:
        if self.addresses is None:
            behind = {device.address for device in self.devices}
            receivers = dict.fromkeys(address for epoch in self.epochs for address in epoch.receivers)
            self.addresses = [
                address for address in receivers if address not in behind and not prefixes.split(address)[1]
            ]
