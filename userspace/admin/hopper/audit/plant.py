"""What a report is about: a policy with its expired flows, and what the state knows of its nodes."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from hopper.audit.wording import Wording
from hopper.domain import Domain, strength, transitions, unchecked
from hopper.policy import Policy, load
from hopper.policy.model import Host, Networks, Rule
from hopper.policy.stages import ENFORCE, Levels
from hopper.state import State
from hopper.state.reports import Sighting
from hopper.state.survey import REVOKED, Row, survey
from hopper.state.updates import stored_policy
from hopper.util.errors import HopperError
from hopper.util.prose import plural


@dataclass
class Plant:
    """`rows` has each node's installations, and `sent` what they have tagged, for the nodes that have reported."""

    policy: Policy
    now: float
    domain: Domain | None = None
    rows: dict[str, list[Row]] = field(default_factory=dict)
    sent: dict[str, int] = field(default_factory=dict)
    alarms: list[Sighting] = field(default_factory=list)

    @cached_property
    def wording(self) -> Wording:
        return Wording(self.policy)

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
        if not self.in_force or rule.expires is None:
            return False
        return self.now < rule.expires < (self.in_force.next_expiry or math.inf)

    def overdue(self, rule: Rule) -> bool:
        """Whether it has expired and the state has yet to revoke it."""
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
        return {node for node, rows in self.rows.items() if any(row.bypassed for row in rows)}

    @cached_property
    def open(self) -> dict[str, str]:
        """The nodes that have reported a way past their checks, each with its words on where that is."""
        return {node: row.problem for node, rows in self.rows.items() for row in rows if row.open}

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
        nodes = self.policy.profiles[name].via or [name]
        states = [row.state for node in nodes for row in self.rows.get(node, ()) if not row.spare]
        states += ["bypassed"] * (not self.bypassed.isdisjoint(nodes))
        return ", ".join(dict.fromkeys(states + ["open"] * self.is_open(name))) or None

    def is_open(self, name: str) -> bool:
        return any(node in self.open for node in self.policy.profiles[name].via or [name])


def read(file: str | None, state: State | None) -> Plant:
    # At the beginning of time, no flow has expired.
    now, policy = time.time(), None if file is None else load(file, -math.inf)
    if state is None:
        if not policy:
            raise HopperError("nothing to report on; give a POLICY file, or --state DIR for the policy in force")
        return Plant(policy, now)

    with state.transaction() as opened:
        domain = opened.outline()
        plant = Plant(policy or stored_policy(opened, domain.policy_digest, -math.inf), state.now(), domain)
        reports = state.reports()
        rows, installations = survey(opened, domain, reports), opened.installations()
    if plant.policy.domain != domain.name:
        raise HopperError(f"{file} is for domain {plant.policy.domain!r}, and {state} holds {domain.name!r}")
    for row in rows:
        plant.rows.setdefault(row.node, []).append(row)
    for one in installations:
        if (heard := reports.heard.get(one.identifier)) and heard.last_contact is not None:
            plant.sent[one.node] = plant.sent.get(one.node, 0) + heard.counters.get("sent", 0)
    plant.alarms = [one for one in reports.sightings if one.alarm]
    return plant
