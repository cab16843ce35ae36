"""Reads services as people write them in cells: `TCP 502`, `502/tcp`, `Modbus TCP`, `80, 443`."""

import re
from collections.abc import Mapping, Sequence

from hopper.policy import values
from hopper.policy.channels import PROTOCOL_NAMES, Run
from hopper.policy.document import Scalar
from hopper.policy.problems import Log, quote
from hopper.policy.services import PING, Catalogue
from hopper.protocol import ANY_PORT, TCP, UDP
from hopper.traffic.drafting import known

ANY = ("any", "all", "*", "alle", "beliebig", "tous")

_TRANSPORTS = {"tcp": TCP, "udp": UDP}
_PROTOCOL_NUMBERS = {"6": "tcp", "17": "udp", "1": "icmp", "58": "icmpv6", "both": "tcp/udp"}
_TRANSPORT = re.compile(r"(?<![a-z])(tcp|udp)(?![a-z])")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_PINGS = ("icmp", "icmpv6", "icmp echo", "icmp ping", "echo request", "icmp echo request", "icmp/ping")


class Unclear(Exception):
    """Why something cannot be a flow."""


def spelled_out(text: str) -> tuple[Run, ...]:
    """A service in the policy's own words."""
    log = Log("")
    found = Catalogue(None, log).read(Scalar(0, text))
    if log.errors:
        raise Unclear(log.errors[0].message)
    return found


def port_range(protocol: int, first: int, last: int) -> tuple[Run, ...]:
    if first <= 1 and last == 0xFFFF:
        return (Run(protocol, ANY_PORT, 0, 0),)
    return spelled_out(f"{PROTOCOL_NAMES[protocol]}/{first}" + f"-{last}" * (first != last))


def tidy(cell: str) -> str:
    text = re.sub(r"[\u2010-\u2015\u2212]", "-", values.fold(cell).lstrip("'").removesuffix("."))
    text = re.sub(r"(?<=[0-9]) *(?:-|\.\.+|to|bis) *(?=[0-9])", "-", text)
    text = re.sub(r"^([0-9]+):([0-9]+)$", r"\1-\2", text)
    text = re.sub(r"^([0-9]+)[.,]00?$", r"\1", text)
    return "" if text in ("-", "--", "n/a") else text


def has_port(cell: str) -> bool:
    """Whether it spells a port out, and does not only name a service."""
    return bool(re.search(r"(?<![a-z])(tcp|udp)[\W_]*[0-9]|[0-9][\W_]*(tcp|udp)|^[0-9][-0-9,; ]*$", tidy(cell)))


class Services:
    """`named` are those of the policy that is added to. `doubts` gathers what was guessed or narrowed."""

    def __init__(self, named: Mapping[str, tuple[Run, ...]]) -> None:
        self._named = {values.fold(name): runs for name, runs in named.items()}
        self.doubts: list[str] = []

    def read(self, protocol: str, port: str, service: str) -> list[Run]:
        """A row's three cells. A port wins over a name, which then only says whether it is TCP or UDP."""
        protocol, port, service = tidy(protocol), tidy(port), tidy(service)
        protocol = _PROTOCOL_NUMBERS.get(protocol, protocol)
        if not port and re.search(r"(tcp|udp)\W*[0-9]|[0-9]\W*(tcp|udp)", protocol):
            port, protocol = protocol, ""
        transports = _transports(protocol) or ([TCP, UDP] if protocol in ANY else [])
        if protocol and not transports:
            if protocol.startswith("icmp") and re.fullmatch("[0-9]+", port):
                return [*spelled_out(f"{_PINGS[protocol.endswith('6')]}/{port}")]
            if port in ("", *ANY, *_PINGS, "ping", "echo") and not known.named(protocol):
                if protocol.isdigit() and protocol in (str(number) for _, number in known.NAMES):
                    self.doubts.append(f"{protocol} was taken for an IP protocol, and may be meant as a port")
                return self._item(f"ip/{protocol}" if protocol.isdigit() else protocol, [])
            if not (meant := self._look_up(protocol)) or meant[0].protocol not in (TCP, UDP):
                raise Unclear(f"unknown protocol {quote(protocol)} for a port; write TCP or UDP")
            transports, service = [meant[0].protocol], protocol
        elif not transports and port and (meant := self._look_up(service)):
            transports = [run.protocol for run in meant if run.protocol in (TCP, UDP)]
        if port in ANY and (name := protocol if self._look_up(protocol) else service) not in ("", *ANY):
            if self._look_up(name):
                port, service = "", name
            self.doubts.append(f"any port was {'permitted for' if port else 'narrowed to that of'} {name}")
        if not (text := port or service or (protocol if self._look_up(protocol) else "")):
            raise Unclear("no port is given; write it, or 'any' for every port")
        if text in ANY and (not transports or protocol in ANY):
            raise Unclear("no flow permits every protocol; list the services")
        items = _items(text, transports, self.doubts)
        if len(transports) > 1 < sum(not own for _, own in items):
            self.doubts.append("it does not say which port is TCP and which UDP, so each was taken for both")
        if len(items) > 1 and any(item in ANY and not own for item, own in items):
            raise Unclear("it has both ports and 'any'; write one of them, and a client's under 'Source port'")
        return [run for item, own in items for run in self._item(item, own or transports)]

    def _look_up(self, name: str) -> tuple[Run, ...]:
        return self._named.get(name) or ((run,) if (run := known.named(name)) else ())

    def _item(self, item: str, transports: Sequence[int]) -> list[Run]:
        if item in ANY and transports:
            return [Run(protocol, ANY_PORT, 0, 0) for protocol in transports]
        if found := _RANGE.fullmatch(item):
            first, last = int(found[1]), int(found[2] or found[1])
            if not transports:
                transports = [protocol for protocol in (TCP, UDP) if (protocol, first) in known.NAMES][:1]
                if not transports or first != last:
                    raise Unclear(f"port {item} has no protocol; write TCP or UDP")
                self.doubts.append(f"port {item} has no protocol, and was taken for {PROTOCOL_NAMES[transports[0]]}")
            return [run for protocol in transports for run in port_range(protocol, first, last)]
        if item in _PINGS:
            self.doubts += ["ICMP was narrowed to ping"] * (item in _PINGS[:2])
            return [*PING]
        if meant := self._look_up(item):
            ported = [run for run in meant if run.protocol in (TCP, UDP) and transports and item not in self._named]
            return [run._replace(protocol=protocol) for run in ported for protocol in transports] or [*meant]
        try:
            return [*spelled_out(f"ip/{item}" if item in ("gre", "esp", "ospf", "sctp") else item)]
        except Unclear:
            if "/" in item:
                raise
            raise Unclear(f"unknown service {quote(item)}; give its protocol and port, like TCP 502") from None


