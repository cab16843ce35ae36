"""flows."""

import gc
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NoReturn

from hopper.cli.commands import Result, summary
from hopper.operations.flows import UNKNOWN, UNUSED, USED, Entry, Filter, Listing, listings, verdict
from hopper.policy import channels
from hopper.state import State
from hopper.state.flows import PairUse, Use
from hopper.util import prose, times

_FOLLOW_SECONDS = 1
_REASONS_SHOWN = 20
_NO_CONTROLLER = "warning: the controller is not running, so these counts are not up to date"
_HEADER = "rule", "from", "to", "services", "packets", "bytes", "packets/s", "bytes/s", "last use"


def flows(
    state: State,
    host: str | None,
    zone: str | None,
    service: str | None,
    unused: float | None,
    follow: bool,
    as_json: bool,
) -> Result:
    source = listings(state, Filter(host, zone, service))
    listing, warnings = next(source), [] if state.has_leader() else [_NO_CONTROLLER]
    if follow:
        for warning in warnings:
            print(warning, file=sys.stderr)
        _follow(listing, source, unused, as_json)
    if as_json:
        return Result([], _data(listing, unused), warnings)
    return Result(_lines(listing, unused), warnings=warnings)


def _follow(listing: Listing, source: Iterator[Listing], unused: float | None, as_json: bool) -> NoReturn:
    """After the first listing, only the pairs that have news."""
    print(json.dumps(_data(listing, unused)) if as_json else "\n".join(_lines(listing, unused)), flush=True)
    told = _pair_states(listing, unused)
    while True:
        gc.collect()
        time.sleep(_FOLLOW_SECONDS)
        listing = next(source)
        before, told = told, _pair_states(listing, unused)
        changed = {key for key, now in told.items() if before.get(key) != now}
        entries = [
            one._replace(pairs=[pair for pair in one.pairs if _key(one, pair) in changed]) for one in listing.entries
        ]
        news = listing._replace(entries=[one for one in entries if one.pairs])
        if news.entries and as_json:
            print(json.dumps(_data(news, unused)), flush=True)
        elif rows := [_pair_row(news, one, pair, unused, True) for one in news.entries for pair in one.pairs]:
            print("", times.describe_moment(news.now), *prose.table(_HEADER, rows), sep="\n", flush=True)


def _key(entry: Entry, pair: PairUse) -> tuple[object, ...]:
    return entry.rule.grant, entry.services, pair.sender, pair.receiver


def _pair_states(listing: Listing, unused: float | None) -> dict[tuple[object, ...], object]:
    return {
        _key(entry, pair): verdict(pair.use, unused, listing.now)[0] if unused else (pair.use.packets, pair.use.bytes)
        for entry in listing.entries
        for pair in entry.pairs
    }


def _with_verdict(listing: Listing, seconds: float, wanted: str) -> list[Entry]:
    entries = [
        entry._replace(pairs=[pair for pair in entry.pairs if verdict(pair.use, seconds, listing.now)[0] == wanted])
        for entry in listing.entries
    ]
    return [entry for entry in entries if entry.pairs]


def _data(listing: Listing, unused: float | None) -> dict[str, Any]:
    def figures(use: Use) -> dict[str, Any]:
        found = asdict(use) | {"unknown": use.unknown or None, "idle_seconds": use.idle_seconds}
        if unused:
            said, why = verdict(use, unused, listing.now)
            found |= {"verdict": said, "unknown": why or None}
        return found

    def of_entry(entry: Entry) -> dict[str, Any]:
        rule, place = entry.rule, listing.policy.places.of(entry.rule.line)
        services = _services(entry)
        return {
            "rule": listing.policy.places.refer(rule.line),
            "file": place.file if place.file not in ("", listing.policy.file) else None,
            "line": place.line or None,
            "grant": place.grant or None,
            "from": rule.sender_words,
            "to": rule.receiver_words,
            "services": rule.service_words,
            "reason": rule.reason,
            "expires": rule.expires,
            **figures(entry.use),
            "pairs": [{"from": a, "to": b, "services": services, **figures(use)} for a, b, use in entry.pairs],
        }

    data = {**summary(listing.domain), "time": listing.now}
    if not unused:
        return data | {"rules": list(map(of_entry, listing.entries))}
    kinds = {"rules": UNUSED, "undecided": UNKNOWN}
    return data | {key: list(map(of_entry, _with_verdict(listing, unused, one))) for key, one in kinds.items()}


