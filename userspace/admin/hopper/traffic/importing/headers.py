"""Finds what the columns of a table hold, from the words that people head them with."""

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from hopper.traffic.importing.ports import has_port
from hopper.traffic.importing.references import looks_like_address
from hopper.traffic.importing.tables import Table

SEARCHED_ROWS = 50

_SAMPLED_ROWS = 1000
_SERVICES = ("port", "tcp port", "udp port", "service")
_SIDES = {
    "from": "from source sources src client initiator origin sender quelle quell von origen",
    "to": "to destination destinations dst dest target server responder receiver ziel nach destino vers",
}
# In the order in which they win, where a heading has words of several.
_KINDS = {
    "reason": "reason reasons purpose description descriptions comment comments justification note notes "
    "remark remarks zweck beschreibung kommentar bemerkung begrundung commentaire",
    "port": "port ports portnummer portnumber portrange puerto porta",
    "mac": "mac",
    "mask": "mask netmask subnetmask wildcard length maske netzmaske subnetzmaske",
    "address": "ip ips ipv4 ipv6 address addresses addr addrs ipaddress ipaddr adresse adressen subnet subnets network "
    "networks net cidr prefix prefixes netz subnetz direccion",
    "zone": "zone zones zona",
    "protocol": "protocol protocols proto prot transport l4 protokoll protocole protocolo tcp udp",
    "service": "service services svc svcs application applications app apps dienst dienste anwendung servicio",
    "disabled": "disabled inactive deaktiviert",
    "action": "action actions permit permitted allow allowed enabled active approved status state policy decision "
    "verdict "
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
_SPELLED |= {"spt": "source port", "dpt": "destination port", "dports": "destination port", "sports": "source port"}
# A heading with one of these words is of another address or port than the one on the wire.
_ASIDE = re.compile(
    r"translat.*|xlate.*|[sd]?nat(ted|ed)?|pat|napt|map(ped|ping)?|masq.*|redirect.*|rewrit.*|forward(ed|ing)?|post|vip|"
    r"new|old|previous|former|alt|alternat.*|backup|switch|physical|gateway|gw|hop|proxy|ubersetz.*|umgesetzt.*"
)
# These are aside too, unless no other column gives the same.
_ORIGINAL = {"original", "orig", "real", "pre"}
_RANGE_ENDS = {
    **{"from": "to", "von": "bis", "start": "end", "begin": "end", "first": "last"},
    **{"min": "max", "low": "high", "lower": "upper"},
}


@dataclass
class Header:
    """`columns` are by what they hold, such as `from address` or `port`. `row` is the header's last.

    `ranges` has the column of a range's end for that of its start. The titles of the `guessed` have unknown words.
    """

    row: int
    titles: list[str]
    columns: dict[str, list[int]] = field(default_factory=dict)
    unknown: list[int] = field(default_factory=list)
    guessed: set[int] = field(default_factory=set)
    ranges: dict[int, int] = field(default_factory=dict)

    def has(self, *kinds: str) -> bool:
        return any(kind in self.columns for kind in kinds)

    @property
    def has_sides(self) -> bool:
        return all(self.has(*(f"{side} {kind}" for kind in ("name", "address", "mac", "zone"))) for side in _SIDES)

    @property
    def lists_flows(self) -> bool:
        return self.has_sides and self.has("protocol", *_SERVICES)

    @property
    def lists_hosts(self) -> bool:
        return self.has("name") and self.has("address") and not any(" " in kind for kind in self.columns)


def words_of(title: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    plain = re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", plain)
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
    is_plain = all(map(_is_known, words))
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
    return f"{sides[0]} {kind}" if kind in ("name", "address", "mask", "mac", "zone") else None


def _header(row: int, titles: list[str], unread: Container[int] = ()) -> Header:
    header = Header(row, titles)
    texts = {at: title[:100] for at, title in enumerate(titles) if title and at not in unread}
    texts = {at: text for at, text in texts.items() if not _is_aside(text)}
    _join_ranges(header, texts)
    original = {at: words_of(text) for at, text in texts.items() if _ORIGINAL & {*words_of(text)}}
    kinds = {at: kind for at, text in texts.items() if at not in original and (kind := _kind_of(text))}
    for at, kind in kinds.items():
        if not any(_yields(texts[at], texts[other]) for other in kinds if kinds[other] == kind != "reason"):
            header.columns.setdefault(kind, []).append(at)
    guesses = {at: _kind_of(text, strict=False) for at, text in texts.items() if at not in kinds}
    for at, words in original.items():
        meant = _kind_of(" ".join(word for word in words if word not in _ORIGINAL))
        guesses[at] = meant if meant and not header.has(*_rivals(meant)) else None
    # Of "Local port" and "Remote port", either may be the client's.
    is_ambiguous = [*guesses.values()].count("port") > 1
    for at, guess in guesses.items():
        if guess and guess not in header.columns and not (guess == "port" and is_ambiguous):
            header.columns[guess] = [at]
            header.guessed.add(at)
    read = {at for columns in header.columns.values() for at in columns} | {*header.ranges.values()}
    header.unknown = [at for at, title in enumerate(titles) if title and at not in read]
    _give_sides(header)
    return header


def _is_aside(title: str) -> bool:
    words = words_of(title)
    return any(map(_ASIDE.fullmatch, words)) and not _ORIGINAL & {*words} and _kind_of(title, False) != "reason"


def _yields(title: str, other: str) -> bool:
    """As "Port (outside)" does to "Port", and a NAT rule's "to-ports" to its "dst-port"."""
    own, others = words_of(title), words_of(other)
    if own[:1] == ["to"] and others[:1] != ["to"] and sides_in(other) == ["to"]:
        return True
    return not all(map(_is_known, own)) and all(map(_is_known, others))


def _is_known(word: str) -> bool:
    return word in _KIND_OF or word in _SIDE_OF or word in _FILLERS


def _rivals(kind: str) -> tuple[str, ...]:
    """The kinds of column that can say the same."""
    side, _, what = kind.partition(" ")
    if side in _SIDES and what in ("name", "address"):
        return f"{side} name", f"{side} address"
    return _SERVICES if kind in _SERVICES else (kind,)


def _join_ranges(header: Header, texts: dict[int, str]) -> None:
    """Gives "First port" and "Last port" the one title "port"."""
    words = {at: words_of(text) for at, text in texts.items()}
    places = {tuple(own): at for at, own in words.items()}
    for at, own in words.items():
        for start in _RANGE_ENDS.keys() & own if at in texts else ():
            end = places.get(tuple(_RANGE_ENDS[start] if word == start else word for word in own))
            rest = " ".join(word for word in own if word != start)
            if end not in texts or not (_kind_of(rest) or "").endswith(("port", "address")):
                continue
            # "From" and "to" may be the two sides, unless those are called something else.
            others = [other for column, other in words.items() if column not in (at, end) and start not in other]
            is_named_otherwise = any(_kind_of(" ".join(other)) in _rivals("from name") for other in others)
            if start not in _SIDE_OF or sides_in(rest) or (is_named_otherwise and "port" in (_kind_of(rest) or "")):
                header.ranges[at], texts[at] = end, rest
                del texts[end]


def _under(above: list[str], titles: list[str]) -> list[str]:
    """Tells repeated titles apart by a row like `Original,,,Translated,,` over them."""
    if len({*titles} - {""}) == len([*filter(None, titles)]) or not any(map(_is_aside, above[1:])):
        return titles
    found, upper = [], ""
    for own, title in zip_longest(above[: len(titles)], titles, fillvalue=""):
        upper = own or upper
        found.append(f"{upper} {title}" if title and _is_aside(upper) else title)
    return found


def _checked(header: Header, table: Table) -> Header:
    """A guessed column is not read if a plainly headed one spells out the ports, or the addresses, already."""
    rows = [*islice((row for number, row in table.rows.items() if number > header.row), _SAMPLED_ROWS)]
    needless = set()
    for kind, columns in header.columns.items():
        plain = {at for rival in _rivals(kind) for at in header.columns.get(rival, ())} - header.guessed
        cells = (row[at] for row in rows for at in plain if at < len(row))
        if (guessed := header.guessed.intersection(columns)) and any(map(_spells_out, cells)):
            needless |= guessed
    return _header(header.row, header.titles, {*needless, *header.unknown}) if needless else header


def _spells_out(cell: str) -> bool:
    return has_port(cell) or any(map(looks_like_address, re.split(r"[\s,;()]+", cell)))


def _give_sides(header: Header) -> None:
    """In `Source, IP, Port, Destination, IP, Port`, a heading that both sides have is of the side before it."""
    sides = [""]
    for title in header.titles:
        sides.append(own[0] if len(own := sides_in(title[:100])) == 1 else sides[-1])
    for kind in ("name", "address", "mask", "mac", "zone", "port", "tcp port", "udp port"):
        if {sides[at + 1] for at in header.columns.get(kind, ())} == _SIDES.keys():
            for at in header.columns.pop(kind):
                side = sides[at + 1]
                sided = f"{side} {kind}" if "port" not in kind else "source port" if side == "from" else kind
                header.columns.setdefault(sided, []).append(at)


def repeated(header: Header, row: int, cells: list[str]) -> Header | None:
    """A header further down, whose columns may be in another order."""
    given, known = (sorted(title.casefold() for title in titles if title) for titles in (cells, header.titles))
    if given != known:
        return None
    if [*map(str.casefold, cells)] == [*map(str.casefold, header.titles)]:
        return header
    unread = {header.titles[at].casefold() for at in header.unknown}
    return _header(row, cells, unread={at for at, title in enumerate(cells) if title.casefold() in unread})


def find(table: Table) -> Header | None:
    """The first row that heads a list of flows, or else the nearest thing to one. It may be two rows high."""
    rows, found = list(islice(table.rows.items(), SEARCHED_ROWS)), []
    for (number, cells), (below, lower) in zip(rows, [*rows[1:], (0, [])], strict=False):
        header = _header(number, _under(table.rows.get(number - 1, []), cells))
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
            return _checked(header, table)
        found += [header] * (header.has_sides or header.lists_hosts)
    return found[0] if found else None
