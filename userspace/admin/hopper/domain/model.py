"""A domain's state. `transitions` changes it, and hopper.state keeps it."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hopper.bundle.layout import ROUTING_KINDS, Type
from hopper.domain import lapses
from hopper.domain.abilities import Reader, Shortfalls
from hopper.domain.expiry import Expiring
from hopper.domain.lapses import Lapse
from hopper.keys.control_keys import ControlKeys
from hopper.keys.keyplan import Distribution, Plan
from hopper.keys.subsets import Shares
from hopper.policy import Controller, Group, Profile, Settings, TimedGrant, channels
from hopper.policy.channels import NONE, Channels, Grants, Pair, admits
from hopper.policy.model import Networks
from hopper.policy.stages import Front, Rollout
from hopper.protocol import Flow, Parameters, family
from hopper.util.clock import Reading
from hopper.util.errors import HopperError, suggest
from hopper.util.prefixes import Addresses

LEARN = "learn"
SWITCH = "switch"
RETIRE = "retire"

# The cached properties that depend neither on flows nor on epochs.
_OF_HOSTS = ("nodes", "networks", "unmanaged", "shut_out", "addresses", "devices")


@dataclass(frozen=True)
class Epoch:
    """One generation of keys, and who has been given a share of it.

    `owners` (address to host) and `members` (forwarder to class) keep the first answer and never shrink, since a key
    that was handed out cannot be taken back; an owner that was revoked or replaced becomes "". `revoked` is what was
    issued in this epoch and no longer is, which may be just one form of a flow: clear or encrypted. `reasons` say why
    it must be replaced; undoing a change does not undo them.

    `carriers` are the delegates that send for each device; a successor with none of them in common has to wait for
    the next epoch. `shares` say, by a group's address, which of its receiver keys each holder has ever had.

    `prefixes` are those of each network's stand-in. They too never shrink, and overlap nothing else that has keys in
    this epoch, so an address that the policy takes out of a network has to wait for the next.

    `lapsed` is the part of `revoked` that timed grants have left behind, which is no reason to rekey at once.
    """

    number: int
    created: float
    parameters: Parameters
    distribution: Distribution
    plan: Plan = field(repr=False)
    owners: dict[bytes, str]
    members: dict[str, str]
    reasons: list[str] = field(default_factory=list)
    root_keys: list[bytes] = field(default_factory=list, repr=False)
    revoked: Grants = field(default_factory=dict)
    carriers: dict[str, list[str]] = field(default_factory=dict)
    shares: dict[bytes, Shares] = field(default_factory=dict, repr=False)
    prefixes: dict[bytes, list[bytes]] = field(default_factory=dict)
    lapsed: list[Lapse] = field(default_factory=list)

    @cached_property
    def pressing(self) -> Grants:
        """What is revoked and calls for a rekey."""
        if not (lapsed := self.lapsed_flows):
            return self.revoked
        parts = ((pair, channels.difference(gone, lapsed.get(pair, NONE))) for pair, gone in self.revoked.items())
        return {pair: part for pair, part in parts if part}

    @cached_property
    def lapsed_flows(self) -> Grants:
        return lapses.by_pair(self.lapsed)

    @cached_property
    def covered(self) -> Addresses:
        """All that is part of a network."""
        return Addresses.of(prefix for own in self.prefixes.values() for prefix in own)

    def spelled(self, address: bytes) -> list[bytes]:
        """What has keys for one end of a grant."""
        if address in self.prefixes:
            return self.prefixes[address]
        return [] if self.prefixes and self.covered.meets(address) else [address]

    def ways(self, pair: Pair) -> int:
        return len(self.spelled(pair[0])) * len(self.spelled(pair[1]))


@dataclass(frozen=True)
class Trial:
    """A policy that awaits confirmation. `previous` is the digest of the one that comes back at the deadline.

    `rollout` is as in the bundles that the nodes then go back to by themselves. It lasts for `seconds` from `began`,
    whatever becomes of the time of day; release 0.1.0 stored only the deadline.
    """

    deadline: float
    previous: bytes
    rollout: Rollout = field(default_factory=Rollout)
    previous_meaning: bytes = b""
    began: Reading | None = None
    seconds: float = 0
    previous_is_newer: bool = False

    def seconds_left(self) -> float:
        return self.seconds - self.began.elapsed() if self.began else self.deadline - time.time()


@dataclass(frozen=True)
class Ending:
    """Installations of a node that were ended. `node` is a hash of its name."""

    kind: int
    node: bytes


@dataclass(frozen=True)
class Recovery:
    """What a restored domain has learned of the time after its backup. It issues nothing while this lasts.

    `policy_mark` is the note's mark of what the policy with that digest means, if the note had one.
    """

    serial: int
    epoch: int
    policy_digest: bytes
    backup_serial: int
    ending_count: int
    informed: bool = False
    missed_endings: int = 0
    endings: list[Ending] = field(default_factory=list)
    front: Front = field(default_factory=Front)
    policy_mark: bytes = b""


@dataclass(frozen=True)
class Domain:
    """The policy in force and the live epochs, oldest first. `sending` is the number of the one that senders use.

    `narrowing` holds from a policy change to the next step of a rekey, by which time every sender has heard of it.
    `endings` are the latest of `ending_count`. `secret` authenticates the note in each bundle. A domain is
    `unverified` from the end of `last_recovery` until the nodes have had their chance to show that it missed something.
    `profiles` and `revoked_nodes` take in the devices behind delegates, which are no nodes.

    `encrypted` is the part of `grants` that is to be encrypted, and `withheld` the part that is new and waits for an
    epoch that can encrypt. `readers` come from the installations: they are no part of what is saved or compared.

    `judged_at` is the time by which the policy's flows were last found expired or not. `expiring` is None if no rule
    expires, and `meaning` is a digest; a state that release 0.1.0 has saved has none of the three.

    `barred` has the addresses that revoked hosts had when they left the policy. No network takes them in.

    `timed` are the timed grants in force, which `next_expiry` does not count, and `ended` the latest that were.
    `policy_is_newer` if release 0.1.0 cannot read its text.

    `joined` has the mark of the key by which each node has joined, and `shut_keys` those that never may again.
    """

    name: str
    identifier: bytes
    secret: bytes = field(repr=False)
    serial: int
    settings: Settings
    owners: dict[bytes, str]
    forwarders: dict[str, str]
    profiles: dict[str, Profile]
    policy_digest: bytes
    next_expiry: float | None
    sending: int
    control: ControlKeys
    revoked_nodes: list[str] = field(default_factory=list)
    narrowing: bool = False
    trial: Trial | None = None
    endings: list[Ending] = field(default_factory=list)
    ending_count: int = 0
    restores: int = 0
    recovery: Recovery | None = None
    last_recovery: Recovery | None = None
    unverified: bool = False
    groups: dict[bytes, Group] = field(default_factory=dict)
    rollout: Rollout = field(default_factory=Rollout)
    grants: Grants = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    encrypted: Grants = field(default_factory=dict)
    withheld: Grants = field(default_factory=dict)
    expiring: list[Expiring] | None = None
    meaning: bytes = b""
    barred: dict[bytes, str] = field(default_factory=dict)
    timed: list[TimedGrant] = field(default_factory=list)
    ended: list[TimedGrant] = field(default_factory=list)
    policy_is_newer: bool = False
    joined: dict[str, bytes] = field(default_factory=dict)
    shut_keys: list[bytes] = field(default_factory=list)
    judged_at: float = field(default=0, compare=False)
    readers: list[Reader] = field(default_factory=list, compare=False)

    def with_same_hosts(self, **changes: Any) -> "Domain":
        """Like `replace`, for changes that leave true what has been worked out about all the hosts."""
        new = replace(self, **changes)
        vars(new).update((name, vars(self)[name]) for name in _OF_HOSTS if name in vars(self))
        return new

    def grants_due(self, now: float) -> list[TimedGrant]:
        return [one for one in self.timed if one.expires <= now]

    @property
    def grant_rekey_every(self) -> float:
        controller = self.settings.controller
        return (controller and controller.grant_rekey_every) or lapses.DEFAULT_REKEY_SECONDS

    @property
    def step(self) -> str | None:
        """The step last taken of a rekey that is under way."""
        if len(self.epochs) == 1:
            return None
        return LEARN if self.sending == self.epochs[0].number else SWITCH

    @property
    def settled(self) -> bool:
        """Whether no rekey is under way or waiting, of either kind."""
        return not (self.step or self.rekey_reasons() or self.control.rotating or self.control.due)

    @cached_property
    def nodes(self) -> dict[str, Profile]:
        return {name: one for name, one in self.profiles.items() if not (one.via or one.unmanaged)}

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.owners, self.profiles, self.barred)

    @cached_property
    def unmanaged(self) -> set[bytes]:
        """The addresses of the hosts that are."""
        hosts = {name for name, one in self.profiles.items() if one.unmanaged}
        return {address for address, host in self.owners.items() if host in hosts} if hosts else set()

    @cached_property
    def shut_out(self) -> set[str]:
        """The hosts that are revoked, or for which only revoked nodes would send."""
        if not self.revoked_nodes:
            return set()
        served = {host for hosts in self.devices.values() for host in hosts}
        return {host for host in served if not self.holders(host)} | self.addresses.keys() & self.revoked_nodes

    @cached_property
    def addresses(self) -> dict[str, list[bytes]]:
        """Each host's."""
        found: dict[str, list[bytes]] = {}
        for address, host in self.owners.items():
            found.setdefault(host, []).append(address)
        for own in found.values():
            if len(own) > 1:
                own.sort(key=lambda address: (family(address), address))
        return found

    @cached_property
    def devices(self) -> dict[str, list[str]]:
        """The devices and networks behind each delegate, and the floating addresses that each node holds."""
        found: dict[str, list[str]] = {}
        for name in sorted(name for name, one in self.profiles.items() if one.via):
            for delegate in self.profiles[name].via:
                found.setdefault(delegate, []).append(name)
        return found

    @cached_property
    def unable(self) -> Shortfalls:
        """The enrolled nodes that cannot read what the policy asks for. Without a controller, none."""
        suites = [self.settings.parameters.suite]
        return {
            one: lacks
            for one in self._limited_readers
            if one.node in self.nodes and (lacks := one.abilities.lacks(suites, self.features(one.node)))
        }

    @property
    def _limited_readers(self) -> list[Reader]:
        return [one for one in self.readers if not one.abilities.reads_all] if self.settings.controller else []

    @cached_property
    def holding_up(self) -> Shortfalls:
        """Those for whom the change to the policy's suite waits. Other rekeys go on, in the suite that is in use."""
        return self._unready_for(self.settings.parameters.suite)

    @cached_property
    def stalled(self) -> bool:
        """Whether the switch to the epoch that is being learned would cut off a node that cannot read its suite."""
        return self.step == LEARN and bool(self._unready_for(self.epochs[-1].parameters.suite))

    @property
    def rekey_is_due(self) -> bool:
        """Whether a new epoch should start now: as the next one, or in place of one that has stalled."""
        is_pressing = any(epoch.reasons or epoch.pressing for epoch in self.epochs)
        if self.stalled:
            is_unwanted = self.epochs[-1].parameters.suite != self.settings.parameters.suite
            return is_pressing or is_unwanted or self.control.due or self.control.rotating
        return not self.step and bool(self.rekey_reasons()) and (is_pressing or not self.holding_up)

    def is_in_use(self, suite: str) -> bool:
        """Whether nodes send with it, and so have to read it already."""
        sending = [epoch.parameters for epoch in self.epochs if epoch.number == self.sending]
        sending += [epoch.parameters for epoch in self.control.epochs if epoch.number == self.control.sending]
        return any(parameters.suite == suite for parameters in sending)

    def _unready_for(self, suite: str) -> Shortfalls:
        """What a node says of a suite in use holds nothing up, since it may be the word of a compromised one."""
        readers = () if self.is_in_use(suite) else self._limited_readers
        return {one: lacks for one in readers if one.node in self.nodes and (lacks := one.abilities.lacks([suite]))}

    @cached_property
    def live_suites(self) -> set[str]:
        """Those in the nodes' bundles."""
        control = self.control.epochs if self.settings.controller else []
        return {epoch.parameters.suite for epoch in self.epochs} | {epoch.parameters.suite for epoch in control}

    def features(self, node: str) -> set[Type]:
        """The types of record in its bundle that release 0.1.0 cannot read."""
        profile = self.profiles[node]
        needed = set()
        if profile.limits_replays:
            needed.add(Type.REPLAY_LIMIT)
        if profile.protected:
            needed.add(Type.PROTECTED)
        if profile.isolates:
            needed.add(Type.ISOLATE)
        if profile.admits_unmanaged:
            needed.add(Type.UNMANAGED)
        if node in self.devices and any(self.profiles[host].shared_by for host in self.devices[node]):
            needed.add(Type.SHARED)
        if self._routes and any(kind in ROUTING_KINDS for kind in self.settings.legacy_of(node)[0]):
            needed.add(Type.ROUTING)
        if (joining := self.settings.joining) and joining.concerns(node):
            needed |= {Type.JOIN, Type.GREET} if node in joining.greeters else {Type.JOIN}
        if node in self._dialling:
            needed.add(Type.RELAY_KEY)
        return needed

    @cached_property
    def _dialling(self) -> set[str]:
        return {end.node for link in self.settings.links if link.relay for end in link.ends}

    @cached_property
    def _routes(self) -> bool:
        return any(kind in self.settings.legacy for kind in ROUTING_KINDS)

    @property
    def has_features(self) -> bool:
        """Whether any node has some, or any host is unmanaged. It is much quicker than asking for each."""
        return any(map(self.settings.legacy_holders.get, ROUTING_KINDS)) or any(
            one.limits_replays
            or one.protected
            or one.isolates
            or one.admits_unmanaged
            or one.shared_by
            or one.unmanaged
            or one.sleeps
            for one in self.profiles.values()
        )

    def holders(self, host: str) -> list[str]:
        """The nodes that are given a host's keys: none if it is revoked, or all its delegates are."""
        profile = self.profiles[host]
        if host in self.revoked_nodes or profile.unmanaged:
            return []
        if profile.shared_by:
            return sorted({node for half in profile.shared_by for node in self.holders(half)})
        return [node for node in profile.via or [host] if node not in self.revoked_nodes]

    def holders_of(self, address: bytes) -> Collection[str]:
        """Of a host's address or a group's."""
        return (
            self.group_holders(self.groups[address]) if address in self.groups else self.holders(self.owners[address])
        )

    def group_holders(self, group: Group) -> set[str]:
        return {node for member in group.members for node in self.holders(member)}

    def hosts_of(self, node: str) -> list[str]:
        """The hosts whose keys it holds: itself, and its devices that are not revoked."""
        devices = [name for name in self.devices.get(node, ()) if name not in self.revoked_nodes]
        devices = [name for name in devices if self.halves(name, node) or not self.profiles[name].shared_by]
        return [node, *devices] if node in self.addresses else devices

    def halves(self, floating: str, node: str) -> list[str]:
        """The hosts for which the node holds a floating address: itself, or its devices that are not revoked."""
        sharing = (half for half in self.profiles[floating].shared_by if half not in self.revoked_nodes)
        return [half for half in sharing if node in (self.profiles[half].via or [half])]

    def name_of(self, address: bytes) -> str | None:
        """The host, network or group that has it."""
        return self.groups[address].name if address in self.groups else self.owners.get(self.networks.key_of(address))

    @property
    def sending_epoch(self) -> Epoch:
        return next(epoch for epoch in self.epochs if epoch.number == self.sending)

    def spelled(self, address: bytes) -> list[bytes]:
        return self.networks.spelled(address)

    def is_untagged(self, pair: Pair) -> bool:
        return not self.unmanaged.isdisjoint(pair)

    def permits(self, flow: Flow) -> bool:
        """Whether the policy has it."""
        return admits(self.grants.get(self.networks.keyed(flow[:2]), NONE), flow)

    def may_send(self, epoch: Epoch, address: bytes) -> bool:
        """False if the address has had another owner or delegate in this epoch, whose keys would be the very same."""
        host = self.owners.get(address)
        if host is None or epoch.owners.get(address) != host:
            return False
        if host not in epoch.carriers:
            return host in self.nodes
        return any(node in epoch.carriers[host] for node in self.holders(host))

    def in_force(self, epoch: Epoch, pair: Pair) -> Channels:
        """What a (receiver, sender) pair of addresses has keys for in this epoch."""
        has_keys = self.may_send(epoch, pair[1]) and pair[0] not in self.unmanaged
        return self.grants.get(pair, NONE) if has_keys else NONE

    def encrypts_in(self, epoch: Epoch) -> bool:
        """Not if a later epoch cannot: senders would stay with this one's encrypted flows until it was retired."""
        return all(one.parameters.sealed for one in self.epochs if one.number >= epoch.number)

    def forms(self, epoch: Epoch, pair: Pair) -> Channels:
        """What is in force, with ENCRYPTED on what is encrypted wherever the stages allow."""
        granted = self.in_force(epoch, pair)
        if not (granted and pair in self.encrypted and self.encrypts_in(epoch)):
            return granted
        secret = self.encrypted[pair]
        return channels.union(channels.difference(granted, secret), channels.encrypted(secret))

    def refused(self, epoch: Epoch, pair: Pair, keep_wider: bool = False) -> Channels:
        """What is revoked, but for what a sender with an older bundle would use for traffic that is still permitted.

        An encrypted flow takes its clear form with it, which a low stage may have called for.
        """
        permitted, gone = self.in_force(epoch, pair), epoch.revoked[pair]
        kept = channels.with_every_port(permitted)
        if keep_wider:
            # Beside a timed grant for any port, a sender has had the exact flows all along, and prefers those.
            closed = channels.in_clear(epoch.lapsed_flows.get(pair, NONE))
            kept = channels.union(kept, channels.difference(channels.widened(permitted), closed))
        gone, kept = channels.union(gone, channels.in_clear(gone)), channels.union(kept, channels.encrypted(kept))
        return channels.difference(gone, kept)

    def rekey_reasons(self) -> list[str]:
        """Why even the newest epoch no longer fits the policy. During a rekey, any reason queues another."""
        epoch = self.epochs[-1]

        def is_gone(pair: Pair) -> bool:
            return bool(channels.difference(channels.in_clear(epoch.pressing[pair]), self.in_force(epoch, pair)))

        reasons = {
            "a flow was revoked": any(map(is_gone, epoch.pressing)),
            "a flow's encryption changed": not all(map(is_gone, epoch.pressing)),
            **dict.fromkeys(epoch.reasons, True),
            "crypto changed": epoch.parameters != self.settings.parameters,
            "the distribution changed": epoch.distribution != self.settings.distribution,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def require_node(self, node: str) -> None:
        if node in self.settings.relays:
            raise HopperError(
                f"{node!r} is a relay, which follows no controller; 'hopper bundle' writes its file, "
                "and another name in the policy shuts out whoever has that"
            )
        if node not in self.profiles:
            advice = suggest(node, [*self.profiles, *self.settings.relays], "add it to the policy and apply that")
            raise HopperError(f"domain {self.name!r} has no host, forwarder or delegate {node!r}; {advice}")

    def require_controller(self) -> Controller:
        if not self.settings.controller:
            raise HopperError(
                f"domain {self.name!r} has no controller; add 'controller: HOST' to the policy, and apply"
            )
        return self.settings.controller

    def require_caught_up(self) -> None:
        if self.recovery:
            raise HopperError("this state was restored, and issues nothing until it has caught up; see 'hopper status'")

    def require_issuable(self, node: str) -> None:
        self.require_node(node)
        if self.profiles[node].unmanaged:
            raise HopperError(f"{node!r} is unmanaged and needs no keys; to give it some, remove 'unmanaged' and apply")
        if via := self.profiles[node].via:
            kind = "shared" if self.profiles[node].shared_by else "behind a delegate"
            raise HopperError(f"{node!r} is {kind} and has no keys of its own; use {' and '.join(map(repr, via))}")
        self.require_caught_up()
        if node in self.revoked_nodes:
            raise HopperError(f"{node!r} is revoked; 'hopper replace' gives its place to a new or cleaned device")
