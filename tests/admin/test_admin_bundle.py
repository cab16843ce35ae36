"""The bundle's bytes."""

import zlib
from dataclasses import replace

import pytest

from hopper.bundle import UNLIMITED, Bundle, BundleEpoch, BundleError, Device, Link, decode, encode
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


def test_layout_of_a_plant():
    mac, group = bytes.fromhex("020000000221"), bytes([239, 192, 1, 1])
    epoch = BundleEpoch(1, Parameters(), True, receivers={mac: [KEY] * 10}, link_keys={7: KEY * 2})
    epoch.groups[group] = {9: KEY[::-1], 0: KEY}
    plant = replace(
        BUNDLE,
        epochs=[epoch],
        addresses=None,
        legacy={"ether/0x88b8": 5, "vrrp": 9, "udp/4789": UNLIMITED},
        legacy_senders={"vrrp": [mac], "udp/4789": [FLOW.receiver]},
        stage="tag",
        transit_stage="observe",
        devices=[Device(mac, "accept", mac, "eth2"), Device(FLOW.sender)],
        inside=["lan*"],
        outside="eth0",
        unready=[group],
        exempt=[mac],
        broadcasts=[b"\xff" * 4],
        links=[Link("dam", "l2tp", 1, 7, 1701, 1414, FLOW.sender, FLOW.receiver, "br0")],
    )
    data, one, two = encode(plant), "010a000001".ljust(34, "0"), "010a000002".ljust(34, "0")
    for record in (
        "0004 0009 10 00000005 88b8 0000  0004 0005 09 00000009  0004 0009 11 ffffffff 0000 12b5",
        f"0011 0024 09 03{mac.hex():0<32} 11 {two}",
        f"0012 0002 01 03  0013 0028 03{mac.hex():0<32} 02 {mac.hex()} {b'eth2'.hex():0<32}",
        f"0019 005e {b'dam'.hex():0<32} 02 01 00000007 06a5 0586 {one} {two} {b'br0'.hex():0<32} {'00' * 18}",
        f"001a 0035 01{group.hex():0<32} 00000201 {KEY.hex()} {KEY[::-1].hex()}  001b 0024 00000007 {KEY.hex() * 2}",
    ):
        assert bytes.fromhex(record) in data
    assert decode(data) == plant and plant.addresses == []
