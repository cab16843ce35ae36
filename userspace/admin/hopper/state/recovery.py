"""How a restored state catches up with what happened after its backup, from the notes that were written since."""

from dataclasses import replace

from hopper.domain import Domain, Recovery, note, transitions
from hopper.domain.note import Note
from hopper.state.store import Store

# Room for changes that were made but of which no note has come back.
_SERIALS_UNSEEN = 1000
_EPOCHS_UNSEEN = 10


def begin(domain: Domain) -> Domain:
    known = Recovery(domain.serial, domain.epochs[-1].number, domain.policy_digest, domain.serial, domain.ending_count)
    return replace(domain, recovery=domain.recovery or known)


def is_news(domain: Domain, found: Note) -> bool:
    """Whether the note tells of changes that this state has never seen."""
    if domain.recovery:
        return found.serial > domain.recovery.serial
    last = domain.last_recovery if found.restores < domain.restores else None
    return found.serial > (last.serial if last else domain.serial)


def resume(domain: Domain, found: Note) -> Domain:
    """For a state that took itself for up to date: it had an old log, or is a plain copy of the directory."""
    last = domain.last_recovery if found.restores < domain.restores else None
    if domain.recovery or not last:
        return begin(domain)
    known = replace(last, epoch=domain.epochs[-1].number, informed=False, endings=[])
    return replace(domain, recovery=known, ending_count=last.ending_count)


def absorb(state: Store, domain: Domain, found: Note) -> Domain:
    """Takes in a note, and ends again whatever it says was ended."""
    known = domain.recovery
    if not known or found.serial < known.serial:
        return domain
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
    if known and known.policy_digest != domain.policy_digest:
        found.append(
            f"the policy that was applied after the backup: apply the file with SHA-256 {known.policy_digest.hex()}"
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
        rollout=domain.rollout.caught_up(known.front)
        if known.policy_digest == domain.policy_digest
        else domain.rollout,
        restores=domain.restores + 1,
        revoked_nodes=list(filter(revoked.get, revoked)),
    )
    if known.informed and known.serial == known.backup_serial:
        return transitions.start_what_is_due(replace(domain, serial=domain.serial + 1))
    epoch = transitions.new_epoch(domain, known.epoch + _EPOCHS_UNSEEN)
    serial = max(known.serial, domain.serial) + _SERIALS_UNSEEN
    return transitions.start_what_is_due(replace(domain, serial=serial, epochs=[epoch], sending=epoch.number))
