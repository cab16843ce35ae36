"""The XDP object's verdicts, on each kernel and each crypto path."""

import random

import pytest
from scapy.layers.inet import ICMP, IP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6MLReport2,
    ICMPv6ND_NS,
    ICMPv6ND_Redirect,
    ICMPv6PacketTooBig,
    IPv6,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)
from scapy.layers.l2 import ARP, LLC, STP, Dot1Q, Dot3, Ether

import cases
from control_support import CONTROL, PORT, control_cases, control_epoch, controlled
from hopper import layer
from hopper.bundle import LEGACY_KINDS, UNLIMITED
from hopper.protocol import Parameters
from lab import bpf
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    SUITES,
    V4,
    V6,
    epoch,
    every_length,
    flipped,
    tagged,
    udp,
    vector_cases,
)

ARP_REQUEST = ARP(hwsrc=A_MAC, psrc=A4, pdst=B4)


@pytest.mark.parametrize("interface", ["plain", "frags"])
def test_takes_under_half_of_the_verifiers_budget(router, interface):
    assert 0 < router.node.machine.call(bpf.verified_instructions, router.node.key, interface) < 500_000


def test_vectors(router):
    for parameters in {case[1] for case in vector_cases()}:
        router.load(epoch(parameters, held=range(parameters.macs)))
        frames = [frame for _, its, _, frame in vector_cases(ethernet=True) if its == parameters]
        assert set(router.judge(frames, "frags")) == {"passed"}
        assert set(router.judge(frame for frame in frames if len(frame) <= 1514)) == {"passed"}


@pytest.mark.parametrize("suite", SUITES)
def test_every_length(router, suite):
    router.load(epoch(Parameters(suite), held=[2, 7]))
    frames = [frame for _, frame in every_length(suite)]
    assert set(router.judge(frames)) == {"passed"}
    assert set(router.judge(flipped(frame, -1) for frame in frames)) == {"bad_tag"}


@pytest.mark.parametrize("suite", SUITES)
def test_jumbo_frames_are_hashed_across_buffers(router, suite):
    parameters, chance = Parameters(suite), random.Random(3)
    router.load(epoch(parameters, held=[0, 9]))
    sizes = [*range(3420, 3460), 4072, 5000, 7540, 8168, 8936, 20000, 65471]
    frames = [tagged(udp(payload=chance.randbytes(size)), parameters) for size in sizes]
    assert set(router.judge(frames, "frags")) == {"passed"}
    damaged = [flipped(frame, at) for frame in frames for at in (-1, chance.randrange(78, len(frame)))]
    assert set(router.judge(damaged, "frags")) == {"bad_tag"}


def test_each_reason(router):
    router.load(epoch(held=range(10)))
    names, frames, verdicts = zip(*cases.frame_cases(), strict=True)
    assert dict(zip(names, router.judge(frames), strict=True)) == dict(zip(names, verdicts, strict=True))


def test_agrees_with_scapy_on_damaged_frames(router):
    router.load(epoch(held=[1, 8]))
    frames = list(cases.mutations(3000))
    epochs = {EPOCH: (DEFAULT, {1: ROOTS[1], 8: ROOTS[8]})}
    assert router.judge(frames) == [layer.verify(frame, epochs) or "passed" for frame in frames]


@pytest.mark.parametrize(
    ("parameters", "held"),
    [
        (Parameters(macs=32, mac_bytes=4), range(32)),
        (Parameters(macs=8, mac_bytes=16), [0, 7]),
        (Parameters(macs=3, mac_bytes=11), [1]),
        (Parameters("speck-blake3", 31, 1), [0, 15, 30]),
        (Parameters("speck-blake3", 16, 8), range(1, 16)),
    ],
    ids=str,
)
def test_checks_its_own_macs_and_the_padding(router, parameters, held):
    router.load(epoch(parameters, held=held))
    frame = tagged(udp(), parameters)
    expected = []
    for at in range(parameters.tag_length):
        index = at // parameters.mac_bytes
        expected.append("malformed" if index >= parameters.macs else "bad_tag" if index in held else "passed")
    assert router.judge(flipped(frame, cases.TAG + at) for at in range(parameters.tag_length)) == expected


def test_two_epochs_with_different_parameters(router):
    speck = Parameters("speck-blake3", 6, 3)
    router.load(epoch(number=127, held=[0, 1]), epoch(speck, 128, send=False, held=[3, 4, 5]))
    old, new = tagged(udp(), epoch=127), tagged(udp(), speck, epoch=0)
    assert router.judge([old, new, old, new, tagged(udp(), epoch=0)]) == ["passed"] * 4 + ["malformed"]
    router.load(epoch(speck, 128, held=[3, 4, 5]))
    assert router.judge([old, new]) == ["unknown_epoch", "passed"]


