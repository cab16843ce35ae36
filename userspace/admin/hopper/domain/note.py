"""The note in each bundle and log entry: how far the domain had come. Only a restored controller reads it."""

import hmac
import struct
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from hopper.domain.model import Domain, Ending
from hopper.policy import TimedGrant
from hopper.policy.stages import Front

MAX_ENDINGS = 32
# Which installations an ending takes: the node's regular one, or its spares too.
SUPERSEDED, REPLACED, REVOKED, REMOVED = range(4)

# The early end of a timed grant travels as one more kind. Its hash is that of no node.
_GRANT = 254
_ENDED_GRANTS_KEPT = 20
# So does a key that may never join again, with its mark in place of the hash.
_KEY = 253

_VERSION = 1
_START = struct.Struct(">BQIIII?32sIIBB")
_ENDING = struct.Struct(">B8s")
_PROOF_SIZE = 16
# The mark travels as the oldest ending, of a node that does not exist, so that release 0.1.0 can still read the note.
_MARK = 255
MAX_SIZE = _START.size + (1 + MAX_ENDINGS) * _ENDING.size + _PROOF_SIZE


class Note(NamedTuple):
    serial: int
    epoch: int
    oldest_control: int
    sending_control: int
    newest_control: int
    control_due: bool
    policy_digest: bytes
    restores: int
    ending_count: int
    front: Front
    endings: list[Ending]
    policy_mark: bytes


def name_hash(node: str) -> bytes:
    return sha256(node.encode()).digest()[:8]


def mark(domain: Domain, digest: bytes, meaning: bytes) -> bytes:
    """Says that the file with this digest has this meaning. It is short, but only the domain can make one."""
    return hmac.digest(domain.secret, b"mark" + digest + meaning, "sha256")[:8] if meaning else b""


def endings_of(domain: Domain) -> list[Ending]:
    """Release 0.1.0 takes a note's mark for an ending, and may have stored it."""
    return [ending for ending in domain.endings if ending.kind != _MARK]


def with_ending(domain: Domain, kind: int, node: str) -> Domain:
    return _with_endings(domain, [Ending(kind, name_hash(node))])


def _with_endings(domain: Domain, more: list[Ending]) -> Domain:
    endings = [*domain.endings, *more][-MAX_ENDINGS:]
    return domain.with_same_hosts(endings=endings, ending_count=domain.ending_count + len(more))


def with_keys_shut(domain: Domain, marks: list[bytes]) -> Domain:
    return _with_endings(replace(domain, shut_keys=domain.shut_keys + marks), [Ending(_KEY, mark) for mark in marks])


def shut_keys_in(endings: list[Ending]) -> list[bytes]:
    return [one.node for one in endings if one.kind == _KEY]


def ending_of(grant: TimedGrant) -> Ending:
    return Ending(_GRANT, name_hash(f"\0{grant.number} {grant.start!r}"))


def with_grants_ended(domain: Domain, grants: Sequence[TimedGrant], now: float) -> Domain:
    """A restored state ends by itself what has run out. While it catches up, it must count no ending of its own."""
    if not grants:
        return domain
    ended = [*domain.ended, *(replace(one, expires=min(one.expires, now)) for one in grants)]
    early = [ending_of(one) for one in grants if one.expires > now and not domain.recovery]
    return _with_endings(domain.with_same_hosts(ended=ended[-max(_ENDED_GRANTS_KEPT, len(grants)) :]), early)


def write(domain: Domain) -> bytes:
    control = domain.control
    # A policy on trial may never be confirmed, so the one before it is what counts.
    digest = domain.trial.previous if domain.trial else domain.policy_digest
    front = (domain.trial or domain).rollout.front
    body = _START.pack(
        _VERSION,
        *(
            domain.serial,
            domain.epochs[-1].number,
            control.epochs[0].number,
            control.sending,
            control.epochs[-1].number,
            control.due,
        ),
        *(digest, domain.restores, domain.ending_count, front.floor, front.ceiling),
    )
    if meant := mark(domain, digest, domain.trial.previous_meaning if domain.trial else domain.meaning):
        body += _ENDING.pack(_MARK, meant)
    body += b"".join(_ENDING.pack(ending.kind, ending.node) for ending in endings_of(domain))
    return body + _proof(domain, body)


def read(domain: Domain, data: bytes) -> Note | None:
    """None unless this domain wrote it."""
    body = data[:-_PROOF_SIZE]
    if not hmac.compare_digest(data[-_PROOF_SIZE:], _proof(domain, body)) or body[0] != _VERSION:
        return None
    endings = [Ending(*fields) for fields in _ENDING.iter_unpack(body[_START.size :])]
    _, *fields, floor, ceiling = _START.unpack_from(body)
    meant = next((one.node for one in endings if one.kind == _MARK), b"")
    return Note._make((*fields, Front(floor, ceiling), [one for one in endings if one.kind != _MARK], meant))


def _proof(domain: Domain, body: bytes) -> bytes:
    return hmac.digest(domain.secret, body, "sha256")[:_PROOF_SIZE]
