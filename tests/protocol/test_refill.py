"""Refills, as the controller writes them in Python and a node reads them in C."""

import ctypes
from ctypes import c_char_p, c_size_t, c_uint64

import pytest

from hopper import bundle
from hopper.control.refill import refill
from hopper.protocol import Parameters
from lab import ROOT
from support import A4, A6, B4, B6, DEFAULT, ROOTS, SEALED, epoch, flow
from support.control import control_epoch, controlled

FLOWS = [flow(A4, B4, 17, 9), flow(A6, B6, 6, 502)]
SHARE = {"addresses": [B4, B6], "flows": FLOWS, "revoked": [flow(B4, A4, 17, 7)], "groups": {"239.1.1.1": [0, 3]}}


def made(*numbers, parameters=DEFAULT, share=None, note=b"", **settings):
    epochs = [
        epoch(parameters, one, send=one == numbers[-1], roots=ROOTS[one:] + ROOTS[:one], **SHARE | (share or {}))
        for one in numbers
    ]
    return controlled(*epochs, serial=numbers[-1], note=note, **{"sleeps": 60} | settings)


@pytest.fixture(scope="module")
def core():
    library = ctypes.CDLL(f"{ROOT}/build/tests/core.so")
    library.core_outline.restype, library.core_resolve.restype = c_uint64, c_char_p
    return library


def shortened(core, old, new):
    return refill(bundle.decode(new), new, core.core_outline(old, c_size_t(len(old))))


def filled(core, old, short, room=9000):
    """The bundle, or the error. No key may stay behind it."""
    buffer, length = ctypes.create_string_buffer(short, room), c_size_t(len(short))
    error = core.core_resolve(buffer, ctypes.byref(length), c_size_t(room), old, c_size_t(len(old)))
    assert not any(buffer.raw[length.value :])
    return error.decode() if error else buffer.raw[: length.value]


@pytest.mark.parametrize("parameters", [DEFAULT, SEALED])
@pytest.mark.parametrize(("held", "wanted"), [((1,), (9,)), ((1,), (8, 9)), ((1, 2), (9,))])
@pytest.mark.parametrize(("old_note", "note"), [(b"", b"note"), (b"old", b"longer"), (b"old", b"")])
def test_it_gives_the_very_bundle_even_with_no_byte_to_spare(core, parameters, held, wanted, old_note, note):
    old, new = made(*held, parameters=parameters, note=old_note), made(*wanted, parameters=parameters, note=note)
    short = shortened(core, old, new)
    assert len(short) < len(new) - 600
    assert filled(core, old, short) == filled(core, old, short, len(new)) == new
    assert filled(core, old, short, len(new) - 1) == "the refilled bundle is too large for this node"


@pytest.mark.parametrize(
    "change",
    [
        {"sleeps": 61},
        {"parameters": Parameters("speck-blake3")},
        {"share": {"flows": [FLOWS[0], flow(A6, B6, 6, 503)]}},
        {"share": {"revoked": []}},
        {"share": {"groups": {"239.1.1.1": [0, 4]}}},
        {"control": [control_epoch(2)]},
    ],
    ids=str,
)
def test_any_other_change_takes_a_whole_bundle_and_no_node_is_fooled(core, change):
    assert shortened(core, made(1), made(9, **change)) is None
    assert filled(core, made(1, **change), shortened(core, made(1), made(9))).startswith("damaged")


def test_one_that_cannot_be_read_is_refused(core):
    old = made(1)
    short = shortened(core, old, made(9))
    assert filled(core, old, short[:-1]) == "damaged: the refill is cut short"
    assert "format" in filled(core, old, b"HOPR\0\2" + short[6:])
    assert "nothing to refill" in filled(core, b"", short)
