"""Reads a flow matrix: a list with a row for each flow, or a grid of senders by receivers."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from hopper.policy import values
from hopper.policy.channels import Run
from hopper.policy.problems import quote
from hopper.policy.services import ANY_PORT_REPLY, NO_REPLY, PING
from hopper.protocol import TCP, UDP
from hopper.traffic.drafting.draft import Draft
from hopper.traffic.importing import dates, headers, ports, references
from hopper.traffic.importing.access import Access
from hopper.traffic.importing.directory import Directory
from hopper.traffic.importing.headers import Header
from hopper.traffic.importing.ports import ANY, Services, Unclear
from hopper.traffic.importing.references import Reference
from hopper.traffic.importing.tables import Table

_YES = "yes y true 1 x ja j wahr oui vrai si on \u2713 \u2714"
_NO = "no n false 0 nein falsch non faux off \u2717"
_PERMITS = (
    f"{_YES} allow allowed permit permitted accept accepted pass enabled active approved ok erlaubt erlauben aktiv"
)
_DENIES = "deny denied drop dropped reject rejected block blocked forbidden verboten verweigern gesperrt"
_DISABLED = f"{_NO} disabled inactive deleted removed obsolete expired deaktiviert inaktiv"
_REFUSALS = {*_DENIES.split(), *_DISABLED.split()} - {*_NO.split()}
_STRUCK = "struck out, wholly or in part"
_NUMBERINGS = ("#", "id", "no", "nr", "rule", "rule id", "flow id")
_EVERY_PORT = ("", *ANY, "0-65535", "1-65535", "ephemeral", "dynamic", "random", "high", "dynamisch")
_HIGH_PORTS = re.compile(r"(>=?|gt) *102[34]|(102[345]|32768|49152)(-6[0-9]{4}|\+)")
_DIRECTIONS = {
    "forth": "-> --> => > \u2192 in out inbound outbound ingress egress forward eingehend ausgehend",
    "back": "<- <-- <= < \u2190",
    "both": "<-> <--> <=> <> \u2194 \u21c4 both bidirectional bi-directional two-way bidirektional beide",
    "one-way": "one-way oneway unidirectional unidirektional",
}


class _UnknownAction(Unclear):
    pass


def is_understood(table: Table) -> bool:
    return bool(headers.find(table) or _grid_corner(table))


class Matrix:
    def __init__(self, table: Table, directory: Directory, draft: Draft) -> None:
        self._table, self._directory, self._draft = table, directory, draft
        self._rules: list[Access] = []

    def read(self) -> list[Access] | None:
        """None if the table is no matrix. A list of hosts gives no rule, but its names."""
        header, corner = headers.find(self._table), _grid_corner(self._table)
        if header and header.lists_flows:
            self._list(header)
        elif header and header.lists_hosts:
            rows = (self._cells(header, row) for number, row in self._table.rows.items() if number > header.row)
            self._directory.meet(reference for cells in rows for reference in references.in_row(cells, ""))
        elif corner:
            self._grid(*corner)
        else:
            return None
        return self._rules

    @staticmethod
    def _cells(header: Header, row: list[str]) -> dict[str, list[str]]:
        def text(at: int) -> str:
            return row[at] if at < len(row) else ""

        def whole(at: int) -> str:
            return _range(text(at), text(header.ranges[at])) if at in header.ranges else text(at)

        return {kind: list(dict.fromkeys(map(whole, columns))) for kind, columns in header.columns.items()}

    def _list(self, header: Header) -> None:
        table = self._table
        unread = [header.titles[at] for at in header.unknown]
        if said := ", ".join(quote(title) for title in unread if ports.tidy(title).strip(".") not in _NUMBERINGS):
            self._draft.warnings.append(f"warning: {table.at(header.row)}: these columns were not read: {said}")
        for kind, columns in header.columns.items():
            if kind != "reason" and (guessed := header.guessed.intersection(columns)):
                title, meant = quote(header.titles[min(guessed)]), re.sub("^from ", "source ", kind).removeprefix("to ")
                self._draft.warnings.append(f"warning: {table.at(header.row)}: {title} was taken for the {meant}")
        for number, row in table.rows.items():
            header = number > header.row and headers.repeated(header, number, row) or header
            if number <= header.row:
                continue
            essential = [at for kind, columns in header.columns.items() if kind != "reason" for at in columns]
            essential += header.ranges.values()
            cells, texts = self._cells(header, row), {*row} - {""}
            subject = " | ".join(dict.fromkeys(row[at] for at in sorted(essential) if at < len(row) and row[at]))
            try:
                if len(texts) == 1:
                    subject = texts.pop()
                    raise Unclear("a heading or a note, and no flow")
                if any((number, at) in table.struck for at in essential):
                    raise Unclear(_STRUCK)
                if next(filter(None, row)).startswith(("# ", "//")) or re.match(r"#\D", row[0]):
                    raise Unclear("commented out")
                if any(row[len(header.titles) :]):
                    if any(ports.tidy(text) in _DENIES.split() for text in row):
                        anybody = [Reference("any")]
                        self._rules.append(Access(table.at(number), anybody, anybody, [], False, unsure=True))
                    raise Unclear("it has more cells than the header; put a cell that holds the separator in quotes")
                # Whatever its column is called.
                cells["action"] = cells.get("action", []) + [x for x in row if ports.tidy(x) in _REFUSALS]
                self._row(table.at(number), cells)
            except Unclear as cause:
                self._draft.leave_out(table.at(number), subject[:200], str(cause))

    def _row(self, place: str, cells: dict[str, list[str]]) -> None:
        def cell(kind: str) -> str:
            return _cell(cells, kind)

        try:
            permits, unknown = _permits(cells), ""
        except _UnknownAction as cause:
            permits, unknown = False, str(cause)
        senders, receivers = references.in_row(cells, "from "), references.in_row(cells, "to ")
        services = Services(self._draft.services)
        rule = Access(
            place, senders, receivers, [], permits, reason=cell("reason").replace("\n", "; ") or _source(place)
        )
        try:
            direction = _direction(cell("direction"), cell("both ways"))
        except Unclear:
            if permits:
                raise
            direction = "both"
        if direction == "back":
            rule.senders, rule.receivers = receivers, senders
        if permits:
            if not senders or not receivers:
                raise Unclear(f"the {'destination' if senders else 'source'} is empty")
            rule.services = [run for reading in _readings(cells) for run in services.read(*reading)]
            rule.doubts = services.doubts + _source_port(cell("source port")) + _port_doubts(cells)
            rule.doubts += _side_doubts(cells, "from ", senders) + _side_doubts(cells, "to ", receivers)
            rule.expires = dates.expiry(cell("expires"), rule.doubts)
            if (reply := ports.tidy(cell("reply"))) == ANY_PORT_REPLY:
                rule.reply = reply
            elif reply not in ("", *_YES.split(), *_NO.split()):
                raise Unclear(f"its reply is {quote(reply)}; write yes, no or any-port")
            elif direction == "one-way" or reply in _NO.split():
                has_tcp = any(run.protocol == TCP for run in rule.services)
                rule.reply = rule.reply if has_tcp else NO_REPLY
                rule.doubts += ["it is one-way, but TCP needs replies, so the flow has them"] * has_tcp
            rule.doubts += ["both ways, so each side may connect to the other"] * (direction == "both")
        else:
            # What cannot be read of a denial is taken at its widest.
            rule.senders, rule.receivers = rule.senders or [Reference("any")], rule.receivers or [Reference("any")]
            readings = _readings(cells)
            readings += [("", "", cell("service"))] * ports.has_port(cell("service"))
            denied = [_denied(services, *reading) for reading in readings]
            rule.services = [run for runs in denied for run in runs] * all(denied)
            rule.unsure = bool(unknown)
            self._draft.leave_out(place, rule, unknown or "a denial; whatever has no flow is denied")
        self._rules.append(rule)
        if direction == "both":
            self._rules.append(replace(rule, senders=rule.receivers, receivers=rule.senders))

    def _grid(self, top: int, left: int) -> None:
        table, titles = self._table, self._table.rows[top]
        sides = headers.sides_in(titles[left])
        if not sides:
            said = "the corner does not say which side sends, so rows were taken for senders; write 'from \\ to' there"
            self._draft.warnings.append(f"warning: {table.at(top)}: {said}")
        for number, row in table.rows.items():
            for column in (at for at in range(len(row)) if number > top and at != left):
                name, title = "".join(row[left : left + 1]), "".join(titles[column : column + 1])
                if (word := ports.tidy(row[column])) in ("", *_NO.split(), *_DENIES.split()) or row[column] == name:
                    continue
                pair = [references.parse(name), references.parse(title)][:: -1 if sides[:1] == ["to"] else 1]
                services, place = Services(self._draft.services), table.at(number)
                try:
                    if (number, column) in table.struck:
                        raise Unclear(_STRUCK)
                    if not all(pair):
                        raise Unclear("its row or column has no heading")
                    if word in _PERMITS.split():
                        raise Unclear("a mark names no service; write the protocol and port in the cell")
                    found = services.read("", row[column], "")
                    self._rules.append(Access(place, pair[0], pair[1], found, True, reason=_source(place)))
                    self._rules[-1].doubts = services.doubts
                except Unclear as cause:
                    if name != title:
                        self._draft.leave_out(place, f"{name} | {title} | {row[column][:100]}", str(cause))


def _cell(cells: dict[str, list[str]], kind: str) -> str:
    return "\n".join(filter(None, cells.get(kind, ())))


def _range(first: str, last: str) -> str:
    """Of two columns, for a range's two ends. Cloud firewalls write -1 for all."""
    ends = ["any" if end == "-1" else end for end in map(ports.tidy, (first, last)) if end]
    return "-".join(dict.fromkeys(ends))


