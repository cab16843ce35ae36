"""The `flows` section, and the grants that it expands to."""

from collections import Counter
from collections.abc import Iterable, Iterator

from hopper import bundle
from hopper.policy import channels, values
from hopper.policy.channels import Channels, Grants
from hopper.policy.document import Node, Scalar
from hopper.policy.ethernet import IP_TYPES
from hopper.policy.hosts import Inventory
from hopper.policy.model import Host, Networks, Rule
from hopper.policy.problems import Log, Problem, quote
from hopper.policy.services import (
    ANY_PORT_REPLY,
    NO_REPLY,
    SAME_PORT_REPLY,
    TUNNEL_PROTOCOLS,
    Catalogue,
    Service,
    openings,
)
from hopper.protocol import ETHERNET, FAMILY_NAMES, Parameters, address_text
from hopper.util import times

MAX_ADDRESS_PAIRS = 1_000_000

_EXAMPLE = "{from: scada, to: plcs, services: [tcp/502]}"
_REQUIRED = ("from", "to", "services")
_KEYS = (*_REQUIRED, "reply", "encrypt", "contents", "reason", "expires")
_QUIET = Log("", lenient=True)
_REPLIES = {
    ANY_PORT_REPLY: ANY_PORT_REPLY,
    **dict.fromkeys(values.TRUE, SAME_PORT_REPLY),
    **dict.fromkeys(values.FALSE, NO_REPLY),
}


def read_rules(node: Node | None, inventory: Inventory, catalogue: Catalogue, log: Log) -> list[Rule]:
    rules = []
    for item in values.items(node):
        with log:
            fields = values.fields(item, log, "a flow", _EXAMPLE, _KEYS, required=_REQUIRED)
            if all(key in fields for key in _REQUIRED):
                rules.append(_read_rule(item.line, fields, inventory, catalogue, log))
    return rules


def _read_rule(line: int, fields: dict[str, Node], inventory: Inventory, catalogue: Catalogue, log: Log) -> Rule:
    senders, receivers = inventory.resolve(fields["from"], "from"), inventory.resolve(fields["to"], "to")
    services = catalogue.read(fields["services"])
    reply = _REPLIES[values.choice(fields["reply"], "reply", _REPLIES)] if "reply" in fields else SAME_PORT_REPLY
    if "contents" in fields:
        values.choice(fields["contents"], "contents", ["unchecked"])
    elif tunnel := next(filter(is_tunnel, services), None):
        raise Problem(
            fields["services"].line,
            f"'{tunnel}' is a tunnel, and anything can travel inside it; add 'contents: unchecked' to accept that",
        )
    reason = fields.get("reason", Scalar(line, ""))
    if not isinstance(reason, Scalar):
        raise Problem(reason.line, "reason is not plain text; put it in quotes")
    expires = values.time(fields["expires"], "expires", times.moment) if "expires" in fields else None
    encrypt = "encrypt" in fields and values.flag(fields["encrypt"], "encrypt")
    words = words_of(fields["from"]), words_of(fields["to"]), words_of(fields["services"])
    rule = Rule(line, senders, receivers, services, reply, reason.text, expires, encrypt, *words)
    _check_ethernet(rule, log)
    return rule


def words_of(node: Node) -> tuple[str, ...]:
    if isinstance(node, Scalar):
        return (node.text,)
    return tuple([word.text for word in values.words(node) if isinstance(word, Scalar)])


def _carries_ip(service: Service) -> bool:
    return service.protocol == ETHERNET and service.first in IP_TYPES


def is_tunnel(service: Service) -> bool:
    return service.protocol in TUNNEL_PROTOCOLS or _carries_ip(service)


def _check_ethernet(rule: Rule, log: Log) -> None:
    if not (framed := [service for service in rule.services if service.protocol == ETHERNET]):
        return
    for host in (*rule.senders, *rule.receivers):
        if host.members and len(host.addresses[0]) != 6:
            problem = (
                f"'{framed[0]}' goes to a MAC address, and {quote(host.name)} is {address_text(host.addresses[0])}"
            )
            raise Problem(rule.line, f"{problem}; give that service a group with an address like 01:0c:cd:01:00:01")
        if not host.members and not host.mac:
            problem = f"'{framed[0]}' goes between MAC addresses, and {quote(host.name)} has none"
            advice = f"add its 'mac' on {log.places.refer(host.line)}"
            raise Problem(
                rule.line, f"{problem}; {'name single hosts' if host.is_network or host.shared_by else advice}"
            )
    if tunnel := next(filter(_carries_ip, framed), None):
        for host in (*rule.senders, *rule.listeners):
            if not host.via:
                kind = "unmanaged" if host.unmanaged else "a node"
                problem = f"'{tunnel}' is only for devices behind delegates, and {quote(host.name)} is {kind}"
                raise Problem(rule.line, f"{problem}; list its services, like tcp/502")


def host_pairs(senders: Iterable[Host], receivers: tuple[Host, ...]) -> Iterator[tuple[Host, Host]]:
    """Each sender with each receiver. What a host sends to itself never reaches the network."""
    return ((sender, receiver) for sender in senders for receiver in receivers if sender is not receiver)


def address_pairs(sender: Host, receiver: Host) -> list[tuple[bytes, bytes]]:
    """(receiver address, sender address) in each family that both hosts have."""
    return [(to, source) for to in receiver.addresses for source in sender.addresses if len(to) == len(source)]


