"""The bundle file: one node's keys and settings. docs/formats.md gives the bytes.

`encode` writes what it is given, so that tests can make bundles that a node must refuse. `decode` is strict.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from hopper.errors import HopperError
from hopper.protocol import FAMILY_BY_SIZE, KEY_SIZE, Flow, Parameters, family
from hopper.suites import SUITES

MAGIC = b"HOPB"
ENROLMENT_MAGIC = b"HOPE"
FORMAT_VERSION = 1
MAX_SIZE = 64 << 20
MAX_ADDRESSES = 64
MAX_NAME_BYTES = 255
MAX_NOTE = 512
MIN_MTU = 576
KEEP_ALL = 0
UNLIMITED = 0xFFFFFFFF
LEGACY_KINDS = {"arp": 1, "nd": 2, "igmp": 3, "mld": 4, "icmp-errors": 5, "stp": 6, "lldp": 7}

_HEADER = struct.Struct(">4sHHI16sQ")
_RECORD = struct.Struct(">HH")
_LEGACY = struct.Struct(">BI")
_EPOCH = struct.Struct(">IBBBB")
_ROOT = struct.Struct(">B16s")
_RECEIVER = struct.Struct(">B16s")
_FLOW = struct.Struct(">BBBxH2x16s16s")
_CONTROLLER = struct.Struct(">B16sH")
_NEIGHBOUR = struct.Struct(">B16s6s")
_KEEP = struct.Struct(">I?")
_ENROLMENT = struct.Struct(">4sHH8s32s")
_CRC_SIZE = 4
_ROOM_FOR_FLOWS = MAX_SIZE - (1 << 20)
_FIRST_OPTIONAL_TYPE = 0x8000

_SIZE_BY_FAMILY = {number: size for size, number in FAMILY_BY_SIZE.items()}
_LEGACY_NAMES = {number: name for name, number in LEGACY_KINDS.items()}
_SUITE_NAMES = {suite.number: name for name, suite in SUITES.items()}


class BundleError(HopperError, ValueError):
    """The bytes are not a bundle that this version reads, or the contents do not fit in one."""


class _Type(IntEnum):
    DOMAIN = 1
    NODE = 2
    MTU = 3
    LEGACY = 4
    EPOCH = 5
    ROOT_KEY = 6
    RECEIVER = 7
    FLOW = 8
    REVOKED = 9
    ADDRESS = 10
    CONTROLLER = 11
    SOURCE = 12
    INTERFACE = 13
    NEIGHBOUR = 14
    CONTROL_EPOCH = 15
    KEEP = 16
    NOTE = 0x8001


_KNOWN_TYPES = frozenset(_Type)


@dataclass
class BundleEpoch:
    """A node's share of one epoch. `send` marks the epoch that senders use. `packed` is more records, encoded."""

    number: int
    parameters: Parameters
    send: bool
    root_keys: dict[int, bytes] = field(default_factory=dict, repr=False)
    receivers: dict[bytes, list[bytes]] = field(default_factory=dict, repr=False)
    flows: dict[Flow, list[bytes]] = field(default_factory=dict, repr=False)
    revoked: list[Flow] = field(default_factory=list)
    packed: bytes = field(default=b"", repr=False)

    def pack(self) -> bytes:
        """The key records, which take a fifth of the memory that way."""
        return _join(_key_records(self)) + self.packed


