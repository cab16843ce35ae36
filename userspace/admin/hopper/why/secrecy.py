"""Whether what a question asks about travels encrypted."""

from typing import NamedTuple

from hopper.domain import encryption
from hopper.domain.encryption import Gap, Readiness
from hopper.policy import Policy, channels
from hopper.policy.channels import NONE, Grants


class Secrecy(NamedTuple):
    """`encrypted` is whether all that the policy grants of it is, now."""

    encrypted: bool
    gaps: list[Gap]
    lines: list[str]


def judge(policy: Policy, asked: Grants, readiness: Readiness) -> Secrecy:
    granted, secret = (
        {pair: part for pair in asked if (part := channels.permitted(asked[pair], table.get(pair, NONE)))}
        for table in (policy.grants, policy.encrypted)
    )
    if not secret:
        is_sealed = bool(granted) and policy.settings.parameters.sealed
        return Secrecy(False, [], ["It is sealed, and not encrypted."] * is_sealed)
    if gaps := readiness.gaps(secret):
        return Secrecy(False, gaps, list(encryption.describe(gaps)))
    if secret == granted:
        return Secrecy(True, [], ["It is encrypted."])
    services = channels.describe(channels.union(*set(secret.values())))
    return Secrecy(False, [], [f"Only a part of it is encrypted, on {services}."])
