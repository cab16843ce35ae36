"""Each node's state, from the domain and from what the controller last heard."""

import time
from dataclasses import dataclass, field

from hopper.domain import Domain
from hopper.domain.staging import Staging
from hopper.protocol import DROPS, address_text
from hopper.state.reports import OUTDATED_KEY, REPORT_SECONDS, Heard, Reports
from hopper.state.store import Installation, Store

CURRENT, UPDATING, SILENT, UNHEARD, UNENROLLED, REVOKED = STATES = (
    *("current", "updating", "silent", "never heard", "not enrolled", "revoked"),
)


@dataclass
class Row:
    """An installation, or a node that has none. The policy gives it `address`, and it last spoke from `heard_at`."""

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

    @property
    def name(self) -> str:
        return f"{self.node} (spare {self.installation})" if self.spare else self.node


def survey(opened: Store, domain: Domain, reports: Reports) -> list[Row]:
    rows = [
        _with_abilities(domain, one, _row(domain, one, reports.heard.get(one.identifier, Heard())))
        for one in opened.installations()
    ]
    for node in domain.nodes.keys() - {row.node for row in rows if not row.spare}:
        rows.append(Row(node, REVOKED if node in domain.revoked_nodes else UNENROLLED))
    staging = Staging(domain)
    for row in rows:
        if row.node in domain.nodes and row.state != REVOKED:
            row.stage = staging.stage(row.node)
            row.transit_stage = staging.transit_stage(row.node) if row.node in domain.forwarders else None
            _note_address(row, domain.nodes[row.node].source)
    return sorted(rows, key=lambda row: (row.node, row.spare, row.installation or 0))


def _note_address(row: Row, source: bytes | None) -> None:
    row.address = address_text(source) if source else None
    if row.address and row.heard_at not in (None, row.address) and row.problem != OUTDATED_KEY:
        where = "was last heard" if row.state == SILENT else "is still"
        move = f"it {where} at its old address {row.heard_at}; give the machine {row.address}, as the policy says"
        row.problem = f"{row.problem}; also, {move}" if row.problem else move


def _with_abilities(domain: Domain, one: Installation, row: Row) -> Row:
    if can := one.abilities:
        row.release, row.suites, row.records = can.release, can.suite_names(), can.record_types()
        if one.node in domain.nodes and (lacks := can.lacks(domain.live_suites, domain.features(one.node))):
            row.problem = f"it cannot read {' or '.join(map(repr, lacks))}, so it is sent no bundle; upgrade it"
    return row


def _row(domain: Domain, one: Installation, heard: Heard) -> Row:
    if heard.last_contact is None:
        return Row(one.node, UNHEARD, one.number, one.spare, problem=heard.problem)
    live = domain.serial, [epoch.number for epoch in domain.epochs], domain.sending
    reachable = any(epoch.number in heard.control_epochs for epoch in domain.control.epochs) or domain.recovery
    state = CURRENT if (heard.serial, heard.epochs, heard.sending) == live else UPDATING
    return Row(
        one.node,
        SILENT if heard.excused or time.time() - heard.last_contact > 3 * REPORT_SECONDS else state,
        *(one.number, one.spare, heard.serial, heard.epochs, heard.sending, heard.control_epochs, heard.trial),
        last_contact=heard.last_contact,
        passed=heard.counters.get("passed", 0),
        dropped={reason: count for reason, count in heard.counters.items() if reason in DROPS},
        would_drop={reason: count for reason, count in heard.would_drop.items() if reason in DROPS},
        bypassed=heard.bypassed,
        open=heard.open,
        bpf=heard.bpf,
        heard_at=heard.address,
        problem=heard.problem if reachable else "it has missed the control keys; run 'hopper enrol --again' for it",
    )
