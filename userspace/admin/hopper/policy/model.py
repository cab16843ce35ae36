"""A policy that has been read and found valid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from hopper.bundle import UNLIMITED
from hopper.keys.keyplan import Distribution
from hopper.policy.channels import Grants, Pair
from hopper.policy.places import Places
from hopper.policy.problems import Note
from hopper.policy.services import Catalogue, Service
from hopper.policy.stages import Levels
from hopper.protocol import Parameters
from hopper.util.prefixes import Addresses, Directory, split

if TYPE_CHECKING:
    from hopper.policy.expectations import Expectation
    from hopper.policy.hosts import Inventory


@dataclass(frozen=True, slots=True)
class Host:
    """`addresses` include the `mac`. With `members`, it is a multicast group as flows and tests see one.

    With `blocks` it is a network, and its `addresses` are stand-ins: see hopper.policy.brownfield.networks.
    """

    name: str
    line: int
    addresses: tuple[bytes, ...]
    mac: bytes | None = None
    zone: str | None = None
    groups: tuple[str, ...] = ()
    stage: int | None = None
    via: tuple[str, ...] = ()
    port: str = ""
    routers: tuple["Attachment", ...] = ()
    members: tuple["Host", ...] = ()
    interfaces: tuple[str, ...] = ()
    unmanaged: bool = False
    shared_by: tuple["Host", ...] = ()
    blocks: tuple[Addresses, ...] = ()
    excepted: Addresses = field(default=Addresses(), compare=False)
    description: str = ""
    owner: str = ""
    sleeps: int = 0

    @property
    def is_network(self) -> bool:
        return bool(self.blocks)

    @property
    def is_node(self) -> bool:
        return not (self.via or self.unmanaged or self.shared_by)

    @property
    def holders(self) -> tuple[str, ...]:
        """The nodes that hold its keys."""
        if self.shared_by:
            return tuple(dict.fromkeys(node for half in self.shared_by for node in half.holders))
        return (self.name,) if self.is_node else self.via


@dataclass(frozen=True)
class Group:
    """A multicast or broadcast group. The members of a `forgeable` one get all its receiver keys."""

    name: str
    members: list[str]
    broadcast: bool = False
    forgeable: bool = False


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
    stage: int | None
    limits_replays: bool


@dataclass(frozen=True, slots=True)
class Delegate:
    line: int
    inside: list[str]
    outside: str
    address: bytes | None
    isolates: bool = False


@dataclass(frozen=True)
class End:
    """`address` is on the foreign network, and empty with a relay. `inner` is on the link."""

    node: str
    address: bytes
    bridge: str = ""
    inner: bytes | None = None
    prefix_length: int = 0


@dataclass(frozen=True)
class SiteLink:
    """`mtu` is the one inside it."""

    name: str
    kind: str
    identifier: int
    port: int
    mtu: int
    ends: list[End]
    relay: str = ""


@dataclass(frozen=True)
class Relay:
    address: bytes
    port: int


# Never changed, but not frozen, which would make a large domain take twice as long to load.
@dataclass(slots=True)
class Profile:
    """How a node or device is connected. `source` is the address from which a node reaches the controller.

    A device has `via` and is no node. A delegate has `inside` and `outside`. `interfaces` are a forwarder's, and
    `protected` a host's. A network is a device with `prefixes`, which are cut around the policy's other addresses. A
    floating address is `shared_by` some hosts, and its `via` are the nodes that hold their keys. An `unmanaged` host is
    no node either, and a node that `admits_unmanaged` has flows of one in its bundle. One that `sleeps` may stay out
    of contact for that many seconds.
    """

    source: bytes | None = None
    mac: bytes | None = None
    interfaces: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    via: list[str] = field(default_factory=list)
    port: str = ""
    inside: list[str] = field(default_factory=list)
    outside: str | None = None
    routers: list[Attachment] = field(default_factory=list)
    limits_replays: bool = False
    protected: list[str] = field(default_factory=list)
    prefixes: list[bytes] = field(default_factory=list)
    shared_by: list[str] = field(default_factory=list)
    unmanaged: bool = False
    admits_unmanaged: bool = False
    isolates: bool = False
    sleeps: int = 0

    @property
    def is_node(self) -> bool:
        return not (self.via or self.unmanaged)

    def has(self, address: bytes) -> bool:
        """As its source, or on an interface of a forwarder."""
        return address == self.source or any(address == one.address for one in self.attachments)


class Networks:
    """The way between real addresses and the stand-ins by which grants name networks."""

    def __init__(
        self, owners: Mapping[bytes, str], profiles: Mapping[str, Profile], barred: Iterable[bytes] = ()
    ) -> None:
        holes = Addresses.of(barred)
        self.prefixes = {
            stand_in: [one for one in (Addresses.of(own) - holes).prefixes() if len(split(one)[0]) == len(stand_in)]
            for stand_in, name in owners.items()
            if (own := profiles[name].prefixes)
        }
        self._stand_ins = Directory((one, stand_in) for stand_in, own in self.prefixes.items() for one in own)

    def spelled(self, address: bytes) -> list[bytes]:
        """A stand-in's prefixes, or any other address itself."""
        return self.prefixes.get(address, [address])

    def all_spelled(self, addresses: Iterable[bytes]) -> list[bytes]:
        return [prefix for address in addresses for prefix in self.spelled(address)]

    def ways(self, pair: Pair) -> int:
        """How many pairs of prefixes it stands for."""
        return len(self.spelled(pair[0])) * len(self.spelled(pair[1])) if self.prefixes else 1

    def key_of(self, address: bytes) -> bytes:
        """What grants have for a real address: the stand-in of the network that it lies in, or else itself."""
        return self._stand_ins.find(address) or address

    def keyed(self, pair: Pair) -> Pair:
        return self.key_of(pair[0]), self.key_of(pair[1])


