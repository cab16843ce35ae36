"""Sound inputs for each harness to start from."""

import gzip
import struct
from pathlib import Path

from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import ICMPv6DestUnreach, ICMPv6ND_Redirect, ICMPv6PacketTooBig, ICMPv6TimeExceeded
from scapy.layers.l2 import Ether

from hopper import bundle
from hopper.control import messages
from hopper.protocol import ENCRYPTED, Parameters
from hopper.traffic.capture import Record, pcap_header, pcap_record
from lab import ROOT
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    EPOCH,
    V4,
    V6,
    cases,
    changed,
    encode,
    epoch,
    flow,
    legacy_cases,
    packed,
    sealed_cases,
    tagged,
    tagged_frame,
    udp,
    unmanaged_cases,
    vector_cases,
)
from support.control import control_cases, control_epoch, controlled, enrolment
from support.cortex_m import stored_flow
from support.joining import ASK, OFFER, REQUEST, Certified, join_frame

SMALL = Parameters(macs=2, mac_bytes=4)
SMALL_SEALED = Parameters("siphash-chacha20", 2, 4)


def part(data=b""):
    return len(data).to_bytes(2) + data


def _frames():
    frames = [frame for _, frame, _ in cases.frame_cases()] + [frame for frame, _ in control_cases()]
    frames += [frame for case in vector_cases(ethernet=True) for frame in case[2:] if len(frame) < 2000]
    frames += [frame for good, bad in legacy_cases.frames().values() for frame in good + bad]
    frames += [tagged(udp(Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / IP(src=A4, dst="192.0.2.255")))]
    frames += [tagged_frame(bytes(Ether(src=A_MAC, dst=B_MAC, type=0x88B8)) + bytes(1536), port=0)]
    frames += [bytes(Ether(src=A_MAC, dst=B_MAC, type=0x88B7)) + join_frame(ASK)[:size] for size in (7, 23)]
    frames += [bytes(V4 / ICMP(type=12)), changed(udp(), 17, 19), *legacy_cases.sender_case()[1]]
    return frames + [bytes(network / TCP(options=[("NOP", None), ("MSS", 1460)])) for network in (V4, V6)]


def _bundles():
    share = {"addresses": [B4, B6, B_MAC], "flows": [flow(B4, A4, 6, 502), flow(B_MAC, A_MAC, 0, 0x88B8)]}
    share |= {"revoked": [flow(A6, B6, 17, 9)], "groups": {"239.1.1.1": [0]}}
    epochs = epoch(SMALL, **share), epoch(Parameters("speck-blake3", 1, 8), EPOCH + 1, send=False, **share)
    host = {"unready": [packed(A4)], "stage": "tag", "broadcasts": [packed("192.0.2.255")], "note": b"note"}
    host |= {"neighbours": {packed(A4): packed(A_MAC)}, "routers": {packed(A4): 24}}
    host |= {"legacy": {"arp": 100, "udp/4789": 5}, "legacy_senders": {"arp": [packed(A4)]}}
    link = bundle.Link("link", "vxlan", 0, 1, 4789, 1400, packed(B4), packed(A4), "br0", packed(A6), 64)
    router = {"interfaces": ["eth*"], "exempt": [packed(A4)], "links": [link]}
    router |= {"devices": [bundle.Device(packed(B4), port="eth1")], "inside": ["eth1"], "outside": "eth0"}
    return [encode(epochs[0]), controlled(*epochs, serial=2, **host), encode(epoch(SMALL, held=[0, 1]), **router)]


