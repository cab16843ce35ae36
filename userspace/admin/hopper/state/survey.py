"""Each node's state, from the domain and from what the controller last heard."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter

from hopper.domain import Domain
from hopper.domain.abilities import Abilities
from hopper.domain.staging import Staging
from hopper.policy.stages import ENFORCE, NAMES, Levels
from hopper.protocol import DROPS, address_text
from hopper.state.reports import OUTDATED_KEY, REPORT_SECONDS, Heard, Reports
from hopper.state.store import Installation, Store

CURRENT, UPDATING, SILENT, UNHEARD, UNENROLLED, REVOKED, ASLEEP = STATES = (
    *("current", "updating", "silent", "never heard", "not enrolled", "revoked", "asleep"),
)
_DROPS = frozenset(DROPS)


@dataclass
class Row:
    """An installation, or a node that has none. The policy gives it `address`, and it last spoke from `heard_at`.

    One that `sleeps` for some seconds is `due` to be heard by a time.
    """

    node: str
    state: str
    installation: int | None = None
    spare: bool = False
    serial: int | None = None
    epochs: list[int] = field(default_factory=list)
    sending: int | None = None
    control_epochs: list[int] = field(default_factory=list)
    trial: bool = False
    last_contact: float | None = None
    passed: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    problem: str = ""
    stage: str | None = None
    transit_stage: str | None = None
    bypassed: bool = False
    open: bool = False
    bpf: bool = False
    would_drop: dict[str, int] = field(default_factory=dict)
    release: str | None = None
    suites: list[str] | None = None
    records: list[int] | None = None
    address: str | None = None
    heard_at: str | None = None
    sleeps: int | None = None
    due: float | None = None

    @property
    def name(self) -> str:
        return f"{self.node} (spare {self.installation})" if self.spare else self.node


def awaited_sleepers(domain: Domain, reports: Reports) -> dict[str, float]:
    """Those for which the old control keys stay in force, and until when. The board may be behind the domain."""
    return reports.awaited if domain.control.retires_next else {}


def stranded_by_next_step(opened: Store, domain: Domain, reports: Reports) -> list[str]:
    """The sleepers that lack the new control keys, if the next step retires the old ones."""
    rows = survey(opened, domain, reports) if domain.control.retires_next else ()
    return [row.name for row in rows if row.sleeps and domain.control.sending not in row.control_epochs]


def is_settled(domain: Domain, reports: Reports) -> bool:
    """Whether all that is left of rekeying, if anything, is to wait for sleepers."""
    return domain.settled or bool(awaited_sleepers(domain, reports) and not (domain.step or domain.rekey_reasons()))


def survey(opened: Store, domain: Domain, reports: Reports) -> list[Row]:
    installations, heard, surveyor = opened.installations(), reports.heard, Surveyor(domain)
    rows = [surveyor.row(one, heard.get(one.identifier)) for one in installations]
    rows += map(surveyor.vacancy, domain.nodes.keys() - {one.node for one in installations if not one.spare})
    return sorted(rows, key=attrgetter("node", "spare", "installation"))


class Regulars(Mapping[str, Row]):
    """The row of each node's regular installation, read only when it is asked for, and so within the transaction."""

    def __init__(self, opened: Store, domain: Domain, reports: Reports) -> None:
        self._opened, self._nodes, self._reports = opened, domain.nodes, reports
        self._row, self._surveyor = cache(self._work_out), Surveyor(domain)

    def __getitem__(self, node: str) -> Row:
        if not (row := self._row(node)):
            raise KeyError(node)
        return row

    def __iter__(self) -> Iterator[str]:
        return iter({*self._nodes, *(one.node for one in self._opened.installations() if not one.spare)})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _work_out(self, node: str) -> Row | None:
        if not (regular := [one for one in self._opened.installations(node) if not one.spare]):
            return self._surveyor.vacancy(node) if node in self._nodes else None
        one = regular[-1]
        return self._surveyor.row(one, self._reports.heard_of([one.identifier]).get(one.identifier))


