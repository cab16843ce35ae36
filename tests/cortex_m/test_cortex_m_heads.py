"""A device that sleeps keeps the heads of its replay windows through a power cut, within its flash budget."""

import pytest

from support import B4, DEFAULT, EPOCH, encode, epoch, flipped, tagged, udp
from support.cortex_m import Board, PowerCut

HEADS = "hopper/heads/007"
MINUTE = 60_000
# A record of one head, with what NVS adds.
WRITE = 54 + 10


def packet(sequence, port=5683, instance=1, number=EPOCH):
    return tagged(udp(dport=port), sequence=sequence, instance=instance, epoch=number)


def bundle(*numbers, sleeps=3600, **settings):
    epochs = [epoch(DEFAULT, one, send=one == numbers[0], addresses=[B4]) for one in numbers]
    return encode(*epochs, sleeps=sleeps, **settings)


@pytest.fixture
def board():
    made = Board()
    assert made.take_file(bundle(EPOCH)) is None
    made.writes.clear()
    return made


def use_up_budget(board):
    """Returns the next sequence number."""
    assert board.judge(map(packet, range(1, 61))) == {"passed": 60}
    assert len(board.writes) == 3072 // WRITE
    return 61


def test_a_power_cut_admits_no_recorded_packet_and_refuses_no_fresh_one(board):
    assert board.take_file(bundle(EPOCH, EPOCH + 1)) is None
    kinds = [{}, {"port": 9}, {"instance": 2}, {"number": EPOCH + 1}]
    recorded = []
    for first in (1, 4, 2**44):
        fresh = [packet(first + ahead, **kind) for kind in kinds for ahead in (0, 2, 1)]
        assert board.judge(recorded) == ({"replay": len(recorded)} if recorded else {})
        assert board.judge(fresh) == {"passed": len(fresh)}
        recorded += fresh
        board.restart()


def test_windows_from_before_it_slept_are_stored_too():
    board = Board()
    assert board.take_file(bundle(EPOCH, sleeps=0)) is None and board.judge([packet(5)]) == {"passed": 1}
    assert board.take_update(bundle(EPOCH, serial=2)) is None and board.store_windows(True)
    board.restart()
    assert board.judge([packet(5)]) == {"replay": 1}


def test_heads_that_a_trial_has_left_do_not_hide_a_later_window():
    board, trial, recorded = Board(), bundle(EPOCH, EPOCH + 1, serial=2), [packet(9, number=EPOCH + 1)]
    assert board.take_file(bundle(EPOCH, EPOCH + 1, sleeps=0)) is None and board.take_update(trial, trial=600) is None
    board.judge([packet(1), packet(1, number=EPOCH + 1)])
    board.restart()
    assert board.judge(recorded) == {"passed": 1} and board.take_update(trial, trial=600) is None
    assert board.judge(recorded) == {"replay": 1}


def test_the_head_is_stored_before_the_stack_gets_the_packet(board):
    board.write_fates = ["cut"]
    with pytest.raises(PowerCut):
        board.receive(packet(1))
    assert board.verdicts([packet(1), packet(2)]) == ["replay", "passed"]


def test_only_a_packet_that_moves_a_head_costs_a_write(board):
    frames = [packet(5), packet(5), packet(4), flipped(packet(6), -1)]
    assert board.verdicts(frames) == ["passed", "replay", "passed", "bad_tag"]
    assert board.writes == [HEADS]


def test_a_device_that_does_not_sleep_writes_nothing(board):
    assert board.take_file(bundle(EPOCH, sleeps=0)) is None
    board.writes.clear()
    assert board.verdicts([packet(1)]) == ["passed"] and board.store_windows(True)
    assert board.writes == []


def test_a_busy_flow_keeps_to_the_budget_and_loses_nothing(board):
    sequence = use_up_budget(board)
    board.writes.clear()
    for _ in range(120):
        board.uptime += MINUTE // 2
        assert board.verdicts([packet(sequence)]) == ["passed"]
        sequence += 1
    assert len(board.writes) == 32 * 1024 // 24 // WRITE
    board.restart()
    assert board.verdicts([packet(sequence - 7), packet(sequence)]) == ["replay", "passed"]


def test_a_busy_flow_cannot_use_up_the_protection_of_a_quiet_one(board):
    use_up_budget(board)
    assert board.verdicts([packet(1, port=9)]) == ["passed"]
    board.restart()
    assert board.verdicts([packet(1, port=9), packet(60)]) == ["replay", "replay"]


@pytest.mark.parametrize("is_asked", [True, False], ids=["before a power-off", "when the budget allows"])
def test_what_the_budget_held_back_is_stored_later(board, is_asked):
    use_up_budget(board)
    assert not board.store_windows(False)
    board.uptime += 0 if is_asked else 3 * MINUTE
    assert board.store_windows(is_asked)
    board.restart()
    assert board.verdicts([packet(60), packet(61)]) == ["replay", "passed"]


def test_a_failed_write_loses_no_packet_and_is_made_up_for(board):
    board.write_fates = ["failed"] * 2
    assert board.verdicts([packet(1)]) == ["passed"]
    assert [board.store_windows(True) for _ in range(2)] == [False, True]
    board.restart()
    assert board.verdicts([packet(1)]) == ["replay"]


@pytest.mark.parametrize("change", ["another epoch", "another domain", "forgotten", "damaged"])
def test_stored_heads_refuse_nothing_that_they_are_not_about(board, change):
    assert board.verdicts([packet(9)]) == ["passed"]
    number = EPOCH + 128 * (change == "another epoch")
    if change == "damaged":
        board.settings[HEADS] = flipped(board.settings[HEADS], 45)
    elif change == "forgotten":
        assert board.forget() is None
    domain_id = bytes([change == "another domain"] * 16)
    if change != "damaged":
        assert board.take_file(bundle(number, domain_id=domain_id), force=True) is None
    board.restart()
    assert board.verdicts([packet(1)]) == ["passed"]
