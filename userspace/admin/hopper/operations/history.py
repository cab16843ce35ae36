"""Hands out the policy in force or an earlier one, and finds who has changed it since a serial."""

import os
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hopper.domain import Domain
from hopper.policy import PolicyError
from hopper.policy.files import includes, sources
from hopper.policy.files.sources import File
from hopper.policy.problems import Log
from hopper.state import State, Store, history
from hopper.state.history import Revision, Serial
from hopper.util.errors import HopperError, suggest
from hopper.util.files import write_secret
from hopper.util.text import decode

_DEFAULT_NAME = "policy.yaml"
_REVISIONS_SHOWN = _LINES_SHOWN = 10


class Stored(NamedTuple):
    """`serial` is the one that was asked for, or the present one. The main file is the first, and has its name."""

    domain: Domain
    serial: Serial
    revision: Revision
    files: list[File]

    def only(self, name: str) -> File:
        files = {one.name: one for one in self.files}
        if (wanted := os.path.normpath(name)) not in files:
            raise HopperError(f"that policy has no file {name!r}; {suggest(name, files)}")
        return files[wanted]


def stored(state: State, serial: Serial | None) -> Stored:
    with state.transaction() as opened:
        domain = opened.outline()
        known = history.read(opened, domain)
        revision = known.revisions[known.find(domain, serial) if serial else -1]
        main, *others = sources.unpack(history.text(opened, domain, revision))
    name = revision.file or _DEFAULT_NAME
    while any(one.name == name for one in others):
        name = f"main-{name}"
    number = serial.number if serial else domain.serial
    serial = revision.name if revision.serial == number else Serial(number)
    return Stored(domain, serial, revision, [File(name, main.data), *others])


def export(files: list[File], output: Path, force: bool) -> tuple[Path, list[str]]:
    """Writes a policy's files. Returns the path of the main one, and warnings."""
    is_file = output.suffix.lower() in (".yaml", ".yml") and not output.is_dir()
    if is_file and len(files) > 1:
        raise HopperError(f"{output}: this policy has {len(files):,} files; give -o a directory")
    # What is included from above the main file's directory must still land inside the one that was given.
    home = output.joinpath(*["policy"] * max(one.name.split("/").count("..") for one in files))
    targets = {
        output if is_file else Path(os.path.normpath(home / sources.on_disk(name))): data for name, data in files
    }
    for path in targets:
        if path.exists() and not force:
            raise HopperError(f"{path}: exists; give -o another name, or --force to replace it")
    for path, data in targets.items():
        try:
            path.parent.mkdir(0o700, parents=not is_file, exist_ok=True)
        except OSError as error:
            raise HopperError(f"{path.parent}: {error.strerror}; give -o a directory that you can write to") from None
        write_secret(path, data)
    main = next(iter(targets))
    if len(files) == 1 or _reads_as(main, sources.pack([File("", files[0].data), *files[1:]])):
        return main, []
    return main, [f"warning: from here, {main} includes other files than it did; see 'hopper check', or use a new -o"]


def _reads_as(main: Path, source: bytes) -> bool:
    try:
        return includes.read(str(main), Log(str(main)))[0] == source
    except PolicyError:
        return False


def require_unchanged(state: Store, domain: Domain | None, since: Serial, source: bytes) -> None:
    """Refuses if applying `source` could undo what someone has done to the policy after that serial."""
    if not domain:
        if since.number:
            raise HopperError(f"there is no domain here yet, and so no serial {since}; check --state")
        return
    known = history.read(state, domain)
    remedy = (
        "get the policy in force with 'hopper policy', make your change in that, "
        f"and apply it with --if-serial {known.present(domain)}"
    )
    try:
        at = known.find(domain, Serial(since.number, since.edition or 0))
    except HopperError as error:
        raise HopperError(f"{error}\nnothing was applied; {remedy}") from None
    base, *later = known.revisions[at:]
    if base.digest == domain.policy_digest or source == (present := state.policy(domain.policy_digest)):
        return
    # Whoever gives a serial with no edition may well have read a later edition. Their file tells.
    if since.edition is None and later[-1].serial == since.number:
        # Pairs of neighbouring lines, since one such as `owner: maria` may be in many places.
        texts = history.text(state, domain, base), present, source
        before, after, own = (Counter(pairwise(["", *_lines(text), ""])) for text in texts)
        if all(own[pair] >= after[pair] for pair in after - before) and all(
            own[pair] <= after[pair] for pair in before - after
        ):
            return
    lines = [f"the policy has changed since serial {since}:"]
    lines += [f"  {len(later) - _REVISIONS_SHOWN:,} changes, and then:"] * (len(later) > _REVISIONS_SHOWN)
    for earlier, one in list(zip([base, *later], later, strict=False))[-_REVISIONS_SHOWN:]:
        lines.append(f"  serial {one.name}, {one.time or 'at some time'}, {one.user or 'someone'}: {one.action}")
        lines += [f"    {line}" for line in one.details or _differences(state, domain, earlier, one)]
    raise HopperError("\n".join([*lines, f"nothing was applied; {remedy}"]))


def _differences(state: Store, domain: Domain, earlier: Revision, later: Revision) -> list[str]:
    """For a change that the nodes never saw, such as one of a description."""
    try:
        before, after = (Counter(_lines(history.text(state, domain, one))) for one in (earlier, later))
    except HopperError as error:
        return [str(error)]
    found = [f"- {line}" for line in before - after] + [f"+ {line}" for line in after - before]
    more = [f"and {len(found) - _LINES_SHOWN:,} more lines"] * (len(found) > _LINES_SHOWN)
    return found[:_LINES_SHOWN] + more or ["only its layout or order"]


def _lines(source: bytes) -> list[str]:
    return [
        f"{name}: " * bool(name) + line.strip()
        for name, data in sources.unpack(source)
        for line in text_of(data).splitlines()
        if line.strip()
    ]


def text_of(data: bytes) -> str:
    return decode(data, lambda *_: None) or ""
