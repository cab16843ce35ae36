"""Whether what a question asks about travels tagged, and encrypted."""

from typing import NamedTuple

from hopper.domain import encryption, unchecked
from hopper.domain.encryption import Gap, Readiness
from hopper.domain.unchecked import Untagged
from hopper.policy import Policy, channels
from hopper.policy.channels import NONE, Grants
from hopper.util import prose
from hopper.why.question import Question


class Secrecy(NamedTuple):
    """`encrypted` is whether all that the policy grants of it is, now."""

    encrypted: bool
    gaps: list[Gap]
    lines: list[str]
    unauthenticated: list[Untagged]


def judge(policy: Policy, question: Question, readiness: Readiness) -> Secrecy:
    granted = _part(question.asked, policy.grants)
    tagged, unmanaged, delegates = dict(granted), set[str](), set[str]()
    for ends in question.host_pairs:
        hosts, cells = {host.name for host in ends if host.unmanaged}, unchecked.shared_delegates(policy, *ends)
        for pair in question.asked_of(*ends) if hosts or cells else ():
            if tagged.pop(pair, None):
                unmanaged |= hosts
                delegates |= cells
    whole = "Some of it" if tagged or (unmanaged and delegates) else "It"
    lines = [
        f"{whole} is unauthenticated: with {prose.names(unmanaged)} unmanaged, it travels untagged and needs no keys. "
        "Nodes admit it by address and service."
    ] * bool(unmanaged)
    lines += [f"{whole} stays behind {prose.names(delegates)}, with no tag and in clear."] * bool(delegates)
    encrypted, gaps, more = _of_tagged(policy, tagged, readiness, "the rest" if lines else "it")
    return Secrecy(encrypted and not lines, gaps, lines + more, unchecked.flows_of_policy(policy, granted))


def _part(asked: Grants, table: Grants) -> Grants:
    return {pair: part for pair in asked if (part := channels.permitted(asked[pair], table.get(pair, NONE)))}


def _of_tagged(policy: Policy, granted: Grants, readiness: Readiness, it: str) -> tuple[bool, list[Gap], list[str]]:
    secret = _part(granted, policy.encrypted)
    if not secret:
        is_sealed = bool(granted) and policy.settings.parameters.sealed
        return False, [], [f"{it.capitalize()} is sealed, and not encrypted."] * is_sealed
    if gaps := readiness.gaps(secret):
        return False, gaps, list(encryption.describe(gaps))
    if secret == granted:
        return True, [], [f"{it.capitalize()} is encrypted."]
    services = channels.describe(channels.union(*set(secret.values())))
    return False, [], [f"Only a part of {it} is encrypted, on {services}."]
