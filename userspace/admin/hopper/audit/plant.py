"""What a report is about: a policy with its expired flows, and what the state knows of its nodes."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256

from hopper.audit import nodes
from hopper.audit.model import Alarm
from hopper.audit.nodes import Seen
from hopper.domain import Domain, strength, transitions, unchecked
from hopper.policy import Policy, load, parse, timed
from hopper.policy.model import Host, Networks, Rule
from hopper.policy.services import Service
from hopper.policy.stages import ENFORCE, Levels
from hopper.state import State, history
from hopper.state.survey import REVOKED
from hopper.util.errors import HopperError
from hopper.util.prose import plural

UNUSED_AFTER = 30 * 86400.0


@dataclass
class Plant:
    """The policy's rules include the timed grants. A flow is unused after `unused_after` seconds with no packet."""

    policy: Policy
    now: float
    domain: Domain | None = None
    nodes: dict[str, Seen] = field(default_factory=dict)
    alarms: list[Alarm] = field(default_factory=list)
    unused_after: float = UNUSED_AFTER
    _services: dict[tuple[str, ...], dict[str, tuple[Service, ...]]] = field(default_factory=dict)

    def services(self, rule: Rule) -> dict[str, tuple[Service, ...]]:
        """By the policy's own words."""
        if (words := rule.service_words) not in self._services:
            self._services[words] = {word: self.policy.catalogue.look_up(word) for word in words}
        return self._services[words]

    @cached_property
    def sent(self) -> dict[str, int]:
        """What each node that has reported has tagged."""
        return {name: node.sent for name, node in self.nodes.items() if node.sent is not None}

    @cached_property
    def in_force(self) -> Domain | None:
        """The domain, if this policy is the one that it has."""
        same = self.domain and self.domain.policy_digest == sha256(self.policy.source).digest()
        return self.domain if same else None

    @property
    def levels(self) -> Levels:
        return self.in_force.rollout.at if self.in_force else self.policy.levels

    @cached_property
    def strength(self) -> strength.Strength:
        settings, classes = self.policy.settings, set(self.policy.forwarders.values())
        if self.in_force and classes <= (epoch := self.in_force.epochs[-1]).plan.keys():
            return strength.of_epoch(epoch)
        return strength.of_policy(settings.parameters, settings.distribution, classes)

    def expired(self, rule: Rule) -> bool:
        return rule.expires is not None and (rule.expires <= self.now or self.ended_early(rule))

    def ended_early(self, rule: Rule) -> bool:
        """Whether the state has revoked it as expired, although the clock says that it is not."""
        if not self.in_force or rule.expires is None or rule.grant:
            return False
        return self.now < rule.expires < (self.in_force.next_expiry or math.inf)

    def overdue(self, rule: Rule) -> bool:
        """Whether it has expired and the state has yet to revoke it."""
        if rule.grant:
            return self.expired(rule)
        due = self.in_force.next_expiry if self.in_force else None
        return due is not None and rule.expires is not None and due <= rule.expires <= self.now

    @cached_property
    def live(self) -> dict[int, Rule]:
        """The rules that have keys, by their place in the policy."""
        return {at: rule for at, rule in enumerate(self.policy.rules) if not self.expired(rule) or self.overdue(rule)}

    @cached_property
    def revoked(self) -> set[str]:
        """With the devices that have no delegate left, and the floating addresses that have no half."""
        named = set(self.domain.revoked_nodes if self.domain else ())

        def is_out(host: Host) -> bool:
            if host.shared_by and all(map(is_out, host.shared_by)):
                return True
            return host.name in named or bool(host.via and named.issuperset(host.via))

        return named | {host.name for host in self.policy.hosts.values() if is_out(host)}

    @cached_property
    def cutting(self) -> Networks:
        barred = transitions.barred_under(self.domain, self.policy) if self.domain else {}
        return Networks(self.policy.owners, self.policy.profiles, barred)

    @cached_property
    def networks(self) -> dict[str, list[bytes]]:
        """Each one's prefixes."""
        return {
            name: self.cutting.all_spelled(host.addresses)
            for name, host in self.policy.hosts.items()
            if host.is_network
        }

    @cached_property
    def floating(self) -> dict[str, list[str]]:
        """Each such address's halves."""
        return {name: one.shared_by for name, one in self.policy.profiles.items() if one.shared_by}

    @cached_property
    def unmanaged(self) -> set[str]:
        return {name for name, host in self.policy.hosts.items() if host.unmanaged}

    def counted(self, names: Iterable[str], noun: str) -> str:
        """Networks and floating addresses apart from the machines, for which `noun` stands."""
        named = set(names)
        networks, floating = len(named & self.networks.keys()), len(named & self.floating.keys())
        counts = {noun: len(named) - networks - floating, "network": networks, "floating address": floating}
        return " and ".join(plural(count, word) for word, count in counts.items() if count)

    @cached_property
    def bypassed(self) -> set[str]:
        return {name for name, node in self.nodes.items() if node.bypassed}

    @cached_property
    def open(self) -> dict[str, str]:
        """The nodes that have reported a way past their checks, each with its words on where that is."""
        return {name: node.problem for name, node in self.nodes.items() if node.open}

    @cached_property
    def unguarded(self) -> set[str]:
        """The managed hosts that take in whatever reaches them."""
        return {
            name
            for name, host in self.policy.hosts.items()
            if name not in self.revoked
            and not host.shared_by
            and (self.levels.of_host(name) < ENFORCE or self.is_open(name) or self.bypassed.intersection(host.holders))
        }

    @cached_property
    def cells(self) -> dict[str, unchecked.Cell]:
        return {cell.delegate: cell for cell in unchecked.cells_of(self.policy)}

    def state(self, name: str) -> str | None:
        """As `hopper status` has it. A device has that of its delegates."""
        if name in self.revoked:
            return REVOKED
        states = [node.state for node in self.nodes_of(name) if node.state]
        states += ["bypassed"] * any(node.bypassed for node in self.nodes_of(name))
        return ", ".join(dict.fromkeys(states + ["open"] * self.is_open(name))) or None

    def is_open(self, name: str) -> bool:
        return any(node.open for node in self.nodes_of(name))

    def alarms_of(self, name: str) -> int:
        return sum(node.alarms for node in self.nodes_of(name))

    def nodes_of(self, name: str) -> list[Seen]:
        return [self.nodes[node] for node in self.policy.profiles[name].via or [name] if node in self.nodes]


