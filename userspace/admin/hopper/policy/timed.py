"""Timed grants: flows that a command has added to the policy for a while, and that are held to the same checks."""

from collections.abc import Iterable
from dataclasses import replace

from hopper.policy import channels, encryption, routing, stage_settings
from hopper.policy.brownfield import unmanaged
from hopper.policy.channels import NONE, Grants, Pair
from hopper.policy.document import tree
from hopper.policy.model import Policy, Rule, TimedGrant
from hopper.policy.places import line_of_grant
from hopper.policy.problems import Log, Note, PolicyError
from hopper.policy.profiles import admitting_unmanaged
from hopper.policy.rules import check_bundle_sizes, expand, read_rules


def added(policy: Policy, grants: Iterable[TimedGrant]) -> tuple[Policy, dict[int, list[Note]]]:
    """The policy with those grants that it can have, and by their numbers what is wrong with the others."""
    rules, refused, warnings = [], {}, []
    for grant in grants:
        own = Log(policy.file, policy.places)
        try:
            rules.append(_checked(policy, grant, own))
            warnings += own.warnings
        except PolicyError as error:
            refused[grant.number] = error.notes
    return _with_rules(policy, rules, warnings) if rules else policy, refused


def of_excerpt(policy: Policy, grants: Iterable[TimedGrant]) -> Policy:
    """With what the grants give to the hosts that it has, unchecked."""
    rules = rules_of(policy, grants)
    return _with_rules(policy, rules, []) if rules else policy


def rules_of(policy: Policy, grants: Iterable[TimedGrant]) -> list[Rule]:
    """Of those that make sense in this policy."""
    names, log = policy.inventory.names, Log(policy.file, lenient=True)
    known = (one for one in grants if one.sender in names and one.receiver in names)
    return [rule for one in known for rule in _read(policy, one, log) if rule.senders and rule.services]


def pairs_of(policy: Policy, grants: Iterable[TimedGrant]) -> set[Pair]:
    return set(expand(rules_of(policy, grants), Log(policy.file, lenient=True)))


def with_only(policy: Policy, rules: list[Rule]) -> Policy:
    """With some of its rules."""
    log = Log(policy.file, lenient=True)
    grants = expand(rules, log)
    return replace(policy, rules=rules, grants=grants, encrypted=encryption.encrypted_part(rules, grants, log))


def _read(policy: Policy, grant: TimedGrant, log: Log) -> list[Rule]:
    """Its rule, unless the log has why there is none."""
    fields = {"from": grant.sender, "to": grant.receiver, "services": grant.services}
    fields |= {"encrypt": "true"} if grant.encrypt else {}
    fields |= {"contents": "unchecked"} if grant.unchecked else {}
    node = tree(fields, line_of_grant(grant.number))
    rules = read_rules(node, policy.inventory.logging_to(log), policy.catalogue.logging_to(log), log)
    return [replace(rule, reason=grant.reason, expires=grant.expires, grant=grant.number) for rule in rules]


def _joined(grants: Grants, more: Grants) -> Grants:
    return grants | {pair: channels.union(grants.get(pair, NONE), own) for pair, own in more.items()}


def _checked(policy: Policy, grant: TimedGrant, log: Log) -> Rule:
    rules = _read(policy, grant, log)
    log.stop_on_errors()
    (rule,) = rules
    unmanaged.check_rules([rule], log)
    stage_settings.check_flows([rule], policy.levels, log)
    encryption.check_suite([rule], policy.settings.parameters, log)
    granted = expand([rule], log)
    check_bundle_sizes(
        policy.hosts.values(), _joined(policy.grants, granted), policy.networks, policy.settings.parameters, log
    )
    # One more flow cannot fail a test that expects `allow`.
    for expectation in policy.denials:
        with log:
            expectation.check_grant(rule, granted, log)
    log.stop_on_errors()
    encryption.warn_of_neighbours([rule], log)
    routing.warn_of_flows([rule], policy.settings, policy.forwarders, log)
    return rule


def _with_rules(policy: Policy, more: list[Rule], warnings: list[Note]) -> Policy:
    quiet, rules = Log(policy.file, lenient=True), policy.rules + more
    grants = _joined(policy.grants, expand(more, quiet))
    admitting = admitting_unmanaged(policy.hosts, more, policy.forwarders)
    return replace(
        policy,
        rules=rules,
        grants=grants,
        encrypted=encryption.encrypted_part(rules, grants, quiet),
        profiles=policy.profiles | {node: replace(policy.profiles[node], admits_unmanaged=True) for node in admitting},
        warnings=policy.warnings + warnings,
        written=policy.written or policy,
    )
