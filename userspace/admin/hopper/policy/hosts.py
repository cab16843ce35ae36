"""Hosts and networks, and the groups and zones that they form."""

import copy
import ipaddress
import math
import re
from collections.abc import Collection
from dataclasses import replace

from hopper.bundle import MAX_ADDRESSES, MAX_PROTECTED
from hopper.policy import values
from hopper.policy.addresses import ip_address, ip_interface, mac_address
from hopper.policy.brownfield import floating, networks
from hopper.policy.document import Node, Scalar
from hopper.policy.forwarders import exact_interface, interface_name
from hopper.policy.model import Attachment, Host
from hopper.policy.problems import Limit, Log, Problem, quote
from hopper.policy.stage_settings import read_stage
from hopper.util import times
from hopper.util.errors import suggest
from hopper.util.prefixes import Addresses

MENTIONS = Limit(3_000_000, "mentions of hosts, counting each member of a group", "use smaller groups")

_EXAMPLE = "{addresses: [10.0.1.10], zone: control}"
_REMARKS = ("description", "owner")
_COMMON_KEYS = ("zone", "groups", "stage", "via", "port", *_REMARKS)
_KEYS = ("addresses", "mac", *_COMMON_KEYS, "router", "interfaces", "unmanaged", "shared_by", "sleeps")
_NETWORK_EXAMPLE = "{prefixes: [10.8.0.0/16], via: edge}"
_NETWORK_KEYS = ("prefixes", "except", *_COMMON_KEYS)
# What a host with one of the first two cannot have, and why.
_EXCLUDED = {
    "unmanaged": (("via", "port", "stage", "router", "interfaces", "shared_by"), "nothing of HOPPER serves it"),
    "shared_by": (("mac", "via", "port", "stage", "router", "interfaces"), "the hosts that share it have their own"),
}
_MULTICAST = "multicast group"


def _read_router(node: Node, addresses: list[bytes], others: list[Attachment]) -> Attachment:
    router, shown = Attachment(*ip_interface(node), None), quote(values.text(node, "a router"))
    if any(len(other.address) == len(router.address) for other in others):
        raise Problem(node.line, f"router {shown} is the second of its family; keep one for IPv4 and one for IPv6")
    if router.address in addresses or not any(map(router.reaches, addresses)):
        raise Problem(
            node.line, f"router {shown} is no neighbour of this host; give the router's address on its network"
        )
    return router


def _read_interfaces(node: Node, what: str, is_device: bool) -> tuple[str, ...]:
    if is_device:
        raise Problem(node.line, f"{what} is behind a delegate, so it has no 'interfaces'; name its 'port' instead")
    names = tuple(dict.fromkeys(map(interface_name, values.words(node))))
    if not 1 <= len(names) <= MAX_PROTECTED:
        raise Problem(node.line, f"{what} has {len(names)} interfaces; give it 1 to {MAX_PROTECTED}, or leave them out")
    if odd := next((name for name in names if re.search(r"[*?[\\]", name.removesuffix("*"))), None):
        raise Problem(node.line, f"{what} has the interface {quote(odd)}; give a name, or its start and a star: 'en*'")
    if "lo" in names:
        raise Problem(node.line, f"{what} names 'lo', whose traffic never leaves the machine; remove it")
    return names


