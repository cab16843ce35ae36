"""A domain's own key for joining, and the keys that have joined it."""

import hmac
from collections.abc import Iterator
from hashlib import sha256, sha512

from nacl.bindings import crypto_scalarmult_base

from hopper.domain import note
from hopper.domain.model import Domain
from hopper.policy.joining.sections import FINGERPRINT_SIZE
from hopper.policy.model import Authority
from hopper.util import prose

# As much of a fingerprint as a note has room for.
_MARK_SIZE = 8


def secret_key(domain: Domain) -> bytes:
    """It never changes, so a standby and a restored state have it too."""
    return hmac.digest(domain.secret, b"joining", "sha256")


def public_key(domain: Domain) -> bytes:
    return crypto_scalarmult_base(secret_key(domain))


def fingerprint(key: bytes) -> bytes:
    return sha512(key).digest()[:FINGERPRINT_SIZE]


def is_shut_out(domain: Domain, key: bytes) -> bool:
    return mark_of(key) in domain.shut_keys


def holder_of(domain: Domain, node: str) -> bytes | None:
    """The mark of the one key that has the node's place. A restored state may name one that was shut out since."""
    mark = domain.joined.get(node)
    return None if mark in domain.shut_keys else mark


def mark_of(key: bytes) -> bytes:
    return key[:_MARK_SIZE]


def with_joined(domain: Domain, node: str, key: bytes) -> Domain:
    return domain.with_same_hosts(joined=domain.joined | {node: mark_of(key)})


def keys_to_shut(domain: Domain, node: str, is_revoked: bool) -> list[bytes]:
    """The policy's key is taken for the next machine's only if another has joined, or the node is revoked already."""
    identity, holder = domain.settings.identity_of(node), holder_of(domain, node)
    is_doubted = is_revoked or not (holder or node in domain.revoked_nodes)
    marks = holder, mark_of(identity.key) if identity and is_doubted else None
    return [mark for mark in dict.fromkeys(marks) if mark and mark not in domain.shut_keys]


def shut_out(domain: Domain, node: str, marks: list[bytes]) -> Domain:
    if not marks:
        return domain
    others = {name: own for name, own in domain.joined.items() if name != node}
    return note.with_keys_shut(domain.with_same_hosts(joined=others), marks)


def describe_greeters(domain: Domain) -> dict[str, str]:
    greeters = domain.settings.joining.greeters if domain.settings.joining else {}
    return {name: f"on {' '.join(patterns)}" for name, patterns in greeters.items()}


def describe_authorities(domain: Domain) -> dict[str, str]:
    def describe(one: Authority) -> Iterator[str]:
        yield from (f"certificate {sha256(data).hexdigest()[:16]}" for data in one.certificates)
        if one.revoked:
            yield f"{prose.plural(len(one.revoked), 'revocation')} (#{sha256(b''.join(one.revoked)).hexdigest()[:8]})"

    authorities = domain.settings.joining.authorities if domain.settings.joining else {}
    return {name: ", ".join(describe(one)) for name, one in authorities.items()}


def describe_nodes(domain: Domain) -> dict[str, str]:
    nodes = domain.settings.joining.nodes if domain.settings.joining else {}
    return {
        name: f"by the key {one.key.hex()}" if one.key else f"by a certificate of {one.authority} for {one.subject}"
        for name, one in nodes.items()
    }
