"""In siphash-chacha20 the instance and the sequence number are a nonce, which the firmware's core must never repeat."""

from pathlib import Path

import pytest

from hopper.protocol import ENCRYPTED
from support import A4, A_MAC, B4, SEALED, encode, epoch, flow, udp
from support.control import enrolment
from support.cortex_m import LEASE, LEASE_SIZE, Board, PowerCut, header_of

SECRET, OTHER = flow(A4, B4, 17, 5683, ENCRYPTED), flow(A4, B4, 17, 9)


def share(*flows, number=5, send=True):
    return epoch(SEALED, number, send=send, addresses=[A4], flows=flows)


def nonce(board):
    (frame,) = board.sent(udp())
    return header_of(frame)[-2:]


def lease_end(board):
    return int.from_bytes(board.settings[LEASE][10:18])


@pytest.fixture
def board():
    made = Board(A_MAC, scatters=True)
    assert made.take_file(encode(share(SECRET))) is None
    return made


@pytest.mark.parametrize("cause", ["lost", "not stored", "enrolled"])
def test_a_new_instance_starts_at_a_random_number_below_half_of_all(board, cause):
    starts = []
    for number in range(1, 41):
        if cause == "enrolled":
            assert board.take_file(enrolment(number, number.to_bytes(8))) is None
        else:
            board.write_fates = ["failed"] * (cause == "not stored")
            if cause == "lost":
                del board.settings[LEASE]
            board.restart()
        starts.append(nonce(board)[1])
    assert {start >> 61 for start in starts} == {0, 1, 2, 3}
    assert len({start // LEASE_SIZE for start in starts}) == len(starts)


def test_clones_start_at_random_points_in_the_first_half_of_one_lease(board):
    cloned, start, (instance, _), skipped = dict(board.settings), lease_end(board), nonce(board), []
    for _ in range(40):
        board.settings = dict(cloned)
        board.restart()
        number = nonce(board)
        assert (number[0], lease_end(board)) == (instance, start + LEASE_SIZE)
        skipped.append(number[1] - start)
    assert {one * 8 // LEASE_SIZE for one in skipped} == {0, 1, 2, 3}
    assert len(set(skipped)) == len(skipped)


def test_no_number_repeats_after_any_change(board):
    def cut_while_storing_the_lease():
        board.write_fates = ["cut"]
        with pytest.raises(PowerCut):
            board.restart()

    def load(*epochs, trial=0):
        assert board.take_update(encode(*epochs), trial) is None

    seen = [nonce(board)]
    for change in (
        lambda: load(share(OTHER, SECRET)),
        lambda: (load(share(OTHER)), load(share(SECRET))),
        lambda: load(share(), share(SECRET, number=6, send=False)),
        lambda: load(share(SECRET)),
        lambda: load(share(OTHER, SECRET), trial=30),
        board.restore,
        lambda: (load(share(OTHER), trial=30), board.restore()),
        lambda: (board.forget(), load(share(SECRET))),
        board.restart,
        cut_while_storing_the_lease,
    ):
        change()
        seen += [nonce(board), nonce(board)]
    assert seen == sorted(set(seen))
    assert len({instance for instance, _ in seen}) == 1


def test_a_lease_of_the_first_release_goes_on(board):
    board.settings[LEASE] = (Path(__file__).parents[1] / "released/0.1.0/firmware/lease").read_bytes()
    instance, start = int.from_bytes(board.settings[LEASE][8:10]), lease_end(board)
    board.restart()
    number = nonce(board)
    assert number[0] == instance and start < number[1] < start + LEASE_SIZE // 2
