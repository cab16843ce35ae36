"""Timed grants: flows that a command has added to the policy for a while, and that are held to the same checks."""

from collections.abc import Iterable
from dataclasses import replace

from hopper.policy import channels, encryption, routing, stage_settings
from hopper.policy.brownfield import unmanaged
from hopper.policy.channels import NONE
from hopper.policy.document import tree
from hopper.policy.model import Policy, Rule, TimedGrant
from hopper.policy.places import line_of_grant
from hopper.policy.problems import Log, Note, PolicyError
from hopper.policy.profiles import admitting_unmanaged
from hopper.policy.rules import check_bundle_sizes, expand, read_rules


def added(policy: Policy, grants: Iterable[TimedGrant]) -> tuple[Policy, dict[int, list[Note]]]:
    """The policy with those grants that it can have, and by their numbers what is wrong with the others."""
    rules, refused, log = [], {}, Log(policy.file, policy.places)
    for grant in grants:
        own = Log(policy.file, policy.places)
        try:
            rules.append(_checked(policy, grant, own))
            log.warnings += own.warnings
        except PolicyError as error:
            refused[grant.number] = error.notes
    return _with_rules(policy, rules, log) if rules else policy, refused


def of_excerpt(policy: Policy, grants: Iterable[TimedGrant]) -> Policy:
    """With what grants that are in force give to the hosts that an excerpt has."""
    log, names = Log(policy.file, policy.places, lenient=True), policy.inventory.names
    rules = [_rule(policy, one, log) for one in grants if one.sender in names and one.receiver in names]
    return _with_rules(policy, rules, log) if rules else policy


def _rule(policy: Policy, grant: TimedGrant, log: Log) -> Rule:
    fields = {"from": grant.sender, "to": grant.receiver, "services": grant.services}
    fields |= {"encrypt": "true"} if grant.encrypt else {}
    fields |= {"contents": "unchecked"} if grant.unchecked else {}
    node = tree(fields, line_of_grant(grant.number))
    rules = read_rules(node, policy.inventory.logging_to(log), policy.catalogue.logging_to(log), log)
    log.stop_on_errors()
    return replace(rules[0], reason=grant.reason, expires=grant.expires, grant=grant.number)


def _checked(policy: Policy, grant: TimedGrant, log: Log) -> Rule:
    rule = _rule(policy, grant, log)
    unmanaged.check_rules([rule], log)
    stage_settings.check_flows([rule], policy.levels, log)
    encryption.check_suite([rule], policy.settings.parameters, log)
    granted = expand([rule], log)
    check_bundle_sizes(rule.senders, granted, policy.networks, policy.settings.parameters, log)
    # One more flow cannot fail a test that expects `allow`.
    for expectation in policy.denials:
        with log:
            expectation.check_grant(rule, granted, log)
    log.stop_on_errors()
    encryption.warn_of_neighbours([rule], log)
    routing.warn_of_flows([rule], policy.settings, policy.forwarders, log)
    return rule


def _with_rules(policy: Policy, more: list[Rule], log: Log) -> Policy:
    quiet, rules = Log(policy.file, lenient=True), policy.rules + more
    joined = {pair: channels.union(policy.grants.get(pair, NONE), own) for pair, own in expand(more, quiet).items()}
    grants, admitting = policy.grants | joined, admitting_unmanaged(policy.hosts, more, policy.forwarders)
    return replace(
        policy,
        rules=rules,
        grants=grants,
        encrypted=encryption.encrypted_part(rules, grants, quiet),
        profiles=policy.profiles | {node: replace(policy.profiles[node], admits_unmanaged=True) for node in admitting},
        warnings=policy.warnings + log.warnings,
        written=policy,
    )