@dataclass(frozen=True)
class Controller:
    """`addresses` has one for each family. Times are in seconds. `grant_rekey_every` is None for its default."""

    host: str
    addresses: list[bytes]
    port: int = 4253
    rekey_every: float | None = None
    patience: float = 120
    drain: float = 2
    grant_rekey_every: float | None = None


@dataclass(frozen=True)
class TimedGrant:
    """A flow that `hopper grant` has added, in the words that were given. Its number is the serial that it made.

    `user` gave it at `start`. Once it has ended, `expires` is when it did.
    """

    number: int
    sender: str
    receiver: str
    services: list[str]
    reason: str
    user: str
    start: float
    expires: float
    encrypt: bool = False
    unchecked: bool = False

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver} {', '.join(self.services)}{' encrypted' * self.encrypt}"


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry of `flows`, or the timed grant with the number `grant`. Groups and zones are resolved."""

    line: int
    senders: tuple[Host, ...]
    receivers: tuple[Host, ...]
    services: tuple[Service, ...]
    reply: str
    reason: str
    expires: float | None
    encrypt: bool
    sender_words: tuple[str, ...] = ()
    receiver_words: tuple[str, ...] = ()
    service_words: tuple[str, ...] = ()
    grant: int = 0

    @property
    def listeners(self) -> tuple[Host, ...]:
        """The receivers, with each multicast group's members in its place."""
        return tuple(host for receiver in self.receivers for host in receiver.members or (receiver,))


@dataclass(frozen=True, slots=True)
class Identity:
    """What a node joins by: its key's fingerprint, or a certificate of an `authority` for a `subject`."""

    key: bytes = b""
    authority: str = ""
    subject: str = ""


@dataclass(frozen=True)
class Authority:
    """`certificates` are in DER. `revoked` has the marks of those that its lists withdraw."""

    certificates: list[bytes]
    revoked: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class Joining:
    """`greeters` have the patterns of their interfaces."""

    nodes: dict[str, Identity]
    greeters: dict[str, list[str]]
    authorities: dict[str, Authority] = field(default_factory=dict)

    def concerns(self, node: str) -> bool:
        return node in self.nodes or node in self.greeters


@dataclass(frozen=True)
class Settings:
    """What holds for the whole domain. `legacy` maps a kind of untagged traffic to its rate.

    `legacy_holders` has the nodes that get a rule, for the kinds that not all of them get.
    """

    parameters: Parameters
    distribution: Distribution
    mtu: int
    legacy: dict[str, int] = field(default_factory=dict)
    controller: Controller | None = None
    legacy_senders: dict[str, list[bytes]] = field(default_factory=dict)
    links: list[SiteLink] = field(default_factory=list)
    legacy_holders: dict[str, list[str]] = field(default_factory=dict)
    relays: dict[str, Relay] = field(default_factory=dict)
    joining: Joining | None = None

    def identity_of(self, node: str) -> Identity | None:
        return self.joining.nodes.get(node) if self.joining else None

    def links_of(self, node: str) -> list[tuple[SiteLink, int]]:
        """Each link that ends at the node, and which end that is."""
        return [(link, at) for link in self.links for at, end in enumerate(link.ends) if end.node == node]

    def remote_of(self, link: SiteLink, at: int) -> bytes:
        """The address on the foreign network with which that end talks."""
        return self.relays[link.relay].address if link.relay else link.ends[1 - at].address

    def legacy_of(self, node: str) -> tuple[dict[str, int], dict[str, list[bytes]]]:
        """The rates and senders of a node's rules: the policy's, and those that let its links' far ends in."""
        rates, senders = dict(self.legacy), dict(self.legacy_senders)
        for kind, holders in self.legacy_holders.items():
            if node not in holders:
                del rates[kind], senders[kind]
        for link, at in self.links_of(node):
            kind = f"udp/{link.port}"
            rates[kind], senders[kind] = UNLIMITED, sorted({*senders.get(kind, ()), self.remote_of(link, at)})
        return rates, senders


@dataclass(frozen=True)
class Policy:
    """`hosts` include the networks. `forwarders` maps each name to its class.

    `plan_line` is where a warning about the key plan points. `grants` leave out the rules that have expired, and
    `next_expiry` is when the next one will. `encrypted` is the part of them that is to be encrypted.

    `source` has all its files: see hopper.policy.files.sources. It `is_newer` if it has words that release 0.1.0 lacks.
    With timed grants among its rules, `written` is the policy without them; `next_expiry` never counts them.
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
    node_addresses: dict[str, list[bytes]]  # of forwarders and delegates
    groups: dict[bytes, Group]
    levels: Levels
    catalogue: Catalogue
    rules: list[Rule]
    grants: Grants
    encrypted: Grants
    next_expiry: float | None
    tests_passed: int
    warnings: list[Note]
    places: Places
    legacy_lines: dict[str, int]
    inventory: "Inventory"
    denials: "list[Expectation]"
    is_newer: bool
    index: dict[str, bytes] = field(default_factory=dict)
    written: "Policy | None" = None

    def note(self, line: int, message: str) -> Note:
        return Note.at(self.places, line, message)

    @cached_property
    def owners(self) -> dict[bytes, str]:
        return {address: host.name for host in self.hosts.values() for address in host.addresses}

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.owners, self.profiles)

    @cached_property
    def isolates(self) -> dict[str, bool]:
        """By each delegate."""
        return {name: profile.isolates for name, profile in self.profiles.items() if profile.outside}
