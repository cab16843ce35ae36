"""Key derivation, tagging and a forwarder's checks, against the known answers."""

import ipaddress
import json
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, defragment
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6, defragment6
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from scapy.packet import Raw

from hopper.layer import Hopper, HopperFragment, flow_of, seal, tag, tag_fragments, untag, verify
from hopper.protocol import REPLY, Flow, Parameters, flow_key, flow_keys, receiver_key
from hopper.suites import SUITES

VECTORS = json.loads((Path(__file__).parents[1] / "vectors.json").read_text())
ROOTS = [bytes.fromhex(key) for key in VECTORS["root_keys"]]
IP_CASES = [case for case in VECTORS["frames"] if not case["name"].startswith("ethernet")]
DEFAULT = Parameters()
EPOCHS = {1: (DEFAULT, {2: ROOTS[2], 7: ROOTS[7]})}
LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4 = IP(src="192.0.2.1", dst="192.0.2.2")
V6 = IPv6(src="2001:db8::1", dst="2001:db8::2")
DATAGRAM = UDP(sport=40000, dport=9999) / Raw(bytes(range(200)))


def case_id(case):
    return f"{case['suite']}: {case['name']}"


def packed(text):
    return bytes.fromhex(text.replace(":", "")) if text.count(":") == 5 else ipaddress.ip_address(text).packed


def keys_of(frame, flags=0):
    return flow_keys(DEFAULT.suite, ROOTS, flow_of(frame, flags))


def tagged(frame, flags=0):
    return tag(frame, DEFAULT, keys_of(frame, flags), epoch=1, flags=flags)


def pieces(frame):
    return tag_fragments(frame, DEFAULT, keys_of(frame), mtu=160, identification=7, epoch=1)


def patched(frame, at, *values):
    return frame[:at] + bytes(values) + frame[at + len(values) :]


def test_speck_vector():
    key = bytes.fromhex("0001020308090a0b1011121318191a1b")
    assert SUITES["speck-blake3"].cbc(key, bytes.fromhex("2d4375747465723b")).hex() == "8b024e4548a56f8c"


@pytest.mark.parametrize("case", VECTORS["derivations"])
def test_derivation(case):
    flow = Flow(packed(case["receiver"]), packed(case["sender"]), case["protocol"], case["port"], case["flags"])
    key = receiver_key(case["suite"], ROOTS[0], flow.receiver)
    assert key.hex() == case["receiver_key_0"]
    assert flow_key(case["suite"], key, flow).hex() == case["flow_key_0"]


@pytest.mark.parametrize("case", IP_CASES, ids=case_id)
def test_tagging_gives_the_known_frame(case):
    original, expected = bytes.fromhex(case["original"]), bytes.fromhex(case["tagged"])
    parameters = Parameters(case["suite"], case["macs"], case["mac_bytes"])
    header = Ether(expected)[Hopper]
    fields = {"epoch": header.epoch, "flags": int(header.flags), "instance": header.instance}
    keys = flow_keys(case["suite"], ROOTS[: case["macs"]], flow_of(original, fields["flags"]))
    if HopperFragment in header:
        assert expected in tag_fragments(original, parameters, keys, mtu=128, identification=7, **fields)
    else:
        assert tag(original, parameters, keys, sequence=header.sequence, **fields) == expected
        assert tag(untag(expected), parameters, keys, sequence=header.sequence, **fields) == expected
    assert seal(expected.replace(header.tag, bytes(len(header.tag))), parameters, keys) == expected


@pytest.mark.parametrize("case", VECTORS["frames"], ids=case_id)
def test_known_frames_verify(case):
    frame = bytes.fromhex(case["tagged"])
    epoch = frame[15] if case not in IP_CASES else Ether(frame)[Hopper].epoch
    parameters = Parameters(case["suite"], case["macs"], case["mac_bytes"])
    assert verify(frame + b"padding", {epoch: (parameters, dict(enumerate(ROOTS[: case["macs"]])))}) is None
    assert verify(frame, {epoch: (parameters, {0: ROOTS[1]})}) == "bad_tag"


