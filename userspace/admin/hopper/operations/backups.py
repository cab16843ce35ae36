"""Backs a state up, restores it, and lets it catch up from a log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hopper.domain import Domain, meaning, note
from hopper.state import State, Store, grants, journal, recovery, updates
from hopper.util.errors import HopperError

MIN_PASSPHRASE = 12


def back_up(state: State, output: Path, ask_passphrase: Callable[[], str]) -> Domain:
    # Nobody should type a passphrase for a state that cannot be read.
    state.outline()
    if len(passphrase := ask_passphrase()) < MIN_PASSPHRASE:
        raise HopperError(
            f"the passphrase has {len(passphrase)} characters; it guards every key, so use {MIN_PASSPHRASE} or more"
        )
    return state.back_up(output, passphrase)


def restore(
    file: Path | None, state: State, log: Path | None, ask_passphrase: Callable[[], str], finish: bool
) -> tuple[Domain, list[str]]:
    """The domain, and what it waits for or, with `finish`, went on without."""
    if not (file or log or finish):
        raise HopperError("give the backup to restore; or, for a state that is catching up, --log or --finish")
    entries = list(journal.read(log)) if log else []
    if file:
        with state.restoring(file, ask_passphrase) as opened:
            _mark_restored(opened, state.now())
    with state.transaction(write=True) as opened:
        old = domain = opened.require()
        if not domain.recovery:
            raise HopperError(f"{state}: this state is not catching up; to restore, give a backup and a new directory")
        if log:
            domain = _read_log(opened, domain, log, [str(entry.get("note")) for entry in entries])
            # A restored state that has no log yet goes on with the one that it caught up from.
            if not any(opened.log()):
                opened.replace_log(entries)
        waits = recovery.obstacles(domain)
        if finish and waits and domain.timed:
            # Any of them may have been ended since.
            domain = grants.without(opened, domain, domain.timed, state.now(), is_whole=True)[1]
        domain = recovery.finish(domain) if finish or not waits else domain
        return opened.save(old, domain, "restore" if file else "catch up", waits), waits


def _mark_restored(opened: Store, now: float) -> None:
    old = opened.require()
    digest, meant = (old.trial.previous, old.trial.previous_meaning) if old.trial else (old.policy_digest, old.meaning)
    meant = meant or meaning.digest(updates.stored_policy(opened, digest, now))
    marked = recovery.begin(replace(old, policy_digest=digest, meaning=meant))
    domain = opened.save(old, replace(old, recovery=marked.recovery), "unpack")
    if domain.trial:
        updates.undo(opened, domain, "undo", lapsed=True, now=now)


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