def granted_by(rule: Rule, asked: Grants, exactly: bool = False) -> Iterator[tuple[tuple[bytes, bytes], Channels]]:
    """What a valid rule grants of `asked`, by itself or by its replies. Unless `exactly`, `any` meets every port."""
    meet = channels.intersection if exactly else channels.permitted
    for pair, granted in _grants_of(rule, _QUIET):
        if pair in asked and (part := meet(asked[pair], granted)):
            yield pair, part


def expand(rules: list[Rule], log: Log) -> Grants:
    """What each address may send to each other, replies included."""
    _check_size(rules, log)
    grants: Grants = {}
    # Pairs that several rules cover are joined at the end, since joining at each rule would take quadratic time.
    overlaps: dict[tuple[bytes, bytes], list[Channels]] = {}
    for rule in rules:
        for pair, granted in _grants_of(rule, log):
            if grants.setdefault(pair, granted) != granted:
                overlaps.setdefault(pair, []).append(granted)
    for pair, others in overlaps.items():
        grants[pair] = channels.union(grants[pair], *others)
    return grants


def _check_size(rules: list[Rule], log: Log) -> None:
    def count(hosts: tuple[Host, ...], size: int) -> int:
        return sum(len(address) == size for host in hosts for address in host.addresses)

    total = 0
    for rule in rules:
        sizes = openings(rule.services, rule.reply)
        pairs = sum(count(rule.senders, size) * count(rule.receivers, size) for size in sizes)
        # Each member of a group answers each sender.
        pairs += sum(
            count(rule.senders, size) * count(one.members, size)
            for one in rule.receivers
            if one.members
            for size in sizes
        )
        total += max(pairs, len(rule.senders) * len(rule.receivers))
        if total > MAX_ADDRESS_PAIRS:
            log.error(
                rule.line,
                f"with this flow the policy joins {total:,} pairs of addresses, and the limit is "
                f"{MAX_ADDRESS_PAIRS:,}; use smaller groups",
            )
            log.stop_on_errors()


def _grants_of(rule: Rule, log: Log) -> Iterator[tuple[tuple[bytes, bytes], Channels]]:
    opened = openings(rule.services, rule.reply)
    joined, apart = False, []
    for sender, receiver in host_pairs(rule.senders, rule.receivers):
        pairs = [pair for pair in address_pairs(sender, receiver) if len(pair[0]) in opened]
        joined |= bool(pairs)
        # A pair of MAC addresses does nothing for the rule's IP services.
        if not pairs or (len(pairs[0][0]) == 6 and len(opened) > 1):
            apart.append((sender, receiver))
        for pair in pairs:
            forward, back = opened[len(pair[0])]
            yield pair, forward
            if back and not receiver.members:
                yield pair[::-1], back
            elif back:
                members = (member for member in receiver.members if member is not sender)
                answering = (address for member in members for address in member.addresses)
                yield from (((pair[1], address), back) for address in answering if len(address) == len(pair[1]))

    if apart:
        sender, receiver = apart[0]
        lack = "no address family in common"
        if len(opened) == 1:
            lack = f"no {FAMILY_NAMES[min(opened)]} addresses on both sides, which '{rule.services[0]}' needs"
        problem = f"{quote(sender.name)} and {quote(receiver.name)} have {lack}"
        if joined:
            others = f" and {len(apart) - 1} more" if len(apart) > 1 else ""
            log.warn(rule.line, f"{problem}, so this flow leaves out that pair{others}; add addresses or split it")
        else:
            log.error(rule.line, f"{problem}; give one of them an address of the other's family")
    elif not joined:
        log.error(rule.line, f"this flow leads from {quote(rule.senders[0].name)} to itself only; change from or to")


def check_bundle_sizes(
    hosts: Iterable[Host], grants: Grants, networks: Networks, parameters: Parameters, log: Log
) -> None:
    """Refuse now a node whose bundle could not be written in the middle of a rekey."""
    sent: Counter[bytes] = Counter()
    for pair, granted in grants.items():
        sent[pair[1]] += channels.count(granted) * networks.ways(pair)
    limit = bundle.flow_limit(parameters)
    held: Counter[str] = Counter()
    for host in hosts:
        own = sum(sent[address] for address in host.addresses)
        for node in host.holders:
            held[node] += own
            if held[node] - own <= limit < held[node]:
                who = f"with {quote(host.name)}, delegate" if host.via else "host"
                log.error(
                    host.line,
                    f"{who} {quote(node)} needs keys for {held[node]:,} flows, and a bundle holds {limit:,}; "
                    "narrow its port ranges, or use tcp/any or udp/any",
                )


def warn_of_shadowed_requests(hosts: Iterable[Host], grants: Grants, log: Log) -> None:
    by_address = {address: host for host in hosts for address in host.addresses}
    found = {
        (by_address[sender].name, by_address[receiver].name): (by_address[sender].line, replies)
        for (receiver, sender), granted in grants.items()
        if (replies := channels.shadowing_replies(granted))
    }
    for (sender, receiver), (line, replies) in found.items():
        log.warn(
            line,
            f"{quote(sender)} may reach any port of {quote(receiver)} and also holds {channels.describe(replies)}, so "
            "its requests from those ports will be dropped as unsolicited; name the ports, or use any both ways",
        )
