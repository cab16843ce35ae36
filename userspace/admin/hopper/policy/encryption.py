"""What `encrypt: true` covers, where flows overlap."""

from hopper.policy import channels
from hopper.policy.channels import NONE, Grants
from hopper.policy.model import Rule
from hopper.policy.problems import Log, quote
from hopper.policy.rules import expand, granted_by
from hopper.protocol import Parameters
from hopper.suites import SEALED_SUITE


def check_suite(rules: list[Rule], parameters: Parameters, log: Log) -> None:
    for rule in () if parameters.sealed else rules:
        if rule.encrypt:
            log.error(
                rule.line,
                f"the suite {parameters.suite} cannot encrypt; write 'crypto: {{suite: {SEALED_SUITE}}}', "
                "or remove 'encrypt'",
            )


def warn_of_neighbours(rules: list[Rule], log: Log) -> None:
    for rule in (rule for rule in rules if rule.encrypt):
        behind = {node: host for host in rule.listeners for node in host.holders}
        for sender in rule.senders:
            if node := next((node for node in sender.holders if behind.get(node, sender) is not sender), None):
                log.warn(
                    rule.line,
                    f"what {quote(sender.name)} sends to {quote(behind[node].name)} never leaves {quote(node)}, and "
                    "so is not encrypted; put them behind different delegates, or give them a flow without 'encrypt'",
                )
                break


def encrypted_part(rules: list[Rule], grants: Grants, log: Log) -> Grants:
    """The part of `grants` that is encrypted. Warns of each flow that it takes in without being asked to."""
    asked = expand([rule for rule in rules if rule.encrypt], Log(log.file, lenient=True))
    found = {pair: channels.drawn_in(grants[pair], secret) for pair, secret in asked.items()}
    more = {pair: channels.difference(found[pair], asked[pair]) for pair in asked if found[pair] != asked[pair]}
    for rule in rules if more else ():
        parts = [part for _, part in granted_by(rule, more, exactly=True)]
        if not rule.encrypt and (taken := channels.union(NONE, *set(parts))):
            log.warn(
                rule.line,
                f"this flow's {channels.describe(taken)} is encrypted too, since an encrypted flow between the same "
                "hosts could match its packets; add 'encrypt: true' to say so",
            )
    return found