def _transports(text: str) -> list[int]:
    return [_TRANSPORTS[word] for word in dict.fromkeys(_TRANSPORT.findall(text))]


def _items(text: str, transports: Sequence[int], doubts: list[str]) -> list[tuple[str, list[int]]]:
    """Each port, range or name, with the protocols that stand beside it."""
    if grouped := re.fullmatch(r"([0-9]{1,2})[,.' ]([0-9]{3})", text):
        ports = {port for _, port in known.NAMES}
        apart, whole = {int(grouped[1]), int(grouped[2])} <= ports, grouped[1] + grouped[2]
        if apart == (int(whole) in ports) or (apart and "." in text):
            raise Unclear(f"{quote(text)} may be one port or two; write {whole}, or {grouped[1]}; {grouped[2]}")
        text = text if apart else whole
    text = re.sub(r"(tcp|udp) *(?:[,&+/]|and) *(?=tcp|udp)(?=...(?:\W*[0-9]|\W*$))", r"\1/", text)
    items: list[tuple[str, list[int]]] = []
    carried: list[int] = []
    for part in filter(None, map(str.strip, re.split(r"[,;\n&+]| and | und ", text))):
        if re.match("(ip|icmp|icmpv6|ether)/", part) or known.named(part):
            items.append((part, []))
            continue
        own, rest = _transports(part), _TRANSPORT.sub(" ", part)
        # A name beside a port, as in "Modbus (502)", is a label.
        pieces = [piece.strip("-_") for piece in re.split(r"[ /:()]+", rest) if piece.strip("-_")]
        numbers = [piece for piece in pieces if _RANGE.fullmatch(piece) or piece in ANY]
        label = " ".join(piece for piece in pieces if piece not in (*numbers, "port", "ports"))
        meant = known.named(label)
        if (label and not meant) or not numbers or re.search("[0-9]:[0-9]", rest) or len(own) > 1 < len(numbers):
            items.append((label if meant and not numbers else part, own))
            continue
        # "TCP 80, 443" hands its protocol on, and "80, 443/tcp" back.
        if own and not _TRANSPORT.match(part):
            items = [(item, given or own) if _RANGE.fullmatch(item) else (item, given) for item, given in items]
        carried = own if _TRANSPORT.match(part) else [] if own else carried
        if meant and not own and numbers != [str(meant.first)]:
            doubts.append(f"in {quote(part)}, {', '.join(numbers)} was taken for a port")
        implied = [meant.protocol] if meant and (not transports or meant.protocol in transports) else carried
        items += [(number, own or implied) for number in numbers]
    if not items:
        raise Unclear("no port is given; write it, or 'any' for every port")
    return items
