"""The three distributions, and the strength report."""

from itertools import combinations

import pytest

from hopper.domain import strength
from hopper.domain.strength import Fall
from hopper.keys import coverfree
from hopper.keys.keyplan import COVER_FREE, MANUAL, Distribution, NoPlanError, draw
from hopper.protocol import Parameters


def classes(count):
    return [f"c{i}" for i in range(count)]


def manual(**plan):
    return strength.of_plan(Parameters(), Distribution(MANUAL, keys=plan), plan)


@pytest.mark.parametrize(
    ("distribution", "sizes"),
    [
        (Distribution(probability=1e-9), {2}),
        (Distribution(probability=1e-9, min_keys=1), {1}),
        (Distribution(probability=1 - 1e-9), {9}),
        (Distribution(probability=1), {10}),
    ],
)
def test_limits_of_a_random_draw(distribution, sizes):
    assert {len(set(keys)) for keys in draw(distribution, 10, classes(100)).values()} == sizes


def test_odds_of_full_compromise():
    report = strength.of_policy(Parameters(), Distribution(), classes(5))
    odds = report.odds[-1]
    assert (odds.classes, round(odds.paper_formula, 4), round(odds.chance, 3)) == (5, 0.0189, 0.037)
    assert report.falls[-1].full_compromise == odds.chance
    assert (report.class_bits["c0"], report.warnings) == (39.7, [])


def test_the_odds_describe_real_draws():
    distribution, rounds = Distribution(probability=0.3, min_keys=3), 3000
    full = sum(len(set().union(*draw(distribution, 8, classes(4)).values())) == 8 for _ in range(rounds))
    chance = strength.of_policy(Parameters(macs=8), distribution, classes(4)).falls[3].full_compromise
    assert full / rounds == pytest.approx(chance, abs=0.05)  # Six standard deviations.


@pytest.mark.parametrize(
    ("macs", "count", "t", "min_keys"),
    [(10, 5, 4, 2), (10, 45, 1, 2), (10, 60, 1, 2), (10, 9, 5, 2), (9, 12, 2, 2), (13, 13, 3, 2), (16, 20, 2, 4)],
)
def test_cover_free_plans(macs, count, t, min_keys):
    plan = draw(Distribution(COVER_FREE, tolerate=t, min_keys=min_keys), macs, classes(count))
    sets = [set(keys) for keys in plan.values()]
    assert len(sets) == count and all(min_keys <= len(keys) < macs and max(keys) < macs for keys in sets)
    for at, victim in enumerate(sets):
        assert all(victim - set().union(*fallen) for fallen in combinations(sets[:at] + sets[at + 1 :], t))


def test_a_covered_set_is_noticed():
    assert coverfree.is_cover_free([0b011, 0b110, 0b101], 1)
    assert not coverfree.is_cover_free([0b011, 0b110, 0b101], 2)
    assert not coverfree.is_cover_free([0b011, 0b011], 1)


def test_no_cover_free_plan_names_the_macs_needed():
    with pytest.raises(NoPlanError, match="set macs: 13"):
        draw(Distribution(COVER_FREE, tolerate=2), 10, classes(20))
    assert len(draw(Distribution(COVER_FREE, tolerate=2), 13, classes(20))) == 20


def test_strength_of_a_real_plan():
    report = manual(a=[0, 1, 2], b=[2, 3], c=[4, 5, 6, 7])
    assert report.class_bits == {"a": 48, "b": 32, "c": 64}
    assert report.falls == [Fall(1, 96, 16, 0), Fall(2, 48, 16, 0), Fall(3, 32, None, 0)]
    assert report.warnings == []


def test_many_classes_give_an_estimate():
    plan = draw(Distribution(COVER_FREE), 32, classes(100))
    falls = strength.of_plan(Parameters(macs=32), Distribution(COVER_FREE), plan).falls
    assert (falls[0], falls[4]) == (Fall(1, 480, 16, 0), Fall(5, 368, 0, 0, exact=False))


@pytest.mark.parametrize(
    ("plan", "warning"),
    [
        ({"a": list(range(10))}, "holds every root key"),
        ({"a": list(range(9))}, "only 16 bits"),
        ({"a": [4]}, "a single MAC"),
        ({"a": [0, 1], "b": [0, 1, 2]}, "all the keys of another class"),
        ({"a": [0, 1, 2, 3, 4], "b": [5, 6, 7, 8, 9]}, "2 fallen classes can yield every root key"),
    ],
)
def test_weak_plans(plan, warning):
    assert warning in manual(**plan).warnings[0]
