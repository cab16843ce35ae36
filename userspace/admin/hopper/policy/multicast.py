"""The `multicast` section: groups that receive under one address."""

from hopper.bundle import MAX_BROADCASTS
from hopper.keys import subsets
from hopper.policy import values
from hopper.policy.addresses import broadcast_address, group_address
from hopper.policy.document import Node, Scalar
from hopper.policy.hosts import Inventory
from hopper.policy.model import Group, Host, Settings
from hopper.policy.problems import Log, Problem, quote
from hopper.protocol import FAMILY_NAMES

_EXAMPLE = "{address: 239.192.1.1, members: [plcs]}"
_KEYS = ("address", "broadcast", "members", "forgeable")
_JOINED_BY = {4: "igmp", 16: "mld"}


def read_groups(node: Node | None, inventory: Inventory, settings: Settings, log: Log) -> dict[bytes, Group]:
    """Adds each to the inventory too, where flows and tests find it."""
    groups: dict[bytes, Group] = {}
    with log:
        for key, value in values.entries(node, "multicast", f"{{io: {_EXAMPLE}}}"):
            with log:
                inventory.reserve(key)
                address, group = _group(key, value, inventory, log)
                groups[address] = group
                _check_room(key.line, group, inventory, settings)
                rule = None if group.broadcast else _JOINED_BY.get(len(address))
                if rule and rule not in settings.legacy:
                    problem = f"no legacy rule admits {rule!r}, so switches and routers never learn who is in"
                    log.warn(key.line, f"{problem} {quote(group.name)}; add {rule} to legacy")
        if node and (count := sum(group.broadcast for group in groups.values())) > MAX_BROADCASTS:
            raise Problem(node.line, f"{count} broadcast addresses, and the limit is {MAX_BROADCASTS}; use multicast")
    return groups


def _group(key: Scalar, node: Node, inventory: Inventory, log: Log) -> tuple[bytes, Group]:
    what = f"multicast group {quote(key.text)}"
    fields = values.fields(node, log, what, _EXAMPLE, _KEYS)
    broadcast = "broadcast" in fields
    if broadcast == ("address" in fields) or "members" not in fields:
        raise Problem(key.line, f"{what} needs 'members' and either 'address' or 'broadcast'; write it like {_EXAMPLE}")
    given = fields["broadcast" if broadcast else "address"]
    address = inventory.claim(broadcast_address(given) if broadcast else group_address(given), given, key)
    members = inventory.resolve(fields["members"], "members")
    for member in members:
        if len(address) not in map(len, member.addresses):
            lack = "'mac'" if len(address) == 6 else f"{FAMILY_NAMES[len(address)]} address"
            raise Problem(
                fields["members"].line, f"{quote(member.name)} has no {lack}, which {what} needs; give it one"
            )
    if members:
        inventory.add_group(Host(key.text, key.line, (address,), members=members))
    forgeable = "forgeable" in fields and values.flag(fields["forgeable"], "forgeable")
    return address, Group(key.text, sorted(member.name for member in members), broadcast, forgeable)


def _check_room(line: int, group: Group, inventory: Inventory, settings: Settings) -> None:
    count = len({node for member in group.members for node in inventory.hosts[member].holders})
    if not group.forgeable and not subsets.fits(settings.parameters, count):
        advice = " or ".join(subsets.remedies(settings.parameters, count))
        raise Problem(
            line,
            f"{count:,} nodes hold keys of {quote(group.name)}, too many to keep each from posing as a sender to the "
            f"others; {f'under crypto set {advice}' if advice else 'split the group'}, "
            "or accept that with 'forgeable: true' on the group",
        )