def _sealed_bundle():
    share = {"addresses": [B4], "flows": [flow(B4, A4, 6, 502, ENCRYPTED)], "groups": {"239.1.1.1": [1]}}
    share |= {"networks": [(B4, 4), (B6, 64)], "revoked_networks": [(flow("192.0.2.0", B4, 17, 9), (0, 8))]}
    control = [control_epoch(parameters=SMALL_SEALED)]
    office = packed("10.8.0.0/16")
    plant = {"devices": [bundle.Device(office)], "unready": [office], "exempt": [office], "limits_replays": True}
    plant |= {"isolates": True, "members": [(packed("239.1.1.1"), "eth1")], "shared": [packed(B4)]}
    plant |= {"unmanaged": unmanaged_cases.table()[0][-3:]}
    return controlled(epoch(SMALL_SEALED, held=[0], **share), serial=3, control=control, **plant)


def _errors():
    quoted = [bytes(frame)[14:] + bytes(9) for frame in (udp(), tagged(udp()), udp(V6), tagged(udp(V6)))]
    kinds = ICMPv6DestUnreach(), ICMPv6PacketTooBig(), ICMPv6TimeExceeded(), ICMPv6ND_Redirect()
    frames = [V4 / ICMP(type=kind) / one for kind in (0, 3, 5, 13) for one in quoted]
    return [bytes(frame) for frame in frames + [V6 / kind / one for kind in kinds for one in quoted[2:]]]


def _sealed_frames():
    return [frame for _, frame, _, _ in sealed_cases.table()]


def _packet():
    seeds = [b"\1" + frame for frame in _frames() + _errors()] + [b"\x11" + udp()[14:]]
    return seeds + [b"\x21" + frame for frame in _sealed_frames()]


def _message():
    seeds = [bytes([0, 10, 2, 0, 50, 0]) + frame for frame in _sealed_frames()]
    return seeds + [bytes([suite, 10, 2, 0, 20, 0]) + tagged(udp()) for suite in (1, 2)]


def _bundle():
    following = [*_bundles(), _sealed_bundle(), enrolment(), controlled(kept={EPOCH: True})]
    following += [b"HOPR\0\1\0\4" + bytes(12 + 4 + size) for size in range(5, 400, 16)]
    following.append(encode(relay=bundle.Relay(packed(A4), 4789, bytes(32))))
    return [b"\0" + part(old) + new for old in (b"", _bundles()[1], _sealed_bundle()) for new in following]


def _channel():
    raw, greet, ring, seal, skip, wait, add_drops = (bytes([step]) for step in range(7))
    invite = b"\x09"
    start = greet + part() + seal + part(messages.acknowledgement(1, 5))
    pieces = [seal + part(messages.piece(1, bytes(2100), number, 9)) for number in (2, 0, 1)]
    return [
        start + b"".join(pieces),
        start + pieces[0] + (wait + part(b"\xff")) * 14 + ring + part() + greet + part(),
        start + add_drops + part(bytes(range(1, 69))) + skip + part(b"\x7f") + pieces[0],
        start + raw + part(b"\1\4identity\0\0\0\0\0\0\0\1" + bytes(30)),
        invite + part(bytes([129, 1, 32, 4]) + bytes(1024)) + start + invite + part(bytes([130, 3, 4, 2]) + bytes(192)),
        raw + part(b"\1\5identity" + bytes(60)),
    ]


def _netlink():
    def attribute(kind, data):
        return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)

    def request(command, attributes=b"", choices=0, failing=0):
        return bytes([command, choices, failing]) + part(attributes)

    def lease(start):
        return attribute(6, b"\1\0") + attribute(5, struct.pack("Q", start)) + attribute(7, struct.pack("Q", start + 9))

    small, large, delegates = (attribute(2, one) for one in _bundles())
    head = attribute(3, stored_flow(flow(A4, B4, 17, 9)) + struct.pack(">IH2xQ", EPOCH, 1, 100))
    asking = request(2) + request(3, choices=2) + request(5, attribute(23, b"\1\0\0\0"))
    first = small + lease(1) + head
    return [
        request(1, first) + asking + request(1, large + lease(50)) + asking + request(1, small + attribute(4, b"")),
        request(1, delegates + lease(1)) + asking,
        *(
            request(1, attribute(2, _sealed_bundle()) + lease(1) + head, failing=number) + asking
            for number in range(20)
        ),
        *(request(1, first, failing=number) for number in range(1, 30)),
        *(request(1, first) + request(1, large, failing=number) for number in range(1, 20)),
    ]


