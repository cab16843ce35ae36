"""A digest of what a policy means, which its comments, its layout and the order of its entries do not change."""

import math
from dataclasses import fields, is_dataclass
from hashlib import sha256

from hopper.domain import expiry
from hopper.policy import Policy, parse
from hopper.policy.channels import Grants


def digest(policy: Policy) -> bytes:
    # What has expired still counts, so that the digest does not change with the time.
    if policy.source.count(b"expires") > sum(rule.expires is not None for rule in policy.rules):
        policy = parse(policy.source, policy.file, -math.inf)
    parts = policy.settings, policy.owners, policy.forwarders, policy.profiles, policy.groups, policy.levels
    hashed = sha256(_text([policy.domain, *parts, expiry.schedule(policy) or []]).encode())
    for grants in (policy.grants, policy.encrypted):
        hashed.update(_digest_of(grants))
    return hashed.digest()


def _digest_of(grants: Grants) -> bytes:
    hashed = sha256()
    for line in sorted(b"%c%s%s%s" % (len(pair[0]), *pair, granted) for pair, granted in grants.items()):
        hashed.update(len(line).to_bytes(4) + line)
    return hashed.digest()


def _text(value: object) -> str:
    """Empty fields are left out, so that a later release with more of them comes to the same digest."""
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{key!r}:{_text(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple):
        items = list(map(_text, value))
        return f"[{','.join(sorted(items) if all(isinstance(one, str | bytes) for one in value) else items)}]"
    if is_dataclass(value):
        return _text({one.name: item for one in fields(value) if (item := getattr(value, one.name))})
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)