def read(file: str | None, state: State | None) -> Plant:
    # At the beginning of time, no flow has expired.
    now, policy = time.time(), None if file is None else load(file, -math.inf)
    if state is None:
        if not policy:
            raise HopperError("nothing to report on; give a POLICY file, or --state DIR for the policy in force")
        return Plant(policy, now)

    domain, seen, alarms, source = _observe(state, is_for_stored=not policy)
    policy = policy or parse(source, history.STORED, -math.inf)
    if policy.domain != domain.name:
        raise HopperError(f"{file} is for domain {policy.domain!r}, and {state} holds {domain.name!r}")
    # The report works from the rules, and needs none of what they expand to.
    policy = replace(timed.added(policy, domain.timed)[0], grants={}, encrypted={}, written=None)
    if file is None:
        domain = replace(domain, owners=policy.owners, profiles=policy.profiles)
    return Plant(policy, state.now(), domain, seen, alarms)


def _observe(state: State, is_for_stored: bool) -> tuple[Domain, dict[str, Seen], list[Alarm], bytes]:
    """With the stored policy's source. It keeps little, since the parser needs the memory next."""
    with state.transaction() as opened:
        domain, reports = opened.outline(), state.reports()
        seen, source = nodes.read(opened, domain, reports), opened.policy(domain.policy_digest)
    if is_for_stored:
        # Most of a large domain is what that policy has too, or what only the issuing of keys needs.
        epochs = [replace(epoch, owners={}, members={}, carriers={}) for epoch in domain.epochs]
        domain = replace(domain, owners={}, profiles={}, readers=[], epochs=epochs)
    return domain, seen, list(nodes.alarms(reports)), source
