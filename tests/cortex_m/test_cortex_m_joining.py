"""Frames of joining reach the joiner, and nothing else."""

import pytest

from support import A_MAC, B_MAC, packed
from support.cortex_m import BRIDGE_MAC, RECORDS, Board, bridge
from support.joining import JOIN_TYPE, OFFER, join_frame

BODY = join_frame(OFFER, body=bytes(24))
EVERYONE = "ff:ff:ff:ff:ff:ff"
MAY_JOIN = {"join_rate": 100}


def frame(to=B_MAC):
    return packed(to) + packed(A_MAC) + JOIN_TYPE.to_bytes(2) + BODY


@pytest.mark.parametrize(
    ("settings", "counted"),
    [(None, "legacy"), (MAY_JOIN, "legacy"), ({}, "untagged"), ({"stage": "observe"}, "untagged")],
    ids=["no keys", "it may join", "it may not", "not at any stage"],
)
def test_the_joiner_gets_those_for_the_device_and_the_stack_gets_none(settings, counted):
    board = Board() if settings is None else Board().load(settings=settings)
    for to in (B_MAC, EVERYONE):
        assert board.receive(frame(to)) == (b"", counted, [], [])
    assert board.for_joiner == [(0, packed(A_MAC) + BODY)] * 2 * (counted == "legacy")


@pytest.mark.parametrize("settings", [MAY_JOIN, {"stage": "observe", "transit_stage": "observe"}], ids=str)
def test_a_forwarder_bridges_none(settings):
    board = bridge(settings=settings)
    assert [board.receive(frame(to)).wire for to in (B_MAC, EVERYONE, BRIDGE_MAC)] == [[], [], []]


def test_only_a_build_that_can_join_says_so_and_none_greets():
    assert RECORDS["JOIN"] in (records := Board().abilities()[0]) and RECORDS["GREET"] not in records
    minimal = Board(image="cortex-m-minimal")
    assert RECORDS["JOIN"] not in minimal.abilities()[0]
    assert minimal.receive(frame()).counted == "untagged"
