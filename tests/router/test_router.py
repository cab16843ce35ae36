"""The XDP object's verdicts, on each kernel and each crypto path."""

import random

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.bundle import UNLIMITED
from hopper.protocol import Parameters
from lab import bpf
from lab.machine import wait_until
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    DEFAULT,
    EPOCH,
    ETHER,
    ROOTS,
    SUITES,
    V6,
    Router,
    cases,
    epoch,
    every_length,
    flipped,
    legacy_cases,
    packed,
    tagged,
    udp,
    vector_cases,
)
from support.control import CONTROL, PORT, control_cases, control_epoch, controlled
from support.legacy_cases import ARP_REQUEST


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


def test_a_legacy_rule_admits_its_own_protocol_and_senders_and_nothing_else(router):
    for settings, admitted, refused in [*legacy_cases.rule_cases(), legacy_cases.sender_case()]:
        router.load(epoch(held=[0, 1]), **settings)
        assert router.judge(admitted + refused) == ["legacy"] * len(admitted) + ["untagged"] * len(refused), settings


def test_one_senders_flood_is_limited_and_leaves_others_their_allowance(router):
    router.load(epoch(held=[0, 1]), legacy={"arp": 2})
    flood, others = legacy_cases.flood()
    verdicts = router.judge(flood + others)
    assert verdicts[:2] == ["legacy"] * 2
    assert verdicts.count("rate_limited") > 250
    assert set(verdicts[len(flood) :]) == {"legacy"}


def test_only_a_listed_address_is_a_broadcast_address(router):
    router.load(epoch(held=[0, 1]), broadcasts=[packed("192.0.2.255")])
    frames = [udp(Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / IP(src=A4, dst=to)) for to in ("192.0.2.255", B4)]
    assert router.judge(map(tagged, frames)) == ["passed", "malformed"]


def test_a_stage_an_exemption_or_a_bypass_spares_what_would_be_dropped(router):
    frames = [tagged(udp()), flipped(tagged(udp()), -1), udp(V6)]
    strict, lenient = ["passed", "bad_tag", "untagged"], ["passed", "spared bad_tag", "spared untagged"]
    router.load(epoch(held=[0, 1]), transit_stage="tag")
    assert router.judge(frames) == lenient
    assert router.node.show()["forwarder"]["stage"] == "tag"

    exempt = [f"10.0.{number // 100}.{number % 100 * 2}" for number in range(4094)]
    router.load(epoch(held=[0, 1]), stage="observe", exempt=[*map(packed, [*exempt, A6, "0.0.0.1"])])
    assert router.judge(frames) == [*strict[:2], lenient[2]]
    probes = {udp(ETHER / IP(src=A4, dst=to)): "spared untagged" for to in [*exempt[::97], exempt[-1], "0.0.0.1"]}
    probes |= {udp(ETHER / IP(src=at, dst=B4)): "untagged" for at in ("0.0.0.0", "10.0.7.7", "10.0.41.0")}
    assert router.judge(probes) == list(probes.values())

    router.node.run("hopperctl bypass --for 1h")
    router.load(epoch(held=[0, 1]))
    verdicts, status = router.judge(frames), router.node.show()
    router.node.run("hopperctl bypass --off")
    assert (verdicts, router.judge(frames)) == (lenient, strict)
    assert 3500 < status["bypass"] <= 3600
    assert status["would_drop"]["bad_tag"] >= 2


def test_a_bypass_runs_out(native):
    router = Router(native)
    router.node.run("hopperctl bypass --for 2s")
    assert router.judge([udp()]) == ["spared untagged"]
    assert wait_until(lambda: router.judge([udp()]) == ["untagged"], 3)
    assert router.node.show()["bypass"] is None


def test_a_control_epoch_serves_the_control_flow_alone(router):
    router.node.load(controlled(epoch(held=[0, 1]), control=[control_epoch(held=range(3, 10))]), "--force")
    upward = tagged(udp(ETHER / IP(src=B4, dst=A4), dport=PORT), epoch=CONTROL)
    table = [*control_cases(), (upward, "passed"), (flipped(upward, -1), "bad_tag"), (tagged(udp()), "passed")] * 2
    assert router.judge(frame for frame, _ in table) == [verdict for _, verdict in table]
