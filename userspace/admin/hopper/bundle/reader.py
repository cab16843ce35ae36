"""Reads a bundle, strictly."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator

from hopper.bundle import layout
from hopper.bundle.layout import BundleError, Type, require, unpack_address, unpack_flow, unpack_free_bits
from hopper.bundle.model import Bundle, BundleEpoch, Device, Expiry, FlowRange, Link, Relay
from hopper.protocol import ENCRYPTED, KEY_SIZE, Flow, Parameters, cut, is_group
from hopper.suites import SUITES
from hopper.util import numbers, prefixes

_KNOWN_TYPES = frozenset(Type)
_KEY_TYPES = {Type.ROOT_KEY, Type.RECEIVER, Type.FLOW, Type.REVOKED, Type.GROUP, Type.LINK_KEY, Type.NETWORK}
_KEY_TYPES |= {Type.RELAY_KEY}
_TYPES_OF_A_RELAY = {Type.DOMAIN, Type.NODE, Type.MTU, Type.NUMBERS, Type.RELAY}
_LEGACY_NAMES = {number: name for name, number in layout.LEGACY_KINDS.items()}
_LINK_NAMES = {number: name for name, number in layout.LINK_KINDS.items()}
_SUITE_NAMES = {suite.number: name for name, suite in SUITES.items()}


def decode(data: bytes) -> Bundle:
    """Read a bundle, or raise BundleError."""
    require(len(data) >= layout.HEADER.size + layout.CRC_SIZE and data.startswith(layout.MAGIC), "not a bundle")
    _, version, zero, size, domain_id, serial = layout.HEADER.unpack_from(data)
    require(version == layout.FORMAT_VERSION, f"bundle format {version} is unknown; upgrade hopper")
    require(size == len(data) <= layout.MAX_SIZE, f"damaged bundle: {len(data)} bytes where it announces {size}")
    require(
        zlib.crc32(data[: -layout.CRC_SIZE]).to_bytes(layout.CRC_SIZE) == data[-layout.CRC_SIZE :],
        "damaged bundle: wrong checksum",
    )
    bundle = Bundle("", domain_id, "", serial, 0, {}, [], numbers=numbers.DEFAULTS)
    legacy: dict[Type, list[bytes]] = defaultdict(list)
    try:
        require(zero == 0, "reserved bytes are set")
        for kind, value in _split(body := data[layout.HEADER.size : -layout.CRC_SIZE]):
            if kind in (Type.EPOCH, Type.KEEP):
                require(not bundle.control, "a data epoch comes after a control epoch")
            if kind in (Type.EPOCH, Type.CONTROL_EPOCH):
                _read_epoch(bundle.epochs if kind == Type.EPOCH else bundle.control, value)
            elif kind == Type.KEEP:
                bundle.kept.update([layout.KEEP.unpack(value)])
            elif kind in _KEY_TYPES:
                require(bool(bundle.control or bundle.epochs), "keys come before the first epoch")
                _read_keys((bundle.control or bundle.epochs)[-1], kind, value, bool(bundle.control))
            else:
                require(not (bundle.epochs or bundle.control), "a setting comes after an epoch")
                if kind in (Type.LEGACY, Type.ROUTING):
                    is_routing = bool(value) and _LEGACY_NAMES.get(value[0]) in layout.ROUTING_KINDS
                    require(is_routing == (kind == Type.ROUTING), "a legacy rule in the wrong type of record")
                    legacy[Type.LEGACY].append(value)
                elif kind == Type.LEGACY_SENDERS:
                    legacy[kind].append(value)
                else:
                    _read_setting(bundle, kind, value)
        _read_legacy(bundle, legacy[Type.LEGACY], legacy[Type.LEGACY_SENDERS])
        require(bool(bundle.domain and bundle.node and bundle.mtu), "the domain, node or MTU is missing")
        data_epochs = [*(epoch.send for epoch in bundle.epochs), *(on for at, on in bundle.kept.items() if at)]
        kinds = [sends for sends in (data_epochs, [epoch.send for epoch in bundle.control]) if sends]
        if bundle.relay:
            needed = {kind for kind, _ in _split(body) if kind < layout.FIRST_OPTIONAL_TYPE}
            require(needed <= _TYPES_OF_A_RELAY, "a relay has the keys or settings of a node")
        else:
            require({sum(sends) for sends in kinds} == {1}, "exactly one epoch must be for sending")
    except (ValueError, struct.error) as error:
        raise BundleError(f"invalid bundle: {error}") from None
    return bundle


def _split(body: bytes) -> Iterator[tuple[Type, bytes]]:
    end = 0
    while end < len(body):
        kind, size = layout.RECORD.unpack_from(body, end)
        end += layout.RECORD.size + size
        require(end <= len(body), "a record is cut short")
        if kind in _KNOWN_TYPES:
            yield Type(kind), body[end - size : end]
        else:
            require(kind >= layout.FIRST_OPTIONAL_TYPE, f"unknown record type {kind}")


def _read_setting(bundle: Bundle, kind: Type, value: bytes) -> None:
    if kind == Type.DOMAIN:
        require(not bundle.domain, "two domain names")
        bundle.domain = _read_name(value)
    elif kind == Type.NODE:
        require(not bundle.node, "two node names")
        bundle.node = _read_name(value)
    elif kind == Type.MTU:
        require(not bundle.mtu, "two MTUs")
        (bundle.mtu,) = struct.unpack(">H", value)
        require(bundle.mtu >= layout.MIN_MTU, f"MTU {bundle.mtu}")
    elif kind == Type.ADDRESS:
        require(len(bundle.addresses or ()) <= layout.MAX_ADDRESSES, "too many addresses")
        bundle.addresses = [*(bundle.addresses or ()), unpack_address(value)]
    elif kind == Type.CONTROLLER:
        address, port = layout.CONTROLLER.unpack(value)
        bundle.controllers[unpack_address(address)] = port
    elif kind == Type.SOURCE:
        bundle.source = unpack_address(value)
    elif kind == Type.INTERFACE:
        bundle.interfaces.append(_read_name(value))
    elif kind == Type.PROTECTED:
        bundle.protected.append(_read_name(value))
    elif kind == Type.NEIGHBOUR:
        address, mac = layout.NEIGHBOUR.unpack(value)
        bundle.neighbours[unpack_address(address)] = mac
    elif kind == Type.ROUTER:
        address, length = layout.ROUTER.unpack(value)
        bundle.routers[unpack_address(address)] = length
    elif kind == Type.NUMBERS:
        bundle.numbers = layout.NUMBERS.unpack(value)
    elif kind == Type.NOTE:
        bundle.note = value
    elif kind == Type.JOIN:
        (bundle.join_rate,) = layout.RATE.unpack(value)
        require(bundle.join_rate != 0, "joining with rate 0")
    elif kind == Type.GREET:
        bundle.greets_on.append(_read_name(value))
    elif kind == Type.SLEEPS:
        (bundle.sleeps,) = layout.SLEEPS.unpack(value)
    elif kind == Type.ISSUED:
        (bundle.issued,) = layout.ISSUED.unpack(value)
    elif kind == Type.EXPIRY:
        time, last_port, is_received, flow = layout.EXPIRY.unpack(value)
        bundle.expiries.append(Expiry(time, _read_flow(flow), last_port, is_received))
    elif kind == Type.REPLAY_LIMIT:
        require(not value, "a replay limit with contents")
        bundle.limits_replays = True
    else:
        _read_plant_setting(bundle, kind, value)


def _read_plant_setting(bundle: Bundle, kind: Type, value: bytes) -> None:
    if kind == Type.STAGE:
        bundle.stage, bundle.transit_stage = map(_read_stage, value)
    elif kind == Type.DEVICE:
        prefix = _read_prefix(value, layout.PLACE.size)
        stage, mac, port = layout.PLACE.unpack_from(value, layout.ADDRESS.size)
        bundle.devices.append(Device(prefix, _read_stage(stage), mac if any(mac) else None, _read_padded(port)))
    elif kind == Type.INSIDE:
        bundle.inside.append(_read_name(value))
    elif kind == Type.OUTSIDE:
        require(bundle.outside is None, "two outside ports")
        bundle.outside = _read_name(value)
    elif kind == Type.UNREADY:
        bundle.unready.append(_read_prefix(value))
    elif kind == Type.EXEMPT:
        require(len(bundle.exempt) < layout.MAX_EXEMPT, "too many exempt addresses")
        bundle.exempt.append(_read_prefix(value))
    elif kind == Type.BROADCAST:
        require(len(value) == 4 and len(bundle.broadcasts) < layout.MAX_BROADCASTS, "a broadcast address")
        bundle.broadcasts.append(value)
    elif kind == Type.ISOLATE:
        require(not value, "an isolation with contents")
        bundle.isolates = True
    elif kind == Type.MEMBER:
        address, port = layout.MEMBER.unpack(value)
        bundle.members.append((unpack_address(address), _read_padded(port)))
    elif kind == Type.SHARED:
        bundle.shared.append(unpack_address(value))
    elif kind == Type.RELAY:
        address, port, secret = layout.RELAY.unpack(value)
        bundle.relay = Relay(unpack_address(address), port, secret)
    elif kind == Type.UNMANAGED:
        flow, last_port = layout.UNMANAGED.unpack(value)
        first = _read_flow(flow)
        require(not first.flags & ENCRYPTED and first.port <= last_port, "a flow of an unmanaged host")
        require(len(bundle.unmanaged) < layout.MAX_UNMANAGED, "too many flows of unmanaged hosts")
        bundle.unmanaged.append(FlowRange(first, last_port))
    else:
        bundle.links.append(_read_link(value))


def _read_legacy(bundle: Bundle, rules: list[bytes], senders: list[bytes]) -> None:
    names = {}
    for value in rules:
        number, rate = layout.LEGACY.unpack_from(value)
        if number in layout.CUSTOM_KINDS:
            _, _, ether_type, port = layout.CUSTOM_LEGACY.unpack(value)
            require(bool(ether_type) != bool(port), f"legacy rule {number} needs an EtherType or a port")
            names[number] = f"udp/{port}" if port else f"ether/{ether_type:#06x}"
        else:
            require(number in _LEGACY_NAMES and len(value) == layout.LEGACY.size, f"legacy rule {number}")
            names[number] = _LEGACY_NAMES[number]
        require(rate != 0, f"legacy rule {number} with rate 0")
        bundle.legacy[names[number]] = rate
    listed = [sender for value in senders for sender in layout.LEGACY_SENDER.iter_unpack(value)]
    require(len(senders) <= 1 and len(listed) <= layout.MAX_LEGACY_SENDERS, "too many legacy senders")
    for number, address in listed:
        require(number in names, f"a sender for legacy rule {number}, which is missing")
        bundle.legacy_senders.setdefault(names[number], []).append(unpack_address(address))


def _read_link(value: bytes) -> Link:
    name, kind, end, identifier, port, mtu, local, remote, bridge, inner, prefix_length = layout.LINK.unpack(value)
    require(kind in _LINK_NAMES and end <= 1 and local[0] == remote[0], f"link of kind {kind} with end {end}")
    return Link(
        name=_read_name(name.rstrip(b"\0")),
        kind=_LINK_NAMES[kind],
        end=end,
        identifier=identifier,
        port=port,
        mtu=mtu,
        local=unpack_address(local),
        remote=unpack_address(remote),
        bridge=_read_padded(bridge),
        inner=unpack_address(inner) if inner[0] else None,
        prefix_length=prefix_length,
    )


def _read_stage(number: int) -> str:
    require(number < len(layout.STAGES), f"stage {number}")
    return layout.STAGES[number]


def _read_padded(value: bytes) -> str:
    return _read_name(value.rstrip(b"\0")) if any(value) else ""


def _read_name(value: bytes) -> str:
    require(0 < len(value) <= layout.MAX_NAME_BYTES and min(value) >= 0x20 and 0x7F not in value, f"name {value!r}")
    return value.decode()


def _read_epoch(epochs: list[BundleEpoch], value: bytes) -> None:
    number, suite, macs, mac_bytes, send = layout.EPOCH.unpack(value)
    require(len(epochs) < 2, "more than two epochs")
    require(all(epoch.number < number for epoch in epochs), "epochs are out of order")
    require(suite in _SUITE_NAMES and send <= 1, f"epoch {number} has suite {suite} and sending flag {send}")
    epochs.append(BundleEpoch(number, Parameters(_SUITE_NAMES[suite], macs, mac_bytes), bool(send)))


def _read_keys(epoch: BundleEpoch, kind: Type, value: bytes, is_control: bool) -> None:
    macs, count = epoch.parameters.macs, epoch.parameters.keys
    is_sealed_data = epoch.parameters.sealed and not is_control
    if kind == Type.ROOT_KEY:
        index, key = layout.ROOT.unpack(value)
        require(max(epoch.root_keys, default=-1) < index < macs, "a root key's index is out of order or range")
        epoch.root_keys[index] = key
    elif kind == Type.RECEIVER:
        epoch.receivers[unpack_address(value[: layout.ADDRESS.size])] = _cut_keys(value[layout.ADDRESS.size :], count)
    elif kind == Type.NETWORK:
        require(is_sealed_data, "a network outside a sealed data epoch")
        keys_at = layout.ADDRESS.size + 1
        epoch.receivers[_read_prefix(value[:keys_at])] = _cut_keys(value[keys_at:], count)
    elif kind == Type.FLOW:
        flow = _read_keyed_flow(value[: layout.FLOW.size], is_sealed_data)
        epoch.flows[flow] = _cut_keys(value[layout.FLOW.size :], count)
    elif kind == Type.GROUP:
        address, mask = layout.GROUP.unpack_from(value)
        require(0 < mask < 1 << macs, f"a group's MACs {mask:#x}")
        indices = [index for index in range(count) if mask >> index & 1 or index >= macs]
        keys = _cut_keys(value[layout.GROUP.size :], len(indices))
        epoch.groups[unpack_address(address)] = dict(zip(indices, keys, strict=True))
    elif kind == Type.LINK_KEY:
        epoch.link_keys.update([layout.LINK_KEY.unpack(value)])
    elif kind == Type.RELAY_KEY:
        epoch.relay_keys.update([layout.LINK_KEY.unpack(value)])
    else:
        epoch.revoked.append(_read_keyed_flow(value, is_sealed_data))


def _read_keyed_flow(value: bytes, is_sealed_data: bool) -> Flow:
    require(is_sealed_data or not unpack_flow(value).flags & ENCRYPTED, "an encrypted flow outside a sealed data epoch")
    require(is_sealed_data or not any(unpack_free_bits(value)), "free bits outside a sealed data epoch")
    return _read_flow(value)


def _read_flow(value: bytes) -> Flow:
    flow, (receiver, sender) = unpack_flow(value), unpack_free_bits(value)
    return flow._replace(receiver=_prefix_of(flow.receiver, receiver), sender=_prefix_of(flow.sender, sender))


def _read_prefix(value: bytes, fields_size: int = 0) -> bytes:
    """Of a record that starts with an address, and may end with its free bits."""
    rest = value[layout.ADDRESS.size + fields_size :]
    require(len(rest) <= 1, "a record is too long")
    require(rest != b"\0", "a network with no free bits")
    return _prefix_of(unpack_address(value[: layout.ADDRESS.size]), int.from_bytes(rest))


def _prefix_of(address: bytes, free_bits: int) -> bytes:
    if free_bits:
        require(len(address) != 6 and not is_group(address), "free bits in a MAC address or a group's")
        require(cut(address, free_bits) == address, "a network's address has free bits set")
    return prefixes.join(address, free_bits)


def _cut_keys(value: bytes, count: int) -> list[bytes]:
    require(len(value) == count * KEY_SIZE, f"a record does not hold {count} keys")
    return [value[start : start + KEY_SIZE] for start in range(0, len(value), KEY_SIZE)]