def _port_doubts(cells: dict[str, list[str]]) -> list[str]:
    """Where several columns give ports, one may be something else."""
    given = [text for text in cells.get("port", ()) if ports.tidy(text)]
    spelled_out = [text for text in cells.get("service", ()) if ports.has_port(text)]
    if len({frozenset(re.findall("[1-9][0-9]*", text)) for text in given + spelled_out}) < 2:
        return []
    return [f"its columns differ on the port: {' and '.join(map(quote, spelled_out + given))}"]


def _readings(cells: dict[str, list[str]]) -> list[tuple[str, str, str]]:
    """The protocol, port and service of a row. A column headed TCP or UDP has ports of its own, or a mark."""
    protocol, port, service = (_cell(cells, kind) for kind in ("protocol", "port", "service"))
    own = {name: _cell(cells, f"{name} port") for name in ("tcp", "udp") if f"{name} port" in cells}
    marked = [name for name, text in own.items() if ports.tidy(text) in _YES.split() and (port or text != "1")]
    readings = [
        (protocol if protocol and len(own) == 1 else name, text, service)
        for name, text in own.items()
        if name not in marked and ports.tidy(text) not in ("", *_NO.split())
    ]
    if marked or ports.tidy(port) or not readings:
        readings.append(("/".join(marked) or protocol, port, service))
    return readings


