"""The XDP object under the sealed suite, on each kernel and each crypto path."""

import pytest

from hopper.protocol import ENCRYPTED, REPLY, Parameters
from support import (
    BROADCAST,
    SEALED,
    SEALED_ROOTS,
    V6,
    cases,
    epoch,
    flipped,
    sealed_vector_cases,
    tagged,
    udp,
)
from support import sealed_cases as sealed
from support.control import CONTROL, PORT, control_epoch, controlled


def test_vectors(router):
    for parameters in {case[1] for case in sealed_vector_cases()}:
        router.load(epoch(parameters, held=range(parameters.macs), roots=SEALED_ROOTS), broadcasts=[BROADCAST])
        frames = [frame for _, its, _, frame in sealed_vector_cases() if its == parameters]
        assert set(router.judge(frames) + router.judge(frames, "frags")) == {"passed"}


def test_the_macs_cover_every_length_and_no_payload(router):
    router.load(epoch(SEALED, held=[2, 7]))
    frames = [frame for flags in (0, ENCRYPTED) for _, some in sealed.every_length(flags) for frame in some]
    assert set(router.judge((flipped(frame, -1) for frame in frames), "frags")) == {"passed"}
    jumbos = [tagged(udp(payload=bytes(size)), SEALED, ENCRYPTED) for size in (3440, 8916, 65451)]
    assert set(router.judge(jumbos, "frags")) == {"passed"}
    shortened = [cases.rebuilt(frame[:-cut]) for frame in jumbos for cut in (1, 256)]
    assert set(router.judge(shortened, "frags")) == {"bad_tag"}


def test_each_reason(router):
    router.load(epoch(SEALED, held=range(10)))
    names, frames, verdicts, _ = zip(*sealed.table(), strict=True)
    assert dict(zip(names, router.judge(frames), strict=True)) == dict(zip(names, verdicts, strict=True))


def test_agrees_with_scapy_on_damaged_frames(router):
    router.load(epoch(SEALED, held=[1, 8]), broadcasts=[BROADCAST])
    frames, verdicts = zip(*sealed.judged_by_a_forwarder(2000, (1, 8)), strict=True)
    assert router.judge(frames) == list(verdicts)


@pytest.mark.parametrize(
    ("macs", "mac_bytes", "held"),
    [(30, 3, range(30)), (27, 4, [0, 13, 26]), (13, 8, [12]), (1, 8, [0]), (8, 1, [1, 6, 7])],
)
def test_checks_the_seals_place_its_own_macs_and_the_padding(router, macs, mac_bytes, held):
    parameters = Parameters(SEALED.suite, macs, mac_bytes)
    router.load(epoch(parameters, held=held))
    frame, expected = tagged(udp(), parameters), ["bad_tag"] * 18
    for at in range(parameters.tag_length - 18):
        index = at // mac_bytes
        expected.append("malformed" if index >= macs else "bad_tag" if index in held else "passed")
    assert router.judge(flipped(frame, cases.TAG + at) for at in range(parameters.tag_length)) == expected


def test_a_cached_key_serves_a_network_and_no_other_cut_of_it(router):
    router.load(epoch(SEALED, held=[0, 1]))
    plain = [cases.rebuilt(udp(), src=f"192.0.2.{host}") for host in (0, 1, 255)]
    frames = [tagged(frame, SEALED, free_bits=(0, bits)) for frame in plain for bits in (8, 0, 7)]
    assert router.judge(frames * 2) == ["passed"] * 18
    # Address 0 is the same under each cut, so only the free bits keep these keys apart.
    assert router.judge([sealed.resealed(frames[1], sender="192.0.2.0", free_bits=(0, 8))]) == ["bad_tag"]


def test_only_a_sealed_data_epoch_has_secrets_and_networks(router):
    control = [control_epoch(parameters=SEALED)]
    router.node.load(
        controlled(epoch(held=[0, 1]), epoch(SEALED, 6, send=False, held=[4, 5]), control=control), "--force"
    )
    reply, old = udp(sport=PORT, dport=PORT), tagged(udp(V6))
    table = [
        (old, "passed"),
        (tagged(udp(V6), SEALED, ENCRYPTED, epoch=6), "passed"),
        (tagged(reply, SEALED, REPLY, CONTROL), "passed"),
        (tagged(udp(), SEALED), "malformed"),
        (flipped(old, 54, ENCRYPTED), "malformed"),
        (tagged(reply, SEALED, REPLY | ENCRYPTED, CONTROL), "malformed"),
        (tagged(reply, SEALED, REPLY, CONTROL, (0, 8)), "malformed"),
    ] * 2
    assert router.judge(frame for frame, _ in table) == [verdict for _, verdict in table]