@pytest.mark.parametrize(
    "values", [("des", 10, 2), ("aes-sha256", 33, 1), ("aes-sha256", 3, 2), ("speck-blake3", 1, 9)]
)
def test_invalid_parameters(values):
    with pytest.raises(ValueError):
        Parameters(*values)


GOOD = tagged(LINK / V4 / DATAGRAM)
FIRST, _, LAST = pieces(LINK / V4 / DATAGRAM)
HEADER, PAYLOAD = 34, 70


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (GOOD, None),
        (tagged(LINK / Dot1AD() / Dot1Q() / V6 / TCP(), REPLY), None),
        (bytes(LINK / V4 / DATAGRAM), "untagged"),
        (GOOD[:12] + bytes.fromhex("81000001") * 3 + GOOD[12:], "untagged"),
        (GOOD[:23], "untagged"),
        (GOOD[:24], "malformed"),
        (GOOD[:-1], "malformed"),
        (patched(GOOD, 0, 0xFF), "malformed"),
        (patched(GOOD, 14, 0x46), "malformed"),
        (patched(GOOD, 20, 0x20), "malformed"),
        (patched(GOOD, 20, 0x80, 0, 1, 253, 0, 0), None),
        (patched(GOOD, HEADER, 0x20), "malformed"),
        (patched(GOOD, HEADER, 0x14), "malformed"),
        (patched(GOOD, HEADER, 0x10, 9, 51), "malformed"),
        (patched(GOOD, HEADER, 0x10, 9, 17, 24), "unknown_epoch"),
        (patched(GOOD, HEADER + 3, 24), "malformed"),
        (tagged(LINK / V4 / ICMP(), REPLY), "malformed"),
        (tagged(LINK / V4 / TCP(dataofs=6)), "malformed"),
        (patched(GOOD, HEADER + 4, 0, 1), "wrong_port"),
        (patched(GOOD, HEADER + 16, 0, 0), None),
        (patched(GOOD, HEADER + 20, 0, 0), "bad_tag"),
        (patched(GOOD, len(GOOD) - 1, 0), "bad_tag"),
        (FIRST, None),
        (LAST, None),
        (patched(FIRST, PAYLOAD, 44), "malformed"),
        (patched(FIRST, PAYLOAD + 1, 1), "malformed"),
        (patched(FIRST, PAYLOAD + 4, 1), "malformed"),
        (patched(LAST, PAYLOAD + 2, 0xFF, 0xF8), "malformed"),
        (patched(FIRST, HEADER + 4, 0, 1), "wrong_port"),
        (patched(LAST, HEADER + 4, 0, 1), "bad_tag"),
    ],
    ids=lambda value: "frame" if isinstance(value, bytes) else None,
)
def test_verdict(frame, reason):
    assert verify(frame, EPOCHS) == reason


def test_no_key():
    assert verify(GOOD, {1: (DEFAULT, {})}) == "no_key"


def test_untagged_pieces_reassemble():
    (whole,) = defragment([Ether(untag(piece))[IP] for piece in pieces(LINK / V4 / DATAGRAM)])
    assert bytes(whole)[20:] == bytes(V4 / DATAGRAM)[20:]
    whole = defragment6([Ether(untag(piece))[IPv6] for piece in pieces(LINK / V6 / DATAGRAM)])
    assert bytes(whole) == bytes(V6 / DATAGRAM)


@pytest.mark.parametrize("packet", [V4 / TCP(), V4 / UDP(), V4 / ICMP(), V6 / TCP(), V6 / ICMPv6EchoRequest()])
def test_scapy_reaches_the_inner_layer(packet):
    inner = type(packet.payload)
    assert type(Ether(tagged(LINK / packet))[Hopper].payload) is inner
    assert type(Ether(pieces(LINK / packet)[0])[HopperFragment].payload) is inner


def test_a_later_piece_is_raw():
    assert type(Ether(LAST)[HopperFragment].payload) is Raw
