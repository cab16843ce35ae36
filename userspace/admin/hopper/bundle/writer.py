"""Writes what it is given, so that tests can make bundles that a node must refuse."""

import zlib
from collections.abc import Iterable, Iterator

from hopper.bundle import layout
from hopper.bundle.layout import BundleError, Type, pack_address, pack_flow, pack_prefix, require
from hopper.bundle.model import Bundle, BundleEpoch, FlowRange, Link
from hopper.suites import SUITES
from hopper.util import numbers, prefixes


def encode(bundle: Bundle) -> bytes:
    """The file's bytes."""
    body = _join(_records(bundle))
    for kind, epochs in ((Type.EPOCH, bundle.epochs), (Type.CONTROL_EPOCH, bundle.control)):
        for epoch in epochs:
            p = epoch.parameters
            body += _join(
                [(kind, layout.EPOCH.pack(epoch.number, SUITES[p.suite].number, p.macs, p.mac_bytes, epoch.send))]
            )
            body += pack_keys(epoch)
    size = layout.HEADER.size + len(body) + layout.CRC_SIZE
    if size > layout.MAX_SIZE:
        raise BundleError(
            f"the bundle of {bundle.node!r} would take {size >> 20} MiB and the limit is {layout.MAX_SIZE >> 20}; "
            "give it fewer flows, or narrower port ranges"
        )
    data = layout.HEADER.pack(layout.MAGIC, layout.FORMAT_VERSION, 0, size, bundle.domain_id, bundle.serial) + body
    return data + zlib.crc32(data).to_bytes(layout.CRC_SIZE)


def pack_keys(epoch: BundleEpoch) -> bytes:
    """The key records, which take a fifth of the memory that way."""
    return _join(_key_records(epoch)) + epoch.packed


def _join(records: Iterable[tuple[Type, bytes]]) -> bytes:
    return b"".join([layout.RECORD.pack(kind, len(value)) + value for kind, value in records])


def _records(bundle: Bundle) -> Iterator[tuple[Type, bytes]]:
    yield Type.DOMAIN, bundle.domain.encode()
    yield Type.NODE, bundle.node.encode()
    yield Type.MTU, bundle.mtu.to_bytes(2)
    if bundle.numbers != numbers.DEFAULTS:
        yield Type.NUMBERS, layout.NUMBERS.pack(*bundle.numbers)
    yield from _legacy_records(bundle)
    for address in bundle.addresses or ():
        yield Type.ADDRESS, pack_address(address)
    for address, port in bundle.controllers.items():
        yield Type.CONTROLLER, layout.CONTROLLER.pack(pack_address(address), port)
    if bundle.source:
        yield Type.SOURCE, pack_address(bundle.source)
    for pattern in bundle.interfaces:
        yield Type.INTERFACE, pattern.encode()
    yield from ((Type.PROTECTED, pattern.encode()) for pattern in bundle.protected)
    for address, mac in bundle.neighbours.items():
        yield Type.NEIGHBOUR, layout.NEIGHBOUR.pack(pack_address(address), mac)
    yield from _plant_records(bundle)
    for address, length in bundle.routers.items():
        yield Type.ROUTER, layout.ROUTER.pack(pack_address(address), length)
    if bundle.limits_replays:
        yield Type.REPLAY_LIMIT, b""
    if bundle.issued:
        yield Type.ISSUED, layout.ISSUED.pack(bundle.issued)
    for time, first, last_port, is_received in bundle.expiries:
        yield Type.EXPIRY, layout.EXPIRY.pack(time, last_port, is_received, pack_flow(first))
    if bundle.join_rate:
        yield Type.JOIN, layout.RATE.pack(bundle.join_rate)
    yield from ((Type.GREET, pattern.encode()) for pattern in bundle.greets_on)
    if bundle.sleeps:
        yield Type.SLEEPS, layout.SLEEPS.pack(bundle.sleeps)
    if bundle.note:
        yield Type.NOTE, bundle.note
    # What a node keeps is always older than what it is given.
    for number, send in sorted(bundle.kept.items()):
        yield Type.KEEP, layout.KEEP.pack(number, send)


