"""The bundle file: one node's keys and settings. docs/formats.md gives the bytes."""

from hopper.bundle.enrolment import Enrolment
from hopper.bundle.layout import (
    CUSTOM_KINDS,
    KEEP_ALL,
    LEGACY_KINDS,
    LINK_KEY_SIZE,
    MAX_ADDRESSES,
    MAX_BROADCASTS,
    MAX_EXEMPT,
    MAX_LEGACY_SENDERS,
    MAX_NAME_BYTES,
    MAX_NOTE,
    MAX_SIZE,
    MIN_MTU,
    STAGES,
    UNLIMITED,
    BundleError,
    flow_limit,
    pack_flow,
    revocation_limit,
    unpack_flow,
    unpack_free_bits,
)
from hopper.bundle.model import Bundle, BundleEpoch, Device, Link
from hopper.bundle.reader import decode
from hopper.bundle.writer import encode, pack_keys

__all__ = [
    "Bundle",
    "BundleEpoch",
    "BundleError",
    "CUSTOM_KINDS",
    "Device",
    "Enrolment",
    "KEEP_ALL",
    "LEGACY_KINDS",
    "LINK_KEY_SIZE",
    "Link",
    "MAX_ADDRESSES",
    "MAX_BROADCASTS",
    "MAX_EXEMPT",
    "MAX_LEGACY_SENDERS",
    "MAX_NAME_BYTES",
    "MAX_NOTE",
    "MAX_SIZE",
    "MIN_MTU",
    "STAGES",
    "UNLIMITED",
    "decode",
    "encode",
    "flow_limit",
    "pack_flow",
    "pack_keys",
    "revocation_limit",
    "unpack_flow",
    "unpack_free_bits",
]
