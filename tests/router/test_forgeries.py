"""The share of forged packets that pass the XDP object, beside the paper's formula. docs/security.md has the table."""

import pytest

from hopper import layer
from hopper.protocol import Parameters, flow_keys
from lab import bpf
from support import EPOCH, ROOTS, Router, epoch, udp


@pytest.mark.parametrize(
    ("suite", "held", "stolen", "mac_bytes", "packets"),
    [
        ("aes-sha256", 1, 0, 1, 100_000),
        ("speck-blake3", 1, 0, 1, 100_000),
        ("aes-sha256", 2, 1, 1, 10_000),
        ("aes-sha256", 1, 0, 2, 1_000_000),
        ("aes-sha256", 2, 0, 2, 200_000),
        ("aes-sha256", 2, 2, 2, 1000),
        ("siphash-chacha20", 1, 0, 1, 100_000),
        ("siphash-chacha20", 2, 1, 1, 10_000),
        ("siphash-chacha20", 1, 0, 2, 1_000_000),
        ("siphash-chacha20", 2, 0, 2, 200_000),
        ("siphash-chacha20", 2, 2, 2, 1000),
    ],
)
def test_forgeries_pass_as_often_as_chance_has_it(native, suite, held, stolen, mac_bytes, packets):
    parameters, router = Parameters(suite, 10, mac_bytes), Router(native)
    router.load(epoch(parameters, held=range(held)))
    keys = flow_keys(suite, ROOTS[:stolen] + ROOTS[12 : 12 + parameters.keys - stolen], layer.flow_of(plain := udp()))
    # With no key to compute anything from, one tag is as good a guess as any for every packet.
    tags = packets if stolen else 1
    frames = [layer.tag(plain, parameters, keys, epoch=EPOCH, sequence=number) for number in range(tags)]
    passed = native.call(bpf.count_passes, router.node.key, "plain", frames, packets // tags)
    chance = 2 ** (-8 * mac_bytes * (held - stolen))
    print(f"{passed:,} of {packets:,} passed, and the formula gives {packets * chance:.5g}")
    assert abs(passed - packets * chance) <= 4 * (packets * chance * (1 - chance)) ** 0.5