def _legacy_records(bundle: Bundle) -> Iterator[tuple[Type, bytes]]:
    custom = [name for name in bundle.legacy if name not in layout.LEGACY_KINDS]
    require(len(custom) <= len(layout.CUSTOM_KINDS), "too many legacy rules for EtherTypes and UDP ports")
    kinds = layout.LEGACY_KINDS | dict(zip(custom, layout.CUSTOM_KINDS, strict=False))
    for name, rate in bundle.legacy.items():
        form, _, number = name.partition("/")
        if name in custom:
            numbers = {"ether": (int(number, 0), 0), "udp": (0, int(number, 0))}[form]
            yield Type.LEGACY, layout.CUSTOM_LEGACY.pack(kinds[name], rate, *numbers)
        else:
            yield Type.ROUTING if name in layout.ROUTING_KINDS else Type.LEGACY, layout.LEGACY.pack(kinds[name], rate)
    senders = [(kinds[name], pack_address(one)) for name, listed in bundle.legacy_senders.items() for one in listed]
    if senders:
        yield Type.LEGACY_SENDERS, b"".join(layout.LEGACY_SENDER.pack(*sender) for sender in senders)


def _plant_records(bundle: Bundle) -> Iterator[tuple[Type, bytes]]:
    if any(stages := bytes(map(layout.STAGES.index, (bundle.stage, bundle.transit_stage)))):
        yield Type.STAGE, stages
    for address, stage, mac, port in bundle.devices:
        yield (
            Type.DEVICE,
            pack_prefix(address, layout.PLACE.pack(layout.STAGES.index(stage), mac or b"", port.encode())),
        )
    yield from ((Type.INSIDE, pattern.encode()) for pattern in bundle.inside)
    if bundle.outside is not None:
        yield Type.OUTSIDE, bundle.outside.encode()
    yield from ((Type.UNREADY, pack_prefix(address)) for address in bundle.unready)
    yield from ((Type.EXEMPT, pack_prefix(address)) for address in bundle.exempt)
    yield from ((Type.BROADCAST, address) for address in bundle.broadcasts)
    yield from ((Type.LINK, _pack_link(link)) for link in bundle.links)
    if relay := bundle.relay:
        yield Type.RELAY, layout.RELAY.pack(pack_address(relay.address), relay.port, relay.secret)
    yield from [(Type.ISOLATE, b"")] * bundle.isolates
    yield from ((Type.MEMBER, layout.MEMBER.pack(pack_address(at), port.encode())) for at, port in bundle.members)
    yield from ((Type.SHARED, pack_address(address)) for address in bundle.shared)
    for first, last_port in sorted(bundle.unmanaged, key=_search_order):
        yield Type.UNMANAGED, layout.UNMANAGED.pack(pack_flow(first), last_port)


def _search_order(flows: FlowRange) -> tuple[int | bytes, ...]:
    number, flags, protocol, port, _, _, receiver, sender = layout.FLOW.unpack(pack_flow(flows.first))
    return number, receiver, sender, protocol, flags, port


def _pack_link(link: Link) -> bytes:
    return layout.LINK.pack(
        *(link.name.encode(), layout.LINK_KINDS[link.kind], link.end, link.identifier, link.port, link.mtu),
        *(pack_address(link.local), pack_address(link.remote), link.bridge.encode()),
        *(pack_address(link.inner) if link.inner else b"", link.prefix_length),
    )


def _key_records(epoch: BundleEpoch) -> Iterator[tuple[Type, bytes]]:
    for index, key in sorted(epoch.root_keys.items()):
        yield Type.ROOT_KEY, layout.ROOT.pack(index, key)
    for address, keys in epoch.receivers.items():
        yield Type.NETWORK if prefixes.split(address)[1] else Type.RECEIVER, pack_prefix(address) + b"".join(keys)
    for flow, keys in epoch.flows.items():
        yield Type.FLOW, pack_flow(flow) + b"".join(keys)
    for flow in epoch.revoked:
        yield Type.REVOKED, pack_flow(flow)
    of_seal = range(epoch.parameters.macs, epoch.parameters.keys)
    for address, share in epoch.groups.items():
        start = layout.GROUP.pack(pack_address(address), sum(1 << index for index in share if index not in of_seal))
        yield Type.GROUP, start + b"".join(share[index] for index in sorted(share))
    for identifier, key in epoch.link_keys.items():
        yield Type.LINK_KEY, layout.LINK_KEY.pack(identifier, key)
    for identifier, key in epoch.relay_keys.items():
        yield Type.RELAY_KEY, layout.LINK_KEY.pack(identifier, key)