@dataclass
class Bundle:
    """Everything that one node needs. `legacy` maps a kind of untagged traffic to its rate.

    `addresses` default to those of the data epochs' receivers. `controllers` maps an address to its port. `kept` maps
    the number of an epoch that the node is to fill in from the bundle in force to whether it is for sending.
    """

    domain: str
    domain_id: bytes
    node: str
    serial: int
    mtu: int
    legacy: dict[str, int]
    epochs: list[BundleEpoch]
    addresses: list[bytes] | None = None
    controllers: dict[bytes, int] = field(default_factory=dict)
    source: bytes | None = None
    interfaces: list[str] = field(default_factory=list)
    neighbours: dict[bytes, bytes] = field(default_factory=dict)
    note: bytes = b""
    control: list[BundleEpoch] = field(default_factory=list)
    kept: dict[int, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.addresses is None:
            self.addresses = list(dict.fromkeys(address for epoch in self.epochs for address in epoch.receivers))


class Enrolment(NamedTuple):
    """What makes a machine one installation of a node."""

    number: int
    identifier: bytes
    key: bytes
    bundle: bytes

    def encode(self) -> bytes:
        data = _ENROLMENT.pack(ENROLMENT_MAGIC, FORMAT_VERSION, self.number, self.identifier, self.key) + self.bundle
        return data + zlib.crc32(data).to_bytes(_CRC_SIZE)

    @classmethod
    def decode(cls, data: bytes) -> "Enrolment":
        _require(len(data) >= _ENROLMENT.size + _CRC_SIZE and data.startswith(ENROLMENT_MAGIC), "not an enrolment")
        _, version, number, identifier, key = _ENROLMENT.unpack_from(data)
        _require(version == FORMAT_VERSION, f"enrolment format {version} is unknown")
        _require(zlib.crc32(data[:-_CRC_SIZE]).to_bytes(_CRC_SIZE) == data[-_CRC_SIZE:], "damaged enrolment")
        return cls(number, identifier, key, data[_ENROLMENT.size : -_CRC_SIZE])


def flow_limit(parameters: Parameters) -> int:
    """How many flows one node can send on: two epochs' keys must fit."""
    return _ROOM_FOR_FLOWS // (2 * _flow_record_size(parameters.macs))


def revocation_limit(macs: int, flows: int) -> int:
    """How many revoked flows fit beside two epochs' keys for `flows`."""
    return max(0, _ROOM_FOR_FLOWS - 2 * flows * _flow_record_size(macs)) // _flow_record_size(0)


def _flow_record_size(keys: int) -> int:
    return _RECORD.size + _FLOW.size + keys * KEY_SIZE


def encode(bundle: Bundle) -> bytes:
    """The file's bytes."""
    body = _join(_records(bundle))
    for kind, epochs in ((_Type.EPOCH, bundle.epochs), (_Type.CONTROL_EPOCH, bundle.control)):
        for epoch in epochs:
            p = epoch.parameters
            body += _join([(kind, _EPOCH.pack(epoch.number, SUITES[p.suite].number, p.macs, p.mac_bytes, epoch.send))])
            body += epoch.pack()
    size = _HEADER.size + len(body) + _CRC_SIZE
    if size > MAX_SIZE:
        raise BundleError(
            f"the bundle of {bundle.node!r} would take {size >> 20} MiB and the limit is {MAX_SIZE >> 20}; "
            "give it fewer flows, or narrower port ranges"
        )
    data = _HEADER.pack(MAGIC, FORMAT_VERSION, 0, size, bundle.domain_id, bundle.serial) + body
    return data + zlib.crc32(data).to_bytes(_CRC_SIZE)


def _join(records: Iterable[tuple[_Type, bytes]]) -> bytes:
    return b"".join([_RECORD.pack(kind, len(value)) + value for kind, value in records])


def _records(bundle: Bundle) -> Iterator[tuple[_Type, bytes]]:
    yield _Type.DOMAIN, bundle.domain.encode()
    yield _Type.NODE, bundle.node.encode()
    yield _Type.MTU, bundle.mtu.to_bytes(2)
    for kind, rate in bundle.legacy.items():
        yield _Type.LEGACY, _LEGACY.pack(LEGACY_KINDS[kind], rate)
    for address in bundle.addresses or ():
        yield _Type.ADDRESS, _RECEIVER.pack(family(address), address)
    for address, port in bundle.controllers.items():
        yield _Type.CONTROLLER, _CONTROLLER.pack(family(address), address, port)
    if bundle.source:
        yield _Type.SOURCE, _RECEIVER.pack(family(bundle.source), bundle.source)
    for pattern in bundle.interfaces:
        yield _Type.INTERFACE, pattern.encode()
    for address, mac in bundle.neighbours.items():
        yield _Type.NEIGHBOUR, _NEIGHBOUR.pack(family(address), address, mac)
    if bundle.note:
        yield _Type.NOTE, bundle.note
    # What a node keeps is always older than what it is given.
    for number, send in sorted(bundle.kept.items()):
        yield _Type.KEEP, _KEEP.pack(number, send)


def _key_records(epoch: BundleEpoch) -> Iterator[tuple[_Type, bytes]]:
    for index, key in sorted(epoch.root_keys.items()):
        yield _Type.ROOT_KEY, _ROOT.pack(index, key)
    for address, keys in epoch.receivers.items():
        yield _Type.RECEIVER, _RECEIVER.pack(family(address), address) + b"".join(keys)
    for flow, keys in epoch.flows.items():
        yield _Type.FLOW, pack_flow(flow) + b"".join(keys)
    for flow in epoch.revoked:
        yield _Type.REVOKED, pack_flow(flow)


def pack_flow(flow: Flow) -> bytes:
    return _FLOW.pack(family(flow.receiver), flow.flags, flow.protocol, flow.port, flow.receiver, flow.sender)


def decode(data: bytes) -> Bundle:
    """Read a bundle, or raise BundleError."""
    _require(len(data) >= _HEADER.size + _CRC_SIZE and data.startswith(MAGIC), "not a bundle")
    _, version, zero, size, domain_id, serial = _HEADER.unpack_from(data)
    _require(version == FORMAT_VERSION, f"bundle format {version} is unknown; this version reads {FORMAT_VERSION}")
    _require(size == len(data) <= MAX_SIZE, f"damaged bundle: {len(data)} bytes where it announces {size}")
    _require(zlib.crc32(data[:-_CRC_SIZE]).to_bytes(_CRC_SIZE) == data[-_CRC_SIZE:], "damaged bundle: wrong checksum")
    bundle = Bundle("", domain_id, "", serial, 0, {}, [])
    try:
        _require(zero == 0, "reserved bytes are set")
        for kind, value in _split(data[_HEADER.size : -_CRC_SIZE]):
            if kind in (_Type.EPOCH, _Type.KEEP):
                _require(not bundle.control, "a data epoch comes after a control epoch")
            if kind in (_Type.EPOCH, _Type.CONTROL_EPOCH):
                _read_epoch(bundle.epochs if kind == _Type.EPOCH else bundle.control, value)
            elif kind == _Type.KEEP:
                bundle.kept.update([_KEEP.unpack(value)])
            elif _Type.ROOT_KEY <= kind <= _Type.REVOKED:
                _require(bool(bundle.control or bundle.epochs), "keys come before the first epoch")
                _read_keys((bundle.control or bundle.epochs)[-1], kind, value)
            else:
                _read_setting(bundle, kind, value)
        _require(bool(bundle.domain and bundle.node and bundle.mtu), "the domain, node or MTU is missing")
        data_epochs = [*(epoch.send for epoch in bundle.epochs), *(on for at, on in bundle.kept.items() if at)]
        kinds = [sends for sends in (data_epochs, [epoch.send for epoch in bundle.control]) if sends]
        _require({sum(sends) for sends in kinds} == {1}, "exactly one epoch must be for sending")
    except (ValueError, struct.error) as error:
        raise BundleError(f"invalid bundle: {error}") from None
    return bundle


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise BundleError(problem)


def _split(body: bytes) -> Iterator[tuple[_Type, bytes]]:
    end = 0
    while end < len(body):
        kind, size = _RECORD.unpack_from(body, end)
        end += _RECORD.size + size
        _require(end <= len(body), "a record is cut short")
        if kind in _KNOWN_TYPES:
            yield _Type(kind), body[end - size : end]
        else:
            _require(kind >= _FIRST_OPTIONAL_TYPE, f"unknown record type {kind}")


def _read_setting(bundle: Bundle, kind: _Type, value: bytes) -> None:
    _require(not (bundle.epochs or bundle.control), "a setting comes after an epoch")
    if kind == _Type.DOMAIN:
        _require(not bundle.domain, "two domain names")
        bundle.domain = _read_name(value)
    elif kind == _Type.NODE:
        _require(not bundle.node, "two node names")
        bundle.node = _read_name(value)
    elif kind == _Type.MTU:
        _require(not bundle.mtu, "two MTUs")
        (bundle.mtu,) = struct.unpack(">H", value)
        _require(bundle.mtu >= MIN_MTU, f"MTU {bundle.mtu}")
    elif kind == _Type.ADDRESS:
        bundle.addresses = [*(bundle.addresses or ()), _unpad(*_RECEIVER.unpack(value))]
    elif kind == _Type.CONTROLLER:
        family_number, address, port = _CONTROLLER.unpack(value)
        bundle.controllers[_unpad(family_number, address)] = port
    elif kind == _Type.SOURCE:
        bundle.source = _unpad(*_RECEIVER.unpack(value))
    elif kind == _Type.INTERFACE:
        bundle.interfaces.append(_read_name(value))
    elif kind == _Type.NEIGHBOUR:
        family_number, address, mac = _NEIGHBOUR.unpack(value)
        bundle.neighbours[_unpad(family_number, address)] = mac
    elif kind == _Type.NOTE:
        bundle.note = value
    else:
        number, rate = _LEGACY.unpack(value)
        _require(number in _LEGACY_NAMES and rate != 0, f"legacy rule {number} with rate {rate}")
        bundle.legacy[_LEGACY_NAMES[number]] = rate


def _read_name(value: bytes) -> str:
    _require(0 < len(value) <= MAX_NAME_BYTES and min(value) >= 0x20 and 0x7F not in value, f"name {value!r}")
    return value.decode()


def _read_epoch(epochs: list[BundleEpoch], value: bytes) -> None:
    number, suite, macs, mac_bytes, send = _EPOCH.unpack(value)
    _require(len(epochs) < 2, "more than two epochs")
    _require(all(epoch.number < number for epoch in epochs), "epochs are out of order")
    _require(suite in _SUITE_NAMES and send <= 1, f"epoch {number} has suite {suite} and sending flag {send}")
    epochs.append(BundleEpoch(number, Parameters(_SUITE_NAMES[suite], macs, mac_bytes), bool(send)))


def _read_keys(epoch: BundleEpoch, kind: _Type, value: bytes) -> None:
    macs = epoch.parameters.macs
    if kind == _Type.ROOT_KEY:
        index, key = _ROOT.unpack(value)
        _require(max(epoch.root_keys, default=-1) < index < macs, "a root key's index is out of order or range")
        epoch.root_keys[index] = key
    elif kind == _Type.RECEIVER:
        _require(len(epoch.receivers) < MAX_ADDRESSES, f"more than {MAX_ADDRESSES} addresses")
        epoch.receivers[_unpad(*_RECEIVER.unpack_from(value))] = _cut_keys(value[_RECEIVER.size :], macs)
    elif kind == _Type.FLOW:
        epoch.flows[unpack_flow(value[: _FLOW.size])] = _cut_keys(value[_FLOW.size :], macs)
    else:
        epoch.revoked.append(unpack_flow(value))


def _unpad(family_number: int, padded: bytes) -> bytes:
    _require(family_number in _SIZE_BY_FAMILY, f"address family {family_number}")
    size = _SIZE_BY_FAMILY[family_number]
    _require(not any(padded[size:]), "an address is not padded with zeros")
    return padded[:size]


def unpack_flow(value: bytes) -> Flow:
    family_number, flags, protocol, port, receiver, sender = _FLOW.unpack(value)
    return Flow(_unpad(family_number, receiver), _unpad(family_number, sender), protocol, port, flags)


def _cut_keys(value: bytes, count: int) -> list[bytes]:
    _require(len(value) == count * KEY_SIZE, f"a record does not hold {count} keys")
    return [value[start : start + KEY_SIZE] for start in range(0, len(value), KEY_SIZE)]
