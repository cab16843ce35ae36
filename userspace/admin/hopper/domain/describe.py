"""The lines about a domain that several commands print, and that the change log keeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from hopper.domain import abilities, cutting
from hopper.domain.changes import ADD, CHANGE, REMOVE, Change
from hopper.domain.model import LEARN, Domain
from hopper.domain.strength import EXPECTED, Strength
from hopper.policy import TimedGrant
from hopper.policy.stages import LEVELS, NAMES, Levels
from hopper.util import times
from hopper.util.prose import names

_SIGNS = {ADD: "+", REMOVE: "-", CHANGE: "~"}
_MAX_ADDITIONS_SHOWN = 50


def changes(found: Sequence[Change]) -> Iterator[str]:
    """One line each. Only additions are ever cut short, since a removal stops traffic."""
    for kind, group in groupby(found, key=lambda change: change.kind):
        added = 0
        for change in group:
            added += change.action == ADD
            if change.action != ADD or added <= _MAX_ADDITIONS_SHOWN:
                yield f"  {_SIGNS[change.action]} {kind} {change.name}: {change.detail}"
        if added > _MAX_ADDITIONS_SHOWN:
            yield f"  + {added - _MAX_ADDITIONS_SHOWN:,} more; --json lists them all"


def strength(found: Strength) -> Iterator[str]:
    seal = f" of MACs and a seal of {found.seal_bits}" * bool(found.seal_bits)
    if not found.class_bits:
        yield f"Key plan: no forwarders, so only receivers check tags ({found.tag_bits} bits{seal})."
        return
    expected = found.basis == EXPECTED
    yield f"Key plan: {found.scheme}. Receivers check {found.tag_bits} bits{seal}."
    if seal:
        yield "No forwarder holds the seal's keys: fallen classes can pass other forwarders, but no receiver."
    if expected:
        yield "These figures are means over all draws; 'hopper apply' reports the plan that it draws."
    yield ""
    yield from _table(("class", "bits checked"), [(name, f"{bits:g}") for name, bits in found.class_bits.items()])
    yield ""
    rows = []
    for fall in found.falls:
        bound, about = ("", "") if fall.exact else ("at most ", "about ")
        others = "-" if fall.forwarder_bits is None else f"{bound}{fall.forwarder_bits:g}"
        rows.append(
            (str(fall.classes), f"{bound}{fall.receiver_bits:g}", others, about + _percent(fall.full_compromise))
        )
    left = "mean bits left" if expected else "fewest bits left"
    worst = "hold every MAC key" if seal else "full compromise"
    yield from _table(("classes fallen", f"{left} at receivers", "at another class", worst), rows)
    if found.odds:
        odds = found.odds[-1]
        yield ""
        yield (
            f"  Chance that {odds.classes} classes drawn this way hold every {'MAC ' * bool(seal)}key: "
            f"{_percent(odds.chance)} ({_percent(odds.paper_formula)} with no limits on a class's keys)."
        )


def epochs(domain: Domain) -> str:
    def live(kind: str, numbers: list[int], sending: int) -> str:
        return (
            f"{kind} {sending}"
            if len(numbers) == 1
            else f"{kind}s {numbers[0]} and {numbers[1]}, sending with {sending}"
        )

    text = live("epoch", [epoch.number for epoch in domain.epochs], domain.sending)
    if domain.settings.controller:
        text += "; " + live("control epoch", [epoch.number for epoch in domain.control.epochs], domain.control.sending)
    return text


def rekey_status(domain: Domain) -> Iterator[str]:
    """Where a trial and a rekey stand, and what the operator does next."""
    if domain.trial:
        yield f"On trial: run 'hopper confirm' before {times.describe_moment(domain.trial.deadline)}, or it is undone."
    if domain.holding_up:
        yield f"The change of suite is held up: {abilities.describe(domain.holding_up)}."
    if keyless := cutting.keyless(domain):
        yield f"Until a rekey has cut the networks anew, some addresses of these have no keys: {names(keyless)}."
    if borrowing := cutting.borrowing(domain):
        yield f"Until it has ended, these keep the flows of the network that they were part of: {names(borrowing)}."
    if domain.step is None:
        if reasons := domain.rekey_reasons():
            yield f"A rekey is waiting: {', '.join(reasons)}."
        return
    old, new = (epoch.number for epoch in domain.epochs)
    if domain.step == LEARN:
        yield f"Rekey step 1 of 3, learn: nodes accept epochs {old} and {new}, and send with {old}."
    else:
        yield f"Rekey step 2 of 3, switch: nodes accept epochs {old} and {new}, and send with {new}."
    if reasons := domain.rekey_reasons():
        yield f"Another rekey is queued behind it: {', '.join(reasons)}."
    mute = {host for at, host in domain.owners.items() if not domain.may_send(domain.epochs[-1], at)}
    if waiting := set(filter(domain.holders, mute)):
        yield f"Until that one begins, these cannot send from an address that they took over: {names(waiting)}."
    if not domain.settings.controller:
        yield f"Load a bundle of serial {domain.serial} on every node, and only then run 'hopper rekey' again."


def grant(one: TimedGrant) -> str:
    return f"grant {one.number}: {one}, until {times.describe_moment(one.expires)}, given by {one.user}: {one.reason}"


def grants(domain: Domain, now: float) -> Iterator[str]:
    """Those in force, and what is left of the others."""
    for one in domain.timed:
        left = f"{times.describe_duration(one.expires - now)} left"
        overdue = "run out, and the controller or 'hopper apply' has yet to revoke it"
        yield f"G{grant(one)[1:]} ({left if one.expires > now else overdue})"
    yield from lapse_status(domain)


def lapse_status(domain: Domain) -> Iterator[str]:
    if not (newest := domain.epochs[-1]).lapsed:
        return
    when = "'hopper rekey'"
    if domain.settings.controller:
        when = f"the next rekey, which is due by {times.describe_moment(newest.created + domain.grant_rekey_every)}"
    yield f"Receivers refuse the flows of ended grants. Forwarders pass them until {when}."


def stage_status(domain: Domain) -> Iterator[str]:
    """Where the hosts and forwarders stand, unless all enforce and will go on doing so."""

    def census(levels: Levels) -> str:
        staged = (name for name in domain.addresses if not domain.profiles[name].unmanaged)
        counts = Counter(NAMES[levels.of_host(name)] for name in staged)
        counts.update(NAMES[levels.of_transit(name)] for name in domain.forwarders)
        return ", ".join(f"{counts[stage]:,} at {stage}" for stage in LEVELS if counts[stage])

    rollout = domain.rollout
    if rollout.moving:
        yield f"Stages: {census(rollout.at)}; the controller moves them to {census(rollout.goal)}."
    elif rollout.at != Levels():
        yield f"Stages: {census(rollout.at)}. Below enforce, nothing is dropped."


def unmanaged_hosts(domain: Domain) -> list[str]:
    """Those that are not revoked."""
    return sorted({domain.owners[address] for address in domain.unmanaged} - domain.shut_out)


def _percent(chance: float) -> str:
    if 0 < chance < 1e-5:
        return "under 0.001 %"
    return f"{100 * chance:.2g} %" if chance < 0.1 else f"{100 * chance:.1f} %".replace(".0 ", " ")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for first, *rest in (header, *rows):
        yield "  " + "   ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
