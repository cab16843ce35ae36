"""`replay: limit`, which cuts floods of recorded packets at a forwarder."""

import collections
import itertools
import random

import pytest

from hopper import layer
from hopper.protocol import Parameters
from support import ALL_SUITES, EPOCH, SEALED, Router, cases, changed, epoch, flipped, keys_of, udp

ALLOWED = 8
# The table outlasts bundles, and a guest's router outlasts tests.
NUMBERS = itertools.count(1)


def fresh(parameters, count):
    keys = keys_of(parameters, layer.flow_of(plain := udp()))
    return [layer.tag(plain, parameters, keys, epoch=EPOCH, sequence=next(NUMBERS)) for _ in range(count)]


@pytest.fixture(params=ALL_SUITES)
def parameters(request):
    return Parameters(request.param)


@pytest.fixture
def limiter(native, parameters):
    made = Router(native)
    made.load(epoch(parameters, held=[0, 1]), limits_replays=True)
    return made


def test_it_is_off_unless_asked_for_and_lets_a_few_copies_by(router):
    for suite in ALL_SUITES:
        share, copies = epoch(Parameters(suite), held=[0, 1]), fresh(Parameters(suite), 1) * 20
        router.load(share, limits_replays=True)
        assert router.judge(copies) == ["passed"] * ALLOWED + ["replay"] * (20 - ALLOWED)
    assert router.node.show()["forwarder"]["replay"] == "limit"
    router.load(share)
    assert (router.judge(copies), router.node.show()["forwarder"]["replay"]) == (["passed"] * 20, "off")


def test_a_flood_is_cut_however_it_is_varied_and_honest_copies_pass_amid_it(limiter, parameters):
    chance, recorded = random.Random(1), fresh(parameters, 300)

    def varied(frame):
        """In all that no tag covers, and if it is sealed in all that this forwarder does not check."""
        frame = changed(frame, 22, chance.randrange(256)) + chance.randbytes(2)
        if parameters.sealed:
            frame = changed(frame, cases.TAG + parameters.macs_at + 4, *chance.randbytes(16))
            frame = changed(frame, len(frame) - 6, *chance.randbytes(4))
        return frame

    assert set(limiter.judge(recorded * ALLOWED)) == {"passed"}
    stream = [(varied(frame), "replay") for frame in recorded * 20]
    stream += [(frame, "passed") for frame in fresh(parameters, 200) * ALLOWED]
    chance.shuffle(stream)
    fates = collections.Counter(
        zip((due for _, due in stream), limiter.judge(frame for frame, _ in stream), strict=True)
    )
    # Until it is known as a flood's, a packet can lose its place in the table to another.
    assert fates["passed", "passed"] == 200 * ALLOWED and fates["replay", "replay"] > 0.99 * 20 * len(recorded)


def test_a_lucky_forgery_does_not_use_up_the_honest_packets_copies(native, parameters):
    router, short = Router(native), Parameters(parameters.suite, 10, 1)
    router.load(epoch(short, held=[0]), limits_replays=True)
    (honest,) = fresh(short, 1)
    # This forger foresees the whole packet, but for one bit of its seal or of the MAC that is checked last.
    forged = flipped(honest, cases.TAG if short.sealed else cases.TAG + 9)
    guesses = [changed(forged, cases.TAG + short.macs_at, guess) for guess in range(256)]
    (lucky,) = (guess for guess, verdict in zip(guesses, router.judge(guesses), strict=True) if verdict == "passed")
    assert router.judge([lucky] * 50).count("passed") == ALLOWED - 1
    assert router.judge([honest] * ALLOWED) == ["passed"] * ALLOWED


def test_a_full_table_costs_no_first_copy_and_fresh_traffic_frees_no_flood(native):
    router, small = Router(native), Parameters(macs=1, mac_bytes=8)
    router.load(epoch(small, held=[0]), limits_replays=True)
    recorded = fresh(small, 50)
    router.judge(recorded * (ALLOWED + 1))
    # Together they are more than the table's 32,768 places.
    for _ in range(4):
        assert router.judge(fresh(small, 10_000) + recorded) == ["passed"] * 10_000 + ["replay"] * 50


def test_below_enforce_a_flood_is_only_counted(native):
    router = Router(native)
    router.load(epoch(SEALED, held=[0, 1]), limits_replays=True, transit_stage="tag")
    assert router.judge(fresh(SEALED, 1) * 10) == ["passed"] * ALLOWED + ["spared replay"] * 2
