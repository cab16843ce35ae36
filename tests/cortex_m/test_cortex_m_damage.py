"""The firmware's core when its stored bundle is damaged or lost."""

import pytest

from support import B4, encode, epoch, flipped
from support.control import enrolment
from support.cortex_m import BUNDLE, IDENTITY, Board

DOMAIN_ID_AT, KEYS_AT = 12, 100


def bundle(**whose):
    return encode(epoch(addresses=[B4]), **{"serial": 5} | whose)


def board_with(stored):
    board = Board()
    board.settings[BUNDLE] = stored
    assert "damaged" in board.restart()
    return board


@pytest.mark.parametrize("stored", [flipped(bundle(), KEYS_AT), bundle()[:KEYS_AT]], ids=["flipped", "cut short"])
def test_only_the_same_nodes_bundle_follows_a_damaged_one(stored):
    board = board_with(stored)
    for foreign in (bundle(node="other"), bundle(domain_id=bytes(range(16)))):
        assert "another node's" in board.take_file(foreign)
    assert "older" in board.take_file(bundle(serial=4))
    assert board.settings[BUNDLE] == stored
    assert board.take_file(bundle()) is None


def test_damage_to_the_owner_takes_force():
    board = board_with(flipped(bundle(), DOMAIN_ID_AT))
    assert "another node's" in board.take_file(bundle())
    assert board.take_file(bundle(), force=True) is None


def test_an_enrolled_device_that_has_lost_its_bundle_takes_force_and_then_leaves_its_enrolment():
    board = Board()
    assert board.take_file(enrolment(2)) is None
    del board.settings[BUNDLE]
    board.restart()
    assert "another node's" in board.take_file(bundle(node="other"))
    assert board.take_file(bundle(node="other"), force=True) is None
    assert IDENTITY not in board.settings