def _side_doubts(cells: dict[str, list[str]], side: str, found: list[Reference]) -> list[str]:
    if not found[0].name and not found[0].addresses and (side + "name" in cells or side + "address" in cells):
        return [f"the row names no host in {found[0].zone}, so the whole zone was taken"]
    named = references.parse(next(filter(None, cells.get(side + "name", ())), ""))
    if len(named) > max(len(found), sum(len(one.addresses) for one in found)):
        return [f"{', '.join(map(str, named))} are more names than addresses, and only the addresses were taken"]
    return []


def _source(place: str) -> str:
    return f"from {re.sub(r'^.*/', '', place)}"


def _grid_corner(table: Table) -> tuple[int, int] | None:
    """The row and column of the cell where a grid's headings meet."""
    rows = list(islice(table.rows.items(), headers.SEARCHED_ROWS))
    for at, (number, cells) in enumerate(rows[:-1]):
        body = [row for _, row in rows[at + 1 :]]
        corners = [column for column, text in enumerate(cells) if len(headers.sides_in(text)) == 2]
        if len(corners) == 1 and len({*cells} - {""}) > 1 and "\\" in cells[corners[0]]:
            return number, corners[0]
        left = min(next(column for column, text in enumerate(row) if text) for row in body)
        titles = cells[left + 1 :]
        if not any(titles) or cells[left] in titles and cells[left] or any(map(headers.sides_in, titles[:1])):
            continue
        if len(headers.sides_in(cells[left])) == 2:
            return number, left
        is_corner = not cells[left] or headers.sides_in(cells[left])
        if is_corner and len({*titles} - {""}) > 1 and any(_is_service(x) for row in body for x in row[left + 1 :]):
            return number, left
    return None


def _is_service(text: str) -> bool:
    with suppress(Unclear):
        return bool(text and Services({}).read("", text, ""))
    return False


def _permits(cells: dict[str, list[str]]) -> bool:
    """False for a denial. Raises Unclear for a row that is switched off."""
    words = [ports.tidy(text) for text in cells.get("action", ())]
    if any(ports.tidy(text) not in ("", *_NO.split()) for text in cells.get("disabled", ())):
        raise Unclear("disabled")
    if off := next((word for word in words if word in _DISABLED.split()), None):
        raise Unclear(f"switched off by {quote(off)}")
    is_marked = any(ports.tidy(text) not in ("", *_NO.split()) for text in cells.get("denied", ()))
    if is_marked or any(word in _DENIES.split() for word in words):
        return False
    for word in words:
        if word not in _PERMITS.split():
            kind = _UnknownAction if word else Unclear
            raise kind(f"its action or status is {quote(word) if word else 'empty'}; write 'allow' if it is wanted")
    return True


def _direction(text: str, both_ways: str) -> str:
    word = values.fold(text).replace(" ", "-")
    if ports.tidy(both_ways) in _YES.split():
        return "both"
    found = next((name for name, words in _DIRECTIONS.items() if word in words.split()), None)
    if ports.tidy(text) and not found and headers.sides_in(text) != ["from", "to"]:
        raise Unclear(f"unknown direction {quote(text)}; write ->, <-, <-> or one-way")
    return found or "forth"


def _source_port(cell: str) -> list[str]:
    if (text := ports.tidy(cell)) in _EVERY_PORT:
        return []
    if _HIGH_PORTS.fullmatch(text):
        return [f"the source ports were {text}, and a flow permits any"]
    raise Unclear(f"a flow cannot hold a client to the source port {quote(text)}; empty that cell to permit any")


def _denied(services: Services, protocol: str, port: str, service: str) -> list[Run]:
    """An empty list is everything."""
    for attempt in ((protocol, port, service), (protocol, "any", "")):
        with suppress(Unclear):
            found = services.read(*attempt)
            # A port that has no protocol is denied in both.
            guessed = [run for run in found if services.doubts and run.protocol in (TCP, UDP)]
            found += [run._replace(first=0, last=255) for run in found if services.doubts and run in PING]
            return found + [run._replace(protocol=other) for run in guessed for other in (TCP, UDP)]
    return []
