"""The firmware's samples of untagged frames get the same names at the controller as a Linux node's tools give."""

from hopper.state.samples import traffic_text
from support.cortex_m import Board
from support.sample_cases import FOR_HOSTS, text_of


def test_handshakes_and_legacy_traffic_are_named():
    board = Board().load()
    for frame, service, rule in FOR_HOSTS:
        board.verdicts([bytes(frame)])
        assert [traffic_text(flow, reason) for flow, reason, _ in board.alarms()] == [text_of(service, rule)]