class Inventory:
    """The hosts. Hosts, zones and both kinds of group can stand in the same places, so they share one namespace."""

    def __init__(self, node: Node | None, of_networks: Node | None, other_nodes: Collection[str], log: Log) -> None:
        self.hosts: dict[str, Host] = {}
        self.has_remarks = False
        self._log = log
        self._other_nodes = other_nodes
        self._owners: dict[bytes, Scalar] = {}
        self._kinds: dict[str, tuple[str, int]] = {}
        self._halves: dict[str, Node] = {}

        entries = values.entries(node, "hosts", f"{{scada: {_EXAMPLE}}}")
        self._kinds.update((key.text, ("host", key.line)) for key, _ in entries)
        members: dict[str, list[Host]] = {key.text: [] for key, _ in entries}
        for key, value in entries:
            with log:
                self.hosts[key.text] = self._read_host(key, value)
        # By name, so that the order in the file cannot change a stand-in.
        listed = values.entries(of_networks, "networks", f"{{office: {_NETWORK_EXAMPLE}}}")
        for key, value in sorted(listed, key=lambda entry: entry[0].text):
            with log:
                members[self._label(key, "network")] = []
                self.hosts[key.text] = self._read_network(key, value)
        for name, halves in self._halves.items():
            with log:
                shared_by = floating.read_halves(halves, name, self.hosts, self._halves)
                self.hosts[name] = replace(self.hosts[name], shared_by=shared_by)
        for host in self.hosts.values():
            for name in filter(None, (host.name, host.zone, *host.groups)):
                members.setdefault(name, []).append(host)
        self._members = {name: tuple(hosts) for name, hosts in members.items()}

    @property
    def names(self) -> Collection[str]:
        return self._members.keys()

    def logging_to(self, log: Log) -> "Inventory":
        other = copy.copy(self)
        other._log = log
        return other

    def reserve(self, key: Scalar) -> None:
        """Takes a name for a multicast group. Until `add_group`, it stands for nobody."""
        self._members[self._label(key, _MULTICAST)] = ()

    def add_group(self, group: Host) -> None:
        self._members[group.name] = (group,)

    def resolve(self, node: Node, what: str) -> tuple[Host, ...]:
        """The hosts that a list names; under `to`, multicast groups too. Wrong names are logged and left out."""
        if isinstance(node, Scalar) and node.text in self._members and self._kinds[node.text][0] != _MULTICAST:
            return self._mention(node)
        found: dict[str, Host] = {}
        items = values.words(node)
        if not items:
            self._log.error(node.line, f"{what} is empty; name a host, group or zone")
        for item in items:
            with self._log:
                name = values.text(item, what)
                if name not in self._members:
                    raise Problem(item.line, f"unknown host, group or zone {quote(name)}; {self._advice(name)}")
                if what != "to" and self._kinds[name][0] == _MULTICAST:
                    problem = f"{quote(name)} is a multicast group, which can only receive"
                    raise Problem(item.line, f"{problem}; under '{what}', name its members")
                found.update((host.name, host) for host in self._mention(Scalar(item.line, name)))
        return tuple(found.values())

    def _mention(self, name: Scalar) -> tuple[Host, ...]:
        hosts = self._members[name.text]
        self._log.count(name.line, len(hosts), MENTIONS)
        return hosts

    def _advice(self, name: str) -> str:
        if name in self._other_nodes:
            return "a forwarder or delegate that sends or receives must be under hosts too"
        if "/" in name or values.fold(name) == "internet":
            return f"add it under networks, like 'office: {_NETWORK_EXAMPLE}', and use that name"
        if "," in name:
            return "list several names in brackets, like [hmi, scada]"
        try:
            return f"use the name of that address's host, {self._owners[ipaddress.ip_address(name).packed].text!r}"
        except (ValueError, KeyError):
            return suggest(name, self._members, "add it under hosts")

    def _read_host(self, key: Scalar, node: Node) -> Host:
        log = self._log
        name = values.name(key, "a host's name")
        what = f"host {quote(name)}"
        mistakes = len(log.errors)
        fields = values.fields(node, log, what, _EXAMPLE, _KEYS, kept=_REMARKS)
        items = values.words(fields.get("addresses"))
        unmanaged = "unmanaged" in fields and values.flag(fields["unmanaged"], "unmanaged")
        if not unmanaged:
            fields.pop("unmanaged", None)
        for word, (excluded, reason) in _EXCLUDED.items():
            if word in fields and (other := next((other for other in excluded if other in fields), None)):
                raise Problem(key.line, f"{what} has both {word!r} and {other!r}, but {reason}; remove one")
        if not items and len(log.errors) == mistakes and not ("mac" in fields and ("via" in fields or unmanaged)):
            log.error(key.line, f"{what} has no 'addresses'; write it like {_EXAMPLE}, or give it a 'mac' and a 'via'")
        if len(items) > MAX_ADDRESSES:
            log.error(key.line, f"{what} has {len(items)} addresses; give it 1 to {MAX_ADDRESSES}")

        addresses, mac = [], None
        for item in items:
            with log:
                addresses.append(self.claim(ip_address(item), item, key))
        with log:
            mac = self.claim(mac_address(fields["mac"]), fields["mac"], key) if "mac" in fields else None
        host = self._read_place(key, what, fields)
        routers: list[Attachment] = []
        for item in values.words(fields.get("router")):
            with log:
                routers.append(_read_router(item, addresses, routers))
        interfaces: tuple[str, ...] = ()
        with log:
            if "interfaces" in fields:
                interfaces = _read_interfaces(fields["interfaces"], what, bool(host.via))
        if "shared_by" in fields:
            self._halves[name] = fields["shared_by"]
        addresses += [mac] if mac else []
        return replace(
            host,
            addresses=tuple(addresses),
            mac=mac,
            routers=tuple(routers),
            interfaces=interfaces,
            sleeps=math.ceil(values.time(fields["sleeps"], "sleeps", times.duration)) if "sleeps" in fields else 0,
            unmanaged=unmanaged,
        )

    def _read_network(self, key: Scalar, node: Node) -> Host:
        what, required = f"network {quote(key.text)}", ("prefixes", "via")
        fields = values.fields(node, self._log, what, _NETWORK_EXAMPLE, _NETWORK_KEYS, required=required, kept=_REMARKS)
        blocks = tuple(map(networks.read_block, values.words(fields.get("prefixes"))))
        if "prefixes" in fields and not blocks:
            raise Problem(key.line, f"the prefixes of {what} are empty; write it like {_NETWORK_EXAMPLE}")
        excepted = Addresses()
        for item in values.words(fields.get("except")):
            block = networks.read_block(item)
            if blocks and not any(block & own for own in blocks):
                shown = quote(values.text(item, "except"))
                raise Problem(item.line, f"{shown} is no part of {what}; correct it, or remove it from 'except'")
            excepted = Addresses([*excepted, *block])
        stand_ins = networks.stand_ins(key.text, (block - excepted for block in blocks), self._owners)
        self._owners.update(dict.fromkeys(stand_ins, key))
        return replace(
            self._read_place(key, what, fields), addresses=tuple(stand_ins), blocks=blocks, excepted=excepted
        )

    def _read_place(self, key: Scalar, what: str, fields: dict[str, Node]) -> Host:
        """What hosts and networks have in common."""
        log, groups, zone = self._log, [], None
        for item in values.words(fields.get("groups")):
            with log:
                groups.append(self._label(item, "group"))
        with log:
            zone = self._label(fields["zone"], "zone") if "zone" in fields else None
        stage, via, port = None, list[str](), ""
        with log:
            stage = read_stage(fields)
        with log:
            via = [values.name(item, "via") for item in values.words(fields.get("via"))]
            if "via" in fields and not via:
                raise Problem(key.line, f"the via of {what} is empty; name its delegate, or leave it out")
            port = exact_interface(fields["port"], "port") if "port" in fields else ""
            if port and not via:
                raise Problem(key.line, f"{what} has the 'port' {quote(port)} and no delegate; add 'via', or remove it")
        groups, via = list(dict.fromkeys(groups)), list(dict.fromkeys(via))
        host = Host(key.text, key.line, (), None, zone, tuple(groups), stage, tuple(via), port)
        for word in filter(fields.__contains__, _REMARKS):
            self.has_remarks = True
            with log:
                text = "" if values.is_null(fields[word]) else values.remark(fields[word], word)
                host = replace(host, owner=text) if word == "owner" else replace(host, description=text)
        return host

    def claim(self, address: bytes, node: Node, host: Scalar) -> bytes:
        if owner := self._owners.get(address):
            raise Problem(
                node.line,
                f"address {quote(values.text(node, 'an address'))} already belongs to {quote(owner.text)} "
                f"on {self._log.places.refer(owner.line)}; list each address once",
            )
        self._owners[address] = host
        return address

    def _label(self, node: Node, kind: str) -> str:
        name = values.name(node, f"a {kind}'s name")
        first_kind, line = self._kinds.setdefault(name, (kind, node.line))
        if first_kind != kind:
            place = self._log.places.refer(line)
            raise Problem(node.line, f"{kind} {quote(name)} has the name of the {first_kind} on {place}; rename one")
        if kind == "group" and "," in name:
            raise Problem(node.line, f"group {quote(name)} holds a comma; list several groups in brackets")
        return name
