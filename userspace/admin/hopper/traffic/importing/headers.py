"""Finds what the columns of a table hold, from the words that people head them with."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from hopper.traffic.importing.tables import Table

SEARCHED_ROWS = 50

_SIDES = {
    "from": "from source sources src client initiator origin sender quelle quell von origen",
    "to": "to destination destinations dst dest target server responder receiver ziel nach destino vers",
}
# In the order in which they win, where a heading has words of several.
_KINDS = {
    "reason": "reason reasons purpose description descriptions comment comments justification note notes "
    "remark remarks zweck beschreibung kommentar bemerkung begrundung commentaire",
    "port": "port ports portnummer puerto",
    "mac": "mac",
    "address": "ip ips ipv4 ipv6 address addresses addr adresse subnet network cidr netz direccion",
    "zone": "zone zones zona",
    "protocol": "protocol protocols proto transport l4 protokoll protocole protocolo tcp udp",
    "service": "service services application applications app dienst dienste anwendung servicio",
    "disabled": "disabled inactive deaktiviert",
    "action": "action actions permit permitted allow allowed enabled active approved status state policy decision "
    "aktion erlaubt aktiv accion",
    "denied": "deny denied block blocked",
    "direction": "direction directions richtung sens",
    "reply": "reply replies response responses antwort",
    "both ways": "bidirectional",
    "expires": "expires expiry expiration until ablauf bis",
    "name": "name names host hosts hostname device devices asset system equipment node gerat nom",
}
_FILLERS = {"number", "numbers", "no", "nr", "range", "s", "id", "type", "date", "valid", "gultig", "rule", "business"}
_FILLERS |= {"of", "or", "and", "de", "layer", "4", "flow", "traffic", "y", "n", "yes", "firewall", "fw"}
_SIDE_OF = {word: side for side, words in _SIDES.items() for word in words.split()}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_JOINED = re.compile(rf"\b({'|'.join(_SIDE_OF)})({'|'.join(_KIND_OF)})\b")
_SPELLED = {"sport": "source port", "dport": "destination port", "saddr": "source ip", "daddr": "destination ip"}


@dataclass
class Header:
    """`columns` are by what they hold, such as `from address` or `port`. `row` is the header's last."""

    row: int
    titles: list[str]
    columns: dict[str, list[int]] = field(default_factory=dict)
    unknown: list[int] = field(default_factory=list)

    def has(self, *kinds: str) -> bool:
        return any(kind in self.columns for kind in kinds)

    @property
    def has_sides(self) -> bool:
        return all(self.has(*(f"{side} {kind}" for kind in ("name", "address", "mac", "zone"))) for side in _SIDES)

    @property
    def lists_flows(self) -> bool:
        return self.has_sides and self.has("port", "tcp port", "udp port", "protocol", "service")

    @property
    def lists_hosts(self) -> bool:
        return self.has("name") and self.has("address") and not any(" " in kind for kind in self.columns)


def words_of(title: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    words = (_SPELLED.get(word, word) for word in re.findall("[a-z0-9]+", plain.lower()))
    return _JOINED.sub(r"\1 \2", " ".join(words)).split()


def sides_in(title: str) -> list[str]:
    return list(dict.fromkeys(_SIDE_OF[word] for word in words_of(title) if word in _SIDE_OF))


def _kind_of(title: str, strict: bool = True) -> str | None:
    """Unless `strict`, it may have words that mean nothing here."""
    bare = re.sub(r"\(.*\)|\[.*\]", "", title) or title
    words, sides = words_of(bare), sides_in(bare)
    # As in "Port (source)".
    if not sides and len(aside := sides_in(title)) == 1 and len(words_of(title)) == len(words) + 1:
        sides = aside
    kinds = {_KIND_OF[word] for word in words if word in _KIND_OF}
    kind = next((kind for kind in _KINDS if kind in kinds), "name" if sides and strict else None)
    is_plain = all(word in _KIND_OF or word in _SIDE_OF or word in _FILLERS for word in words)
    if len(sides) > 1 or not (is_plain if strict else len(words) <= 6):
        return None
    if "valid" in words or "gultig" in words:
        return "expires" if kind == "expires" or sides == ["to"] else None
    if kind == "address" and "protocol" in kinds:
        return "protocol"
    if kind in ("port", "service", "protocol"):
        transports = {"tcp", "udp"} & {*words_of(title)}
        has_ports = kind == "port" or {word for word in words if word in _KIND_OF} == transports
        if sides != ["from"] and len(transports) == 1 and has_ports:
            return f"{transports.pop()} port"
        return "source port" if sides == ["from"] else kind
    if not sides:
        return None if kind == "name" and {"rule", "flow"} & {*words} else kind
    return f"{sides[0]} {kind}" if kind in ("name", "address", "mac", "zone") else None


def _header(row: int, titles: list[str]) -> Header:
    header = Header(row, titles)
    for column, title in enumerate(titles):
        if kind := _kind_of(title[:100]):
            header.columns.setdefault(kind, []).append(column)
        elif title:
            header.unknown.append(column)
    guesses = {column: _kind_of(titles[column][:100], strict=False) for column in header.unknown}
    # Of "Local port" and "Remote port", either may be the client's.
    is_ambiguous = [*guesses.values()].count("port") > 1
    for column, kind in guesses.items():
        if kind and kind not in header.columns and not (kind == "port" and is_ambiguous):
            header.columns[kind] = [column]
            header.unknown.remove(column)
    _give_sides(header)
    return header


def _give_sides(header: Header) -> None:
    """In `Source, IP, Port, Destination, IP, Port`, a heading that both sides have is of the side before it."""
    sides = [""]
    for title in header.titles:
        sides.append(own[0] if len(own := sides_in(title[:100])) == 1 else sides[-1])
    for kind in ("name", "address", "mac", "zone", "port", "tcp port", "udp port"):
        if {sides[at + 1] for at in header.columns.get(kind, ())} == _SIDES.keys():
            for at in header.columns.pop(kind):
                side = sides[at + 1]
                sided = f"{side} {kind}" if "port" not in kind else "source port" if side == "from" else kind
                header.columns.setdefault(sided, []).append(at)


def repeated(header: Header, row: int, cells: list[str]) -> Header | None:
    """A header further down, whose columns may be in another order."""
    given, known = (sorted(title.casefold() for title in titles if title) for titles in (cells, header.titles))
    return _header(row, cells) if given == known else None


def find(table: Table) -> Header | None:
    """The first row that heads a list of flows, or else the nearest thing to one. It may be two rows high."""
    rows, found = list(islice(table.rows.items(), SEARCHED_ROWS)), []
    for (number, cells), (below, lower) in zip(rows, [*rows[1:], (0, [])], strict=False):
        header = _header(number, cells)
        alone = _header(below, lower)
        if any(map(sides_in, cells)) and len(alone.columns) > 1 and not alone.lists_flows:
            # A CSV file keeps a merged cell's text only in its first column.
            spread = [""]
            for upper, under in zip_longest(cells, lower, fillvalue=""):
                belongs = sides_in(spread[-1]) and under and _kind_of(f"{spread[-1]} {under}")
                spread.append(upper or (spread[-1] if belongs else ""))
            pairs = zip_longest(spread[1:], lower, fillvalue="")
            tall = _header(below, [" ".join(dict.fromkeys(pair)).strip() for pair in pairs])
            if tall.lists_flows and len(tall.columns) > len(header.columns):
                header = tall
        if header.lists_flows:
            return header
        found += [header] * (header.has_sides or header.lists_hosts)
    return found[0] if found else None
