"""How a restored state catches up with what happened after its backup, from the notes that were written since."""

import time
from dataclasses import replace

from hopper.domain import Domain, Recovery, granting, note, transitions
from hopper.domain.note import Note
from hopper.state import grants, updates
from hopper.state.store import Store

# Room for changes that were made but of which no note has come back.
_SERIALS_UNSEEN = 1000
_EPOCHS_UNSEEN = 10


def begin(domain: Domain) -> Domain:
    known = Recovery(domain.serial, domain.epochs[-1].number, domain.policy_digest, domain.serial, domain.ending_count)
    known = replace(known, policy_mark=note.mark(domain, domain.policy_digest, domain.meaning))
    return replace(domain, recovery=domain.recovery or known)


def is_news(domain: Domain, found: Note) -> bool:
    """Whether the note tells of changes that this state has never seen."""
    if domain.recovery:
        return found.serial > domain.recovery.serial
    last = domain.last_recovery if found.restores < domain.restores else None
    return found.serial > last.serial if last else found.serial > domain.serial or _has_forked(domain, found)


def _has_forked(domain: Domain, found: Note) -> bool:
    """A state that was rolled back may have made changes of its own, and so have passed the note's serial."""
    return found.restores >= domain.restores and (
        found.epoch > domain.epochs[-1].number
        or found.newest_control > domain.control.epochs[-1].number
        or _shared_endings(domain, found) < found.ending_count
    )


def _shared_endings(domain: Domain, found: Note) -> int:
    """How many endings came before the first on which the state and the note differ."""
    endings = note.endings_of(domain)
    ours = dict(enumerate(endings, domain.ending_count - len(endings)))
    theirs = enumerate(found.endings, found.ending_count - len(found.endings))
    differing = (number for number, ending in theirs if ours.get(number, ending) != ending)
    return next(differing, min(domain.ending_count, found.ending_count))


def has_policy(domain: Domain) -> bool:
    """Whether the policy in force is the one that a restored state waits for, or means the same."""
    if not (known := domain.recovery) or known.policy_digest == domain.policy_digest:
        return True
    return bool(known.policy_mark) and known.policy_mark == note.mark(domain, known.policy_digest, domain.meaning)


def settle_trial(state: Store, domain: Domain, found: Note, now: float) -> Domain:
    """A trial in a state that was rolled back has been confirmed or undone since. This saves the outcome."""
    if not domain.trial:
        return domain
    if found.policy_digest == domain.policy_digest:
        return updates.put_in_force(state, domain, replace(domain, trial=None), "confirm, as the nodes show")[0]
    return updates.undo(state, domain, "undo", lapsed=True, now=now)[0]


def resume(domain: Domain, found: Note) -> Domain:
    """For a state that took itself for up to date: it had an old log, or is a plain copy of the directory."""
    last = domain.last_recovery if found.restores < domain.restores else None
    if domain.recovery:
        return domain
    if not last:
        # From where the two histories part, which is before the note even if this state's serial has passed it.
        shared = _shared_endings(domain, found)
        endings = domain.endings[: max(len(domain.endings) - (domain.ending_count - shared), 0)]
        past = replace(domain, serial=min(domain.serial, found.serial - 1), ending_count=shared, endings=endings)
        return replace(begin(past), serial=domain.serial)
    known = replace(last, epoch=domain.epochs[-1].number, informed=False, endings=[])
    return replace(domain, recovery=known, ending_count=last.ending_count)


def absorb(state: Store, domain: Domain, found: Note) -> Domain:
    """Takes in a note, and ends again whatever it says was ended."""
    known = domain.recovery
    if not known or found.serial < known.serial:
        return domain
    if ended := granting.missed_endings(domain, found):
        domain = grants.without(state, domain, ended, time.time(), is_whole=True)[1]
    unseen = max(found.ending_count - domain.ending_count, 0)
    names = {note.name_hash(node): node for node in domain.profiles} if unseen else {}
    for ending in found.endings[-unseen:] if unseen else ():
        if node := names.get(ending.node):
            state.end_installations(node, spares_too=ending.kind >= note.REVOKED)
    control = domain.control
    if found.newest_control >= control.epochs[-1].number:
        numbers = sorted({found.oldest_control, found.newest_control})
        bases = [next((e for e in reversed(control.epochs) if e.number <= at), None) for at in numbers]
        epochs = [base.later(at) for base, at in zip(bases, numbers, strict=True) if base]
        control = replace(control, epochs=epochs, sending=max(found.sending_control, epochs[0].number))
        control = replace(control, due=found.control_due)
    known = replace(
        known,
        serial=found.serial,
        epoch=max(known.epoch, found.epoch),
        policy_digest=found.policy_digest,
        policy_mark=found.policy_mark or known.policy_mark * (found.policy_digest == known.policy_digest),
        front=found.front,
        missed_endings=known.missed_endings + max(unseen - len(found.endings), 0),
        endings=known.endings + (found.endings[-unseen:] if unseen else []),
    )
    return replace(
        domain,
        recovery=known,
        control=control,
        restores=max(domain.restores, found.restores),
        endings=found.endings if unseen else domain.endings,
        ending_count=domain.ending_count + unseen,
    )


def obstacles(domain: Domain) -> list[str]:
    """What the state still waits for."""
    known, found = domain.recovery, []
    if known and not known.informed:
        found.append("word of what happened since the backup: start the controller, or give 'hopper restore' --log")
    if known and not has_policy(domain):
        found.append(
            f"the policy that was applied after the backup: apply the file with SHA-256 {known.policy_digest.hex()}"
            + ", or one that means the same" * bool(known.policy_mark)
        )
    if known and known.missed_endings:
        found.append(
            f"the change log, since {known.missed_endings} revocations or enrolments are too old for the notes"
        )
    return found


def finish(domain: Domain) -> Domain:
    """Issues again. Unless nothing has happened since the backup, it goes on with numbers that were never used."""
    known = domain.recovery
    if not known:
        return domain
    # Names are matched only now, since the policy that was applied since may have nodes that the backup lacks.
    names = {note.name_hash(node): node for node in domain.profiles}
    revoked = dict.fromkeys(domain.revoked_nodes, True)
    for ending in known.endings:
        if ending.node in names and ending.kind in (note.REVOKED, note.REPLACED):
            revoked[names[ending.node]] = ending.kind == note.REVOKED
    domain = replace(
        domain,
        recovery=None,
        last_recovery=replace(known, ending_count=domain.ending_count),
        unverified=True,
        # Stages that start again from the backup's would be a jump for nodes that have gone further.
        rollout=domain.rollout.caught_up(known.front) if has_policy(domain) else domain.rollout,
        restores=domain.restores + 1,
        revoked_nodes=list(filter(revoked.get, revoked)),
        shut_keys=list(dict.fromkeys(domain.shut_keys + note.shut_keys_in(known.endings))),
    )
    if known.informed and known.serial == known.backup_serial:
        return transitions.start_what_is_due(replace(domain, serial=domain.serial + 1))
    epoch = transitions.new_epoch(domain, known.epoch + _EPOCHS_UNSEEN)
    serial = max(known.serial, domain.serial) + _SERIALS_UNSEEN
    return transitions.start_what_is_due(replace(domain, serial=serial, epochs=[epoch], sending=epoch.number))
