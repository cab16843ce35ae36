"""backup and restore."""

import getpass
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.domain import note
from hopper.domain.model import Domain
from hopper.state import backup as sealed
from hopper.state import journal, recovery, store, updates
from hopper.state.store import Store
from hopper.util import files
from hopper.util.errors import HopperError

MIN_PASSPHRASE = 12

_START_SIZE = 4096


def backup(state: Path, output: Path, passphrase_file: Path | None) -> Result:
    with store.transaction(state) as opened:
        opened.outline()
    passphrase = _passphrase(passphrase_file, twice=True)
    if len(passphrase) < MIN_PASSPHRASE:
        raise HopperError(
            f"the passphrase has {len(passphrase)} characters; it guards every key, so use {MIN_PASSPHRASE} or more"
        )
    with store.transaction(state) as opened:
        domain, image = opened.require(), opened.image()
    files.write_secret(output, sealed.seal(image, passphrase))
    lines = [f"Wrote {output}: domain {domain.name}, serial {domain.serial}."]
    return Result([*lines, f"Keep a current copy of {state / journal.FILE_NAME} too."], summary(domain))


def restore(file: Path | None, state: Path, log: Path | None, passphrase_file: Path | None, finish: bool) -> Result:
    if not (file or log or finish):
        raise HopperError("give the backup to restore; or, for a state that is catching up, --log or --finish")
    entries = list(journal.read(log)) if log else []
    if file:
        _unpack(file, state, passphrase_file)
    with store.transaction(state, write=True) as opened:
        old = domain = opened.require()
        if not domain.recovery:
            raise HopperError(f"{state}: this state is not catching up; to restore, give a backup and a new directory")
        if log:
            domain = _read_log(opened, domain, log, [str(entry.get("note")) for entry in entries])
            if not (state / journal.FILE_NAME).exists():
                files.write_secret(state / journal.FILE_NAME, log.read_bytes(), into_state=True)
        waits = recovery.obstacles(domain)
        domain = recovery.finish(domain) if finish or not waits else domain
        opened.save(old, domain, "restore" if file else "catch up", waits)
    result = Result([], {**summary(domain), "waiting_for": recovery.obstacles(domain)})
    if domain.recovery:
        result.lines = [
            f"Restored domain {domain.name}. It issues nothing yet, and waits for:",
            *(f"  {one}" for one in waits),
        ]
        return result
    result.lines = [f"Restored domain {domain.name}. It goes on at serial {domain.serial}, in epoch {domain.sending}."]
    result.lines.append("Nodes and spares that were issued after the backup must be issued again.")
    if waits:
        result.warnings.append("warning: it has not caught up; revoke again whatever was revoked after the backup")
    return result


def _unpack(file: Path, state: Path, passphrase_file: Path | None) -> None:
    if store.exists(state):
        raise HopperError(f"{state}: holds a domain already; restore into a new directory")
    try:
        with file.open("rb") as opened:
            # Its start first, since the wrong file can be of any size.
            sealed.check(data := opened.read(_START_SIZE), str(file))
            data += opened.read()
    except OSError as error:
        raise HopperError(f"{file}: {error.strerror}; give the path of a backup") from None
    image = sealed.unseal(data, str(file), _passphrase(passphrase_file))
    # It is marked as restored before it gets the name under which anything would use it.
    draft = state / f"{store.FILE_NAME}.restoring"
    store.make_private(state, touch=False)
    store.make_private(draft, touch=False)
    files.write_secret(draft / store.FILE_NAME, image, into_state=True)
    with store.transaction(draft, write=True) as opened:
        old = domain = opened.require()
        marked = recovery.begin(replace(domain, policy_digest=domain.trial.previous) if domain.trial else domain)
        domain = replace(domain, recovery=marked.recovery)
        opened.save(old, domain, "unpack")
        if domain.trial:
            updates.undo(opened, domain, "undo", lapsed=True)
    (draft / store.FILE_NAME).rename(state / store.FILE_NAME)
    (draft / journal.FILE_NAME).unlink()
    draft.rmdir()


def _read_log(opened: Store, domain: Domain, path: Path, texts: list[str]) -> Domain:
    notes: list[note.Note] = []
    for text in texts:
        with suppress(ValueError):
            notes += filter(None, [note.read(domain, bytes.fromhex(text))])
    known = domain.recovery
    if not known or max((found.serial for found in notes), default=0) < known.serial:
        raise HopperError(
            f"{path}: it is not this domain's log, or is older than what is known; the state is restored and waits, "
            "so run 'hopper restore' again with another --log and no backup, or start the controller"
        )
    # Read from the backup on again, since the log has the endings that the nodes' notes were too short for.
    domain = replace(
        domain,
        ending_count=known.ending_count,
        recovery=replace(known, serial=known.backup_serial, endings=[], missed_endings=0, informed=True),
    )
    for found in notes:
        domain = recovery.absorb(opened, domain, found)
    return domain


def _passphrase(path: Path | None, twice: bool = False) -> str:
    if path:
        try:
            return path.read_text("utf-8-sig").partition("\n")[0]
        except (OSError, ValueError) as error:
            raise HopperError(
                f"{path}: {getattr(error, 'strerror', 'not UTF-8')}; give a file with the passphrase"
            ) from None
    if not sys.stdin.isatty():
        raise HopperError("there is no terminal to ask for the passphrase; give --passphrase-file")
    try:
        passphrase = getpass.getpass("Passphrase: ")
        if twice and getpass.getpass("Again: ") != passphrase:
            raise HopperError("the two passphrases differ; nothing was written")
    except EOFError:
        raise HopperError("no passphrase was given; nothing was written") from None
    return passphrase