def _lines(listing: Listing, unused: float | None) -> list[str]:
    if not listing.entries:
        return ["No rule in force matches."]
    if not unused:
        doubts = [(one, pair, pair.use.unknown) for one in listing.entries for pair in one.pairs if pair.use.unknown]
        return _table(listing, listing.entries, None) + _reasons(listing, "Packets can go uncounted", doubts)
    period, idle = times.describe_duration(unused), _with_verdict(listing, unused, UNUSED)
    lines = _table(listing, idle, unused) if idle else [f"Nothing is known to have been unused for {period}."]
    open_ones = _with_verdict(listing, unused, UNKNOWN)
    doubts = [(one, pair, verdict(pair.use, unused, listing.now)[1]) for one in open_ones for pair in one.pairs]
    return lines + _reasons(listing, f"Use in the last {period} cannot be known", doubts)


def _table(listing: Listing, entries: list[Entry], unused: float | None) -> list[str]:
    rows = []
    for entry in entries:
        rule = entry.rule
        words = [prose.names(one, 3) for one in (rule.sender_words, rule.receiver_words, rule.service_words)]
        rows.append([listing.policy.places.refer(rule.line), *words, *_figures(entry.use, listing.now, unused, "rule")])
        if [pair[:2] for pair in entry.pairs] != [tuple(words[:2])] or entry.services != rule.services:
            rows += [_pair_row(listing, entry, pair, unused) for pair in entry.pairs]
    return list(prose.table(_HEADER, rows))


def _pair_row(listing: Listing, entry: Entry, pair: PairUse, unused: float | None, alone: bool = False) -> list[str]:
    figures = _figures(pair.use, listing.now, unused, "pair")
    if alone:
        return [listing.policy.places.refer(entry.rule.line), *pair[:2], ", ".join(_services(entry)), *figures]
    services = ", ".join(_services(entry)) * (entry.services != entry.rule.services)
    return ["", f"  {pair.sender}", f"  {pair.receiver}", services, *figures]


def _services(entry: Entry) -> list[str]:
    if entry.services == entry.rule.services:
        return list(entry.rule.service_words)
    return channels.describe(channels.pack(entry.services)).split(", ")


def _figures(use: Use, now: float, unused: float | None, kind: str) -> list[str]:
    if use.last is not None:
        last = f"{times.describe_duration(max(now - use.last, 0))} ago"
    else:
        last = "unknown" if use.idle_seconds is None else f"none in {times.describe_duration(use.idle_seconds)}"
    if unused:
        said = verdict(use, unused, now)[0]
        last += {USED: f": the {kind} is in use", UNUSED: f": the {kind} is unused", UNKNOWN: ": may be in use"}[said]
    elif use.last is not None and (use.since is None or use.since > use.last):
        last += ", or later"
    if use.unknown and use.last is None:
        return ["?", "?", "?", "?", last]
    return [f"{use.packets:,}", f"{use.bytes:,}", _rate(use.packets_per_second), _rate(use.bytes_per_second), last]


def _rate(value: float) -> str:
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"


def _reasons(listing: Listing, what: str, doubts: list[tuple[Entry, PairUse, str]]) -> list[str]:
    lines = [
        f"  {listing.policy.places.refer(entry.rule.line)}, {pair.sender} to {pair.receiver}: {why}"
        for entry, pair, why in doubts[:_REASONS_SHOWN]
    ]
    if len(doubts) > _REASONS_SHOWN:
        lines.append(f"  and {len(doubts) - _REASONS_SHOWN:,} more; narrow the question, or add --json")
    return ["", f"{what} for {prose.plural(len(doubts), 'pair')}:", *lines] if doubts else []
