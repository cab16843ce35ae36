"""The firmware's core as a sender: choosing flows, and numbering their packets."""

import pytest

from hopper.protocol import ANY_PORT, REPLY
from support import A4, A_MAC, B4, encode, epoch, flipped, flow, udp
from support.control import enrolment
from support.cortex_m import LEASE, LEASE_SIZE, Board, PowerCut, header_of, record

FIRST, SECOND = flow(A4, B4, 17, 5683), flow(A4, B4, 17, 9)


@pytest.fixture
def board():
    return Board(A_MAC).start_at(7, 100).load(addresses=[A4], flows=[FIRST, SECOND])


def header(board, **ports):
    (frame,) = board.sent(udp(**ports))
    return header_of(frame)


def number(board, **ports):
    return header(board, **ports)[-2:]


def share(number, send, *flows):
    return epoch(number=number, send=send, addresses=[A4], flows=flows)


@pytest.mark.parametrize("order", [1, -1])
def test_takes_the_first_flow_that_it_holds(board, order):
    held = [(9, 0), (7, REPLY), (0, ANY_PORT), (0, REPLY | ANY_PORT)]
    for first in range(len(held)):
        board.load(addresses=[A4], flows=[flow(A4, B4, 17, *one) for one in held[first:][::order]])
        sent = header(board, sport=7, dport=9)
        assert (sent.port, sent.flags) == held[first]


def test_what_has_no_flow_does_not_leave(board):
    good = udp()
    frames = [udp(dport=10), udp(sport=5683, dport=10), flipped(good, 29), flipped(good, 33), flipped(good, 23)]
    frames += [good[:length] for length in range(len(good))]
    assert [board.send(frame)[1:3] for frame in frames] == [("no_flow", [])] * len(frames)


def test_sends_in_the_sending_epoch_or_else_in_the_other(board):
    epochs = []
    for switched in (False, True):
        assert board.take_update(encode(share(5, not switched, FIRST), share(6, switched, FIRST, SECOND))) is None
        epochs.append([header(board, dport=port).epoch for port in (5683, 9)])
    assert epochs == [[5, 6], [6, 6]]


def test_each_flow_counts_by_one_through_new_bundles_and_a_rekey(board):
    firsts, seconds = [], []
    for epochs in (
        [share(5, True, FIRST, SECOND)],
        [share(5, True, SECOND, FIRST), share(6, False, FIRST, SECOND)],
        [share(5, False, FIRST, SECOND), share(6, True, SECOND, FIRST)],
        [share(5, False, FIRST, SECOND), share(6, True, FIRST)],
        [share(6, True, SECOND, FIRST)],
    ):
        assert board.take_update(encode(*epochs)) is None
        firsts += [number(board) for _ in range(3)]
        seconds.append(number(board, dport=9))
    assert firsts == [(7, sequence) for sequence in range(100, 115)]
    assert seconds == [(7, sequence) for sequence in range(100, 105)]
    assert board.writes.count(LEASE) == 1


def test_a_flow_that_comes_back_repeats_no_number(board):
    seen = [number(board) for _ in range(5)]
    board.load(addresses=[A4], flows=[SECOND]).load(addresses=[A4], flows=[FIRST])
    seen.append(number(board))
    assert board.forget() is None
    seen.append(number(board.load(addresses=[A4], flows=[FIRST])))
    assert seen == sorted(set(seen))


def test_each_start_takes_the_next_lease(board):
    for start in range(3):
        assert number(board) == (7, 100 + start * LEASE_SIZE)
        assert board.settings[LEASE] == record(b"HOPL", b"\0\7" + (100 + (start + 1) * LEASE_SIZE).to_bytes(8))
        board.restart()


@pytest.mark.parametrize("enrolled", [False, True])
def test_no_number_repeats_whatever_becomes_of_the_lease(board, enrolled):
    if enrolled:
        assert board.take_file(enrolment(3)) is None
    seen = []
    for fate in ("done", "failed", "failed", "cut", "done", "failed", "done", "lost", "damaged", "done"):
        seen += [number(board), number(board)]
        board.write_fates = [fate] * (fate in ("failed", "cut"))
        if fate == "lost":
            del board.settings[LEASE]
        elif fate == "damaged":
            board.settings[LEASE] = flipped(board.settings[LEASE], 12)
        if fate == "cut":
            with pytest.raises(PowerCut):
                board.restart()
        else:
            board.restart()
    assert len(set(seen)) == len(seen)
    assert not enrolled or {instance >> 10 for instance, _ in seen} == {3}


def test_a_sender_with_no_lease_left_becomes_a_new_instance():
    board = Board(A_MAC).start_at(7, 2**64 - 5).load(addresses=[A4], flows=[FIRST])
    instance, sequence = number(board)
    assert instance != 7 and sequence < 2**63


def test_a_failing_crypto_driver_lets_nothing_out(board):
    for stage in ("enforce", "tag"):
        board.load(addresses=[A4], flows=[FIRST], settings={"stage": stage})
        for working in range(11):
            board.crypto_fates = [True] * working + [False]
            assert board.send(udp(payload=bytes(1472)))[1:3] == ("no_room", []), working
        assert board.send(udp()).counted == "sent"