class Surveyor:
    """Rows are many, so it works out once what they share."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._staging, self._revoked = domain, Staging(domain), set(domain.revoked_nodes)
        self._all_enforce = domain.rollout.at == Levels()
        self._live = domain.serial, [epoch.number for epoch in domain.epochs], domain.sending
        self._control = {epoch.number for epoch in domain.control.epochs}
        self._now = time.time()
        self._kinds: dict[tuple[int, int], tuple[list[str], list[int], bool]] = {}

    def vacancy(self, node: str) -> Row:
        return Row(node, REVOKED) if node in self._revoked else self._placed(Row(node, UNENROLLED))

    def row(self, one: Installation, heard: Heard | None) -> Row:
        if heard and heard.last_contact is not None:
            row = self._heard(one, heard, heard.last_contact)
        else:
            row = Row(one.node, UNHEARD, one.number, one.spare, problem=heard.problem if heard else "")
        if can := one.abilities:
            self._note_abilities(row, can)
        return self._placed(row)

    def _heard(self, one: Installation, heard: Heard, last_contact: float) -> Row:
        row = Row(
            one.node,
            self._state(heard, self._now - last_contact),
            one.number,
            one.spare,
            heard.serial,
            heard.epochs,
            heard.sending,
            heard.control_epochs,
            heard.trial,
            last_contact,
            heard.counters.get("passed", 0),
            {},
            heard.problem,
        )
        row.bypassed, row.open, row.bpf, row.heard_at = heard.bypassed, heard.open, heard.bpf, heard.address
        if heard.sleeps:
            row.sleeps, row.due = heard.sleeps, last_contact + heard.sleeps
        if not _DROPS.isdisjoint(heard.counters):
            row.dropped = {reason: count for reason, count in heard.counters.items() if reason in _DROPS}
        if heard.would_drop:
            row.would_drop = {reason: count for reason, count in heard.would_drop.items() if reason in _DROPS}
        if self._control.isdisjoint(heard.control_epochs) and not self._domain.recovery:
            row.problem = "it has missed the control keys; run 'hopper enrol --again' for it"
        return row

    def _state(self, heard: Heard, seconds_ago: float) -> str:
        is_resting = heard.tells_sleep and seconds_ago > heard.awake_seconds
        if is_resting or heard.excused or seconds_ago > 3 * REPORT_SECONDS:
            return ASLEEP if heard.sleeps and seconds_ago <= heard.sleeps else SILENT
        return CURRENT if (heard.serial, heard.epochs, heard.sending) == self._live else UPDATING

    def _note_abilities(self, row: Row, can: Abilities) -> None:
        if (kind := (can.suites, can.records)) not in self._kinds:
            self._kinds[kind] = can.suite_names(), can.record_types(), can.reads_all
        domain, row.release, (row.suites, row.records, reads_all) = self._domain, can.release, self._kinds[kind]
        if reads_all or row.node not in domain.nodes:
            return
        if lacks := can.lacks(domain.live_suites, domain.features(row.node)):
            row.problem = f"it cannot read {' or '.join(map(repr, lacks))}, so it is sent no bundle; upgrade it"

    def _placed(self, row: Row) -> Row:
        """With its stages and its address."""
        if not (profile := self._domain.nodes.get(row.node)):
            return row
        row.stage = NAMES[ENFORCE] if self._all_enforce else self._staging.stage(row.node)
        if row.node in self._domain.forwarders:
            row.transit_stage = self._staging.transit_stage(row.node)
        row.address = address_text(profile.source) if profile.source else None
        if row.address and row.heard_at not in (None, row.address) and row.problem != OUTDATED_KEY:
            where = "was last heard" if row.state in (SILENT, ASLEEP) else "is still"
            move = f"it {where} at its old address {row.heard_at}; give the machine {row.address}, as the policy says"
            row.problem = f"{row.problem}; also, {move}" if row.problem else move
        return row