def _capture():
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    def pcapng(link, frame):
        start = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
        start += block(1, struct.pack("<HxxIHHB3x", link, 0, 9, 1, 9))
        return start + block(6, struct.pack("<5I", 0, 0, 1, len(frame), len(frame)) + frame)

    talk = [bytes(V4 / TCP(sport=40000, dport=502, flags=flags) / b"x") for flags in ("S", "PA", "FA")]
    talk.insert(
        1, bytes(V4 / TCP(sport=502, dport=40000, flags="SA")).replace(packed(A4) + packed(B4), packed(B4) + packed(A4))
    )
    frames = _frames() + _sealed_frames()
    files = [
        pcap_header() + b"".join(pcap_record(Record(at << 28, frame, len(frame))) for at, frame in enumerate(some))
        for some in (talk, *(frames[at : at + 4] for at in range(0, len(frames), 4)))
    ]
    return [
        *files,
        gzip.compress(files[0], mtime=0),
        pcapng(1, udp()),
        pcapng(101, udp()[14:]),
        pcapng(113, b"00" + udp()),
    ]


def _report():
    records = {1: bytes(9), 2: bytes(6), 3: bytes(16), 4: b"text", 6: bytes(4), 11: bytes(14), 12: bytes(18)}
    records[7] = stored_flow(flow(A4, B4, 17, 9)) + b"\6\0\0\0\1eth0"
    return [b"\1" + bytes(8) + b"".join(kind.to_bytes(2) + part(value) for kind, value in records.items()), b"\4" * 11]


def _join():
    def act(action, number=1, data=b""):
        return bytes([action, number]) + part(data)

    session, wait = b"session!", act(0, 20)
    ready = act(1, 1, join_frame(OFFER, body=b"\xff" * 24)) + wait * 3
    piece = act(4, 0, b"\2" + (1000).to_bytes(4) + bytes(500))
    requests = [act(2, 1, join_frame(REQUEST, session, step, body=bytes(48))) + wait for step in (0, 1)]
    crowd = b"".join(act(2, 1 + at % 2, join_frame(REQUEST, b"%8d" % at, body=b"x")) for at in range(40))
    return [
        *(ready + answers for answers in (act(4, 0, b"\0") + piece * 2, act(4, 0, b"\1\0text"))),
        act(2, 1, join_frame(ASK)) + act(3, 0, b"\x21" + session + bytes(50)).join(requests),
        crowd + wait,
    ]


def _application():
    maker = Certified("CN=Root")
    factory = Certified("CN=Factory", maker, is_ca=True)
    return [b"\0" + Certified("CN=drive", factory).der + factory.der, b"\1" + bytes(80), b'\2CN=a\\, b, O = "c"']


def _relay():
    wait, race, move, replay, forge_dial, forge_answer, restart = (bytes([action]) for action in range(7))
    return [
        race * 40 + restart + race * 40,
        move + b"\11" + b"".join(replay + bytes([number, 0]) for number in range(8)) + wait,
        forge_dial + b"\0" + part(bytes(25) + b"\1") + forge_answer + part(bytes(50) + b"\3"),
    ]


def _files(*patterns):
    return lambda: [path.read_bytes() for pattern in patterns for path in Path(ROOT).glob(pattern)]


SEEDS = {
    "packet": _packet,
    "message": _message,
    "bundle": _bundle,
    "channel": _channel,
    "join": _join,
    "application": _application,
    "relay": _relay,
    "netlink": _netlink,
    "capture": _capture,
    "report": _report,
    "table": _files("tests/admin/traffic/samples/*"),
    "policy": _files("examples/*.yaml", "tests/released/[0-9]*/*.yaml"),
}
