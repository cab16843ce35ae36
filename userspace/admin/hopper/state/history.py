"""The policies that have been in force, by serial. They are documents, so backups and moves take them along."""

import json
import os
import re
import socket
import time
import zlib
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hopper.domain import Domain
from hopper.policy import Policy
from hopper.policy.files import sources
from hopper.state import journal, records
from hopper.state.store import Store
from hopper.util import times
from hopper.util.errors import HopperError

MAX_REVISIONS, MAX_BYTES = 500, 64 << 20
STORED = "the stored policy"

_FORMAT_VERSION = 1
_LIST, _TEXT = "history/list", "history/{}"
_DETAILS_KEPT = 20
# Not a pipe's, such as /dev/fd/63.
_FILE_NAME = re.compile(r".+\.\w+")


class Serial(NamedTuple):
    """An apply that changes no bundle leaves the serial as it is, and makes its next `edition`."""

    number: int
    edition: int | None = None

    def __str__(self) -> str:
        return f"{self.number}.{self.edition}" if self.edition else str(self.number)


@dataclass(frozen=True)
class Revision:
    """`size` is that of its stored text. If it `follows_gap`, others may have come between it and the one before."""

    serial: int
    edition: int
    digest: bytes
    time: str
    user: str
    action: str
    details: list[str]
    file: str = ""
    size: int = 0
    follows_gap: bool = False

    @property
    def name(self) -> Serial:
        return Serial(self.serial, self.edition)


@dataclass
class History:
    """Oldest first. `lost` has the first and last serial of what happened after each backup that was restored."""

    revisions: list[Revision] = field(default_factory=list)
    lost: list[tuple[int, int]] = field(default_factory=list)
    format: int = 0

    def present(self, domain: Domain) -> Serial:
        last = self.revisions[-1]
        return last.name if last.serial == domain.serial else Serial(domain.serial, 0)

    def find(self, domain: Domain, wanted: Serial) -> int:
        """Which revision was in force then. With no edition, the last one at that serial."""
        earlier = [one for one in self.revisions if one.serial < wanted.number]
        same = [one for one in self.revisions if one.serial == wanted.number]
        if wanted.edition is not None:
            same = [one for one in same if one.edition <= wanted.edition]
        at = len(earlier) + len(same) - 1
        if any(first <= wanted.number <= last for first, last in self.lost) and not same:
            raise HopperError(f"serial {wanted} came after the backup that this state was restored from")
        if not 0 < wanted.number <= domain.serial or (wanted.edition and wanted not in (one.name for one in same)):
            raise HopperError(f"domain {domain.name!r} has had no serial {wanted}; it is at {self.present(domain)}")
        if at < 0:
            raise HopperError(
                f"serial {wanted} is too old: the policies are kept from serial {self.revisions[0].name} on"
            )
        if not same and (after := self.revisions[at + 1 :]) and after[0].follows_gap:
            raise HopperError(
                f"release 0.1.0 kept no earlier policies, so those between the serials {self.revisions[at].name} and "
                f"{after[0].name} are unknown"
            )
        return at


def read(state: Store, domain: Domain) -> History:
    """It ends with the policy in force, also if release 0.1.0 has applied that."""
    data = state.document(_LIST)
    found = records.structure(json.loads(data), History) if data else History()
    if found.format > _FORMAT_VERSION:
        raise HopperError(f"the policies' history has format {found.format}, which is too new; upgrade hopper")
    last = found.revisions[-1] if found.revisions else None
    # Release 0.1.0 drops `judged_at` whenever it saves.
    if not last or last.digest != domain.policy_digest or not domain.judged_at:
        logged = _from_the_log(state, domain)
        if not last or last.digest != logged.digest or (logged.user and logged.serial > last.serial):
            found.revisions.append(_after(last, logged) if last else logged)
    for known in filter(None, (domain.last_recovery, domain.recovery)):
        if known.serial > known.backup_serial and (lost := (known.backup_serial + 1, known.serial)) not in found.lost:
            found.lost.append(lost)
    return found


def _after(last: Revision, one: Revision) -> Revision:
    edition = last.edition + 1 if one.serial <= last.serial else 0
    return replace(one, serial=max(one.serial, last.serial), edition=edition, follows_gap=True)


def _from_the_log(state: Store, domain: Domain) -> Revision:
    """With no entry to tell when it came, the policy in force is known only for the present serial."""
    found = Revision(domain.serial, 0, domain.policy_digest, "", "", "apply", [])
    for entry in state.log():
        if str(entry["action"]).startswith(("apply", "undo")) and entry["serial"] <= domain.serial:
            said = entry["time"], journal.author(entry), entry["action"], entry["details"][:_DETAILS_KEPT]
            found = Revision(entry["serial"], 0, domain.policy_digest, *said)
    return found


def text(state: Store, domain: Domain, revision: Revision) -> bytes:
    if revision.digest == domain.policy_digest:
        return state.policy(revision.digest)
    if (data := state.document(_TEXT.format(revision.digest.hex()))) is None:
        raise HopperError(f"release 0.1.0 has replaced the policy of serial {revision.name}, and kept no copy")
    return zlib.decompress(data)


def before_change(state: Store, old: Domain | None) -> History:
    """Saving another policy drops the text of this one, so it is kept first."""
    known = read(state, old) if old else History()
    if old and not (last := known.revisions[-1]).size:
        known.revisions[-1] = replace(last, size=_keep(state, last.digest, state.policy(last.digest)))
    return known


def record(
    state: Store, known: History, old: Domain | None, new: Domain, policy: Policy, action: str, details: list[str]
) -> None:
    """After `new` has been saved. Also with the same text, since the log would then name the wrong apply for it."""
    kept = known.revisions[:]
    if not old or old.policy_digest != new.policy_digest:
        edition = (known.present(old).edition or 0) + 1 if old and old.serial == new.serial else 0
        more = [f"and {len(details) - _DETAILS_KEPT:,} more, which 'hopper log' shows"] * (len(details) > _DETAILS_KEPT)
        author = f"{journal.user()}@{socket.gethostname()}"
        said = times.describe_moment(time.time()), author, action, details[:_DETAILS_KEPT] + more
        size = _keep(state, new.policy_digest, policy.source)
        kept.append(Revision(new.serial, edition, new.policy_digest, *said, _file_of(policy, known, new), size))
    kept = kept[-MAX_REVISIONS:]
    while len(kept) > 2 and sum({one.digest: one.size for one in kept}.values()) > MAX_BYTES:
        del kept[0]
    for digest in {one.digest for one in known.revisions} - {one.digest for one in kept}:
        state.put_document(_TEXT.format(digest.hex()), None)
    state.put_document(_LIST, json.dumps(records.unstructure(History(kept, known.lost, _FORMAT_VERSION))).encode())


def _file_of(policy: Policy, known: History, new: Domain) -> str:
    """The main file's name. A policy that comes back from the state has the one that it had."""
    if policy.file == STORED:
        return next((one.file for one in reversed(known.revisions) if one.digest == new.policy_digest), "")
    name = sources.from_disk(os.path.basename(policy.file))
    return name if _FILE_NAME.fullmatch(name) and name.isprintable() else ""


def _keep(state: Store, digest: bytes, source: bytes) -> int:
    state.put_document(_TEXT.format(digest.hex()), data := zlib.compress(source, 3))
    return len(data)