def test_a_cached_key_serves_no_other_flow_and_no_later_bundle(router):
    router.load(epoch(held=[0, 1]))
    frame = tagged(udp())
    others = [cases.rebuilt(frame, src=f"192.0.2.{host}") for host in range(10, 250)]
    assert router.judge([frame, *others, frame]) == ["passed", *["bad_tag"] * len(others), "passed"]
    other_keys = epoch(held=[0, 1])
    other_keys.root_keys = {0: ROOTS[20], 1: ROOTS[21]}
    router.load(other_keys)
    assert router.judge([frame]) == ["bad_tag"]


def test_without_keys_nothing_passes(router):
    router.load(epoch(held=[0, 1]), legacy={"arp": UNLIMITED})
    router.load(epoch())
    assert router.judge([tagged(udp())]) == ["no_key"]
    router.node.run("hopperctl unload")
    assert router.judge([tagged(udp()), bytes(ETHER / ARP_REQUEST)]) == ["unknown_epoch", "untagged"]


def legacy_frames():
    """For each rule, what it admits and what only looks like it."""
    nd, alert = ETHER / IPv6(src=A6, dst=B6, hlim=255), IPv6ExtHdrHopByHop(options=[RouterAlert()])
    mld = ETHER / IPv6(src=A6, dst="ff02::16", hlim=1) / alert
    igmp = {"src": A4, "dst": "224.0.0.22", "proto": 2, "ttl": 1, "options": [IPOption_Router_Alert()]}
    bpdu = LLC(dsap=0x42, ssap=0x42, ctrl=3) / STP()
    return {
        "arp": (
            [ETHER / ARP_REQUEST, ETHER / Dot1Q(vlan=7) / ARP_REQUEST],
            [ETHER / ARP_REQUEST / bytes(500), ETHER / ARP(op=3, hwsrc=A_MAC, psrc=A4, pdst=B4)],
        ),
        "nd": (
            [nd / ICMPv6ND_NS()],
            [V6 / ICMPv6EchoRequest(), nd / ICMPv6ND_Redirect(), nd / IPv6ExtHdrFragment() / ICMPv6ND_NS()]
            + [ETHER / IPv6(src=A6, dst=B6, hlim=254) / ICMPv6ND_NS()],
        ),
        "igmp": (
            [ETHER / IP(**igmp) / bytes(8)],
            [ETHER / IP(**igmp | other) / bytes(8) for other in ({"ttl": 2}, {"dst": B4}, {"flags": "MF"})],
        ),
        "mld": ([mld / ICMPv6MLReport2()], [mld / ICMPv6EchoRequest()]),
        "icmp-errors": (
            [V4 / ICMP(type=3, code=4), V4 / ICMP(type=11), V6 / ICMPv6PacketTooBig()],
            [V4 / ICMP(type=5), V4 / ICMP(type=8), ETHER / IP(src=A4, dst=B4, flags="MF") / ICMP(type=3)],
        ),
        "stp": ([Dot3(src=A_MAC, dst="01:80:c2:00:00:00") / bpdu], [Dot3(src=A_MAC, dst=B_MAC) / bpdu]),
        "lldp": (
            [Ether(src=A_MAC, dst="01:80:c2:00:00:0e", type=0x88CC) / bytes(20)],
            [Ether(src=A_MAC, dst=B_MAC, type=0x88CC) / bytes(20)],
        ),
    }


def test_a_legacy_rule_admits_its_own_protocol_and_nothing_else(router):
    frames = legacy_frames()
    assert set(frames) == set(LEGACY_KINDS)
    for rule, (admitted, _) in frames.items():
        router.load(epoch(held=[0, 1]), legacy={rule: UNLIMITED})
        refused = [frame for other, (good, bad) in frames.items() for frame in bad + (good if other != rule else [])]
        assert set(router.judge(map(bytes, admitted))) == {"legacy"}, rule
        assert set(router.judge(map(bytes, refused))) == {"untagged"}, rule


def test_one_senders_flood_is_limited_and_leaves_another_its_allowance(router):
    router.load(epoch(held=[0, 1]), legacy={"arp": 2})
    other = bytes(Ether(src="02:00:00:00:00:07", dst=B_MAC) / ARP_REQUEST)
    verdicts = router.judge([bytes(ETHER / ARP_REQUEST)] * 500 + [other])
    assert verdicts[:2] == ["legacy"] * 2
    assert verdicts.count("rate_limited") > 400
    assert verdicts[-1] == "legacy"


def test_a_control_epoch_serves_the_control_flow_alone(router):
    router.node.load(controlled(epoch(held=[0, 1]), control=[control_epoch(held=range(3, 10))]), "--force")
    upward = tagged(udp(ETHER / IP(src=B4, dst=A4), dport=PORT), epoch=CONTROL)
    table = [*control_cases(), (upward, "passed"), (flipped(upward, -1), "bad_tag"), (tagged(udp()), "passed")] * 2
    assert router.judge(frame for frame, _ in table) == [verdict for _, verdict in table]
