"""The bundle's bytes."""

import zlib

import pytest

from hopper.bundle import UNLIMITED, Bundle, BundleEpoch, BundleError, decode, encode
from hopper.protocol import REPLY, Flow, Parameters

KEY = bytes(range(16))
FLOW = Flow(bytes([10, 0, 0, 2]), bytes([10, 0, 0, 1]), 6, 502, REPLY)
EPOCH = BundleEpoch(3, Parameters("speck-blake3", 1, 8), True, {0: KEY}, {FLOW.sender: [KEY]}, {FLOW: [KEY]}, [FLOW])
BUNDLE = Bundle("d", b"\xdd" * 16, "ü", 9, 1500, {"nd": UNLIMITED}, [EPOCH])
DATA = encode(BUNDLE)


def with_record(record):
    body = DATA[:8] + (len(DATA) + len(record)).to_bytes(4) + DATA[12:-4] + record
    return body + zlib.crc32(body).to_bytes(4)


def test_layout():
    flow = "01 01 06 00 01f6 0000" + "0a000002".ljust(32, "0") + "0a000001".ljust(32, "0")
    expected = bytes.fromhex(
        f"484f5042 0001 0000 00000105 {'dd' * 16} 0000000000000009"
        "0001 0001 64  0002 0002 c3bc  0003 0002 05dc  0004 0005 02ffffffff"
        f"000a 0011 01 {'0a000001'.ljust(32, '0')}  0005 0008 00000003 02 01 08 01"
        f"0006 0011 00 {KEY.hex()}  0007 0021 01 {'0a000001'.ljust(32, '0')} {KEY.hex()}"
        f"0008 0038 {flow} {KEY.hex()}  0009 0028 {flow}"
    )
    assert expected + zlib.crc32(expected).to_bytes(4) == DATA
    assert decode(DATA) == BUNDLE


def test_any_damage_is_refused():
    for at in range(len(DATA)):
        for damaged in (DATA[:at], DATA[:at] + bytes([DATA[at] ^ 1]) + DATA[at + 1 :]):
            with pytest.raises(BundleError):
                decode(damaged)


def test_an_optional_record_is_skipped():
    assert decode(with_record(bytes.fromhex("8000 0001 ff"))) == BUNDLE


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ("7000 0000", "unknown record type 28672"),
        ("0003 0002 05dc", "after an epoch"),
        ("0005 0008 00000004 01 0a 02 01", "exactly one epoch"),
        ("0005 0008 00000002 01 0a 02 00", "out of order"),
        ("0009 0028 00", "cut short"),
    ],
)
def test_invalid_records(record, problem):
    with pytest.raises(BundleError, match=problem):
        decode(with_record(bytes.fromhex(record)))


def test_repr_shows_no_key():
    assert repr(KEY) not in repr(BUNDLE)
