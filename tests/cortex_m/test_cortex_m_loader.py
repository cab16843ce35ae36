"""The firmware's core taking files and updates, through refusals, failed writes and power cuts."""

import itertools

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper import bundle
from hopper.protocol import REPLY, Parameters
from support import A4, A_MAC, ALL_SUITES, B4, B_MAC, SEALED, encode, epoch, flipped, flow, packed, tagged, udp
from support.control import CONTROL, IDENTIFIER, KEY, PORT, control_cases, control_epoch, controlled, enrolment
from support.cortex_m import BUNDLE, IDENTITY, LEASE, RECORDS, Board, Kind, PowerCut, header_of, record
from support.sealed_cases import GROUP, TO_GROUP

BACK = Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4)
UPWARD = udp(BACK, sport=PORT, dport=PORT)
SEQUENCES = itertools.count(1)
STACK, SMALLEST_THREAD_STACK = 8192, 4096


def share(number=5, send=True, **more):
    return epoch(number=number, send=send, addresses=[B4], flows=[flow(B4, A4, 17, 5683)], **more)


def live(board):
    """The data epochs in which the device receives."""
    probes = {number: tagged(udp(), epoch=number, sequence=next(SEQUENCES)) for number in (5, 6, 7)}
    return [number for number, frame in probes.items() if board.verdicts([frame]) == ["passed"]]


def identity(number, identifier=IDENTIFIER):
    return record(b"HOPI", number.to_bytes(2) + identifier + bytes(4) + KEY)


@pytest.fixture
def board():
    made = Board()
    assert made.take_file(enrolment(2)) is None
    assert made.take_update(controlled(share(), serial=10)) is None
    return made


def test_an_enrolment_gives_an_identity_and_only_the_control_flow():
    board = Board()
    assert board.take_file(enrolment(64 + 37)) is None
    assert board.settings[IDENTITY] == identity(64 + 37)
    for _ in range(2):
        (frame,) = board.sent(UPWARD)
        header = header_of(frame)
        assert frame == tagged(UPWARD, epoch=CONTROL, instance=header.instance, sequence=header.sequence)
        assert (header.instance >> 10, live(board)) == (37, [])
        assert board.restart() is None


def test_control_epochs_carry_only_the_control_flow(board):
    (reply, _), (over_ipv6, _), *rest = control_cases()
    assert board.verdicts([reply, reply, over_ipv6]) == ["passed", "passed", "no_key"]
    rest = [(frame, verdict) for frame, verdict in rest if frame[12] == 8]
    assert board.verdicts(frame for frame, _ in rest) == [verdict for _, verdict in rest]
    to_a_service = tagged(udp(sport=PORT, dport=5683), flags=REPLY, epoch=CONTROL)
    assert board.verdicts([to_a_service, flipped(reply, -1)]) == ["unsolicited", "bad_tag"]
    assert board.send(udp(BACK, dport=PORT))[1:3] == ("no_flow", [])


def test_the_control_flow_is_tagged_at_every_stage_in_either_control_epoch(board):
    control = [control_epoch(1, send=False), control_epoch(2)]
    assert board.take_update(controlled(share(), serial=11, control=control, stage="observe")) is None
    for turn, number in enumerate([CONTROL + 1, CONTROL]):
        assert board.verdicts([tagged(udp(sport=PORT, dport=PORT), flags=REPLY, epoch=number)]) == ["passed"]
        assert board.call(Kind.TURN_CONTROL, turn).result == bytes([turn])
        assert [header_of(frame).epoch for frame in board.sent(UPWARD)] == [number]


def test_the_same_enrolment_again_changes_nothing_and_a_newer_keeps_the_data_keys(board):
    before, seen = dict(board.settings), tagged(udp(), sequence=next(SEQUENCES))
    assert board.verdicts([seen]) == ["passed"]
    assert (board.take_file(enrolment(2)), board.settings) == (None, before)
    assert board.take_file(enrolment(3, b"newer id")) is None
    assert board.settings[IDENTITY] == identity(3, b"newer id")
    assert (board.verdicts([seen]), live(board)) == (["replay"], [5])
    assert header_of(board.sent(udp(BACK))[0]).instance >> 10 == 3


def test_an_update_may_keep_epochs_and_is_stored_whole(board):
    assert board.take_update(controlled(share(6, False), kept={5: True}, serial=11)) is None
    assert board.settings[BUNDLE] == controlled(share(), share(6, False), serial=11)
    assert (board.restart(), live(board)) == (None, [5, 6])


def test_a_refused_file_leaves_the_keys_in_force(board):
    good, before = controlled(share(6), serial=11), dict(board.settings)
    device = {"devices": [bundle.Device(packed(A4))], "inside": ["eth1"], "outside": "eth0"}
    for data, reason in {
        b"": "not a HOPPER bundle",
        good[:-1]: "cut short",
        flipped(good, 100): "checksum",
        controlled(share(6), serial=9): "older",
        controlled(share(6), serial=11, node="other"): "another node",
        controlled(share(6), serial=11, domain_id=b"x" * 16): "another domain",
        controlled(share(6), serial=11, **device): "delegate",
        controlled(share(6, held=[0, 1]), serial=11, limits_replays=True): "`replay: limit`",
    }.items():
        assert reason in board.take_file(data)
        assert reason in board.take_update(data)
    assert "not whole" in board.take_file(controlled(kept={5: True}, serial=11))
    assert "does not have" in board.take_update(controlled(kept={6: True}, serial=11))
    assert "checksum" in board.take_file(flipped(enrolment(3, b"newer id"), 20))
    assert "older than this node's enrolment" in board.take_file(enrolment(1, b"older id"))
    assert "another node" in board.take_file(enrolment(3, b"other id", node="other"))
    assert "not a HOPPER bundle" in board.take_update(enrolment(3, b"newer id"))
    assert (live(board), board.settings) == ([5], before)


def test_a_bundle_for_other_numbers_is_refused(board):
    assert "for other numbers" in board.take_file(encode(epoch(addresses=[B4]), numbers=(254, 0x88B5)))


def test_it_says_that_it_reads_all_but_what_delegates_links_and_replay_limits_need(board):
    unread = {"DEVICE", "INSIDE", "OUTSIDE", "LINK", "LINK_KEY", "REPLAY_LIMIT", "PROTECTED"}
    unread |= {"ISOLATE", "MEMBER", "SHARED", "GREET"} | {name for name in RECORDS if "RELAY" in name}
    assert board.abilities() == [{number for name, number in RECORDS.items() if name not in unread}, {1, 2, 3}]


def test_the_room_must_hold_the_bundle_and_its_sequence_numbers():
    def sized(size):
        """Filled up with a record of a type that readers skip."""
        padded, filler = share(), size - len(encode(share())) - 4
        padded.packed = b"\x90\0" + filler.to_bytes(2) + bytes(filler)
        return encode(padded)

    board = Board()
    for size in (8185, 8192, 8193):
        assert "CONFIG_HOPPER_BUNDLE_ROOM" in board.take_file(sized(size))
    for size in (8177, 8184):
        assert (board.take_file(sized(size)), live(board), board.send(udp(BACK)).counted) == (None, [5], "sent")
    board.settings[BUNDLE] = sized(8193)
    assert ("CONFIG_HOPPER_BUNDLE_ROOM" in board.restart(), live(board)) == (True, [])


def test_force_takes_an_older_bundle_or_another_nodes_which_ends_the_enrolment(board):
    seen = tagged(udp(), sequence=next(SEQUENCES))
    assert board.verdicts([seen]) == ["passed"]
    assert board.take_file(controlled(share(), serial=9), force=True) is None
    assert (board.verdicts([seen]), IDENTITY in board.settings) == (["replay"], True)
    assert board.take_file(controlled(share(), node="other"), force=True) is None
    assert (board.verdicts([seen]), IDENTITY in board.settings) == (["passed"], False)


def test_forgetting_leaves_only_the_lease(board):
    assert (board.forget(), list(board.settings), live(board)) == (None, [LEASE], [])
    assert board.send(UPWARD)[1:3] == ("no_flow", [])


def test_a_damaged_stored_bundle_passes_nothing_until_another_comes(board):
    board.settings[BUNDLE] = flipped(board.settings[BUNDLE], 100)
    assert ("checksum" in board.restart(), live(board)) == (True, [])
    assert (board.take_file(controlled(share(), serial=10)), live(board)) == (None, [5])


def test_a_trial_is_not_stored_and_is_undone_or_confirmed(board):
    def sequence():
        return header_of(board.sent(udp(BACK))[0]).sequence

    before, on_trial, first = dict(board.settings), controlled(share(6), serial=11), sequence()
    board.uptime = 2**32
    assert board.take_update(on_trial, trial=30) is None
    assert (board.trial_end, live(board), board.settings, sequence()) == (2**32 + 30_000, [6], before, first + 1)
    assert board.take_update(flipped(on_trial, 100))
    assert board.trial_end == 2**32 + 30_000
    assert (board.restore(), board.trial_end, live(board), sequence()) == (None, 0, [5], first + 2)

    assert board.take_update(on_trial, trial=30) is None
    assert (board.restart(), board.trial_end, live(board)) == (None, 0, [5])

    assert board.take_update(on_trial, trial=30) is None
    assert (board.take_update(controlled(kept={6: True}, serial=11)), board.trial_end) == (None, 0)
    assert (board.restart(), live(board)) == (None, [6])


STEPS = {
    "first enrolment": lambda board: board.take_file(enrolment(3, b"newer id")),
    "newer enrolment": lambda board: board.take_file(enrolment(3, b"newer id")),
    "another node's enrolment": lambda board: board.take_file(enrolment(3, b"other id", node="other"), force=True),
    "another node's bundle": lambda board: board.take_file(controlled(share(6), node="other"), force=True),
    "update": lambda board: board.take_update(controlled(share(6, False), kept={5: True}, serial=11)),
    "forget": Board.forget,
}


@pytest.mark.parametrize("fate", ["failed", "cut"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_stops_at_any_write_can_be_done_again(board, name, fate):
    def numbers():
        return [header_of(frame)[-3:] for frame in board.sent(UPWARD) + board.sent(udp(BACK))]

    def begin():
        board.settings = dict(before)
        assert board.restart() is None
        board.writes.clear()

    def keys():
        return board.settings.get(BUNDLE), board.settings.get(IDENTITY)

    before = {} if name == "first enrolment" else dict(board.settings)
    begin()
    old, old_epochs = keys(), live(board)
    assert STEPS[name](board) is None
    new, writes = keys(), list(board.writes)
    assert writes

    for done, setting in enumerate(writes):
        begin()
        used = numbers()
        board.write_fates = ["done"] * done + [fate]
        if fate == "cut":
            with pytest.raises(PowerCut):
                STEPS[name](board)
        elif setting == LEASE:
            assert STEPS[name](board) is None
        else:
            assert ("cannot store" in STEPS[name](board), live(board)) == (True, old_epochs)
        used += numbers()
        assert board.restart() is None
        # No identity may stand beside another node's bundle.
        mixed = [(new[0], old[1])] if "another" not in name else [(new[0], None)]
        assert keys() in [old, new, (old[0], None), *mixed], setting
        assert (STEPS[name](board), keys()) == (None, new), setting
        used += numbers()
        assert len(set(used)) == len(used), setting


def test_no_retired_or_refused_key_stays_in_static_memory():
    def holds(one):
        memory = board.call(Kind.DUMP_MEMORY).result[STACK:]
        return any(key in memory for keys in (*one.receivers.values(), *one.flows.values()) for key in keys)

    board, old, new = Board(), share(), share(6, parameters=SEALED)
    assert (board.take_file(encode(old)), live(board), holds(old)) == (None, [5], True)
    assert (board.take_file(encode(new)), holds(old), holds(new)) == (None, False, True)
    assert (board.take_file(encode(old, node="other")), holds(old)) == ("it is for another node", False)
    assert (board.forget(), holds(new)) == (None, False)


@pytest.mark.parametrize("suite", ALL_SUITES)
def test_the_core_leaves_a_quarter_of_a_threads_stack(board, suite):
    parameters = Parameters(suite, 30, 3) if suite == SEALED.suite else Parameters(suite, 32, 4)
    assert (
        board.take_update(controlled(share(6, parameters=parameters, held=[0, 1], groups={GROUP: [0, 1]}), serial=11))
        is None
    )
    assert board.take_file(enrolment(3, b"newer id")) is None
    assert board.verdicts([tagged(udp(payload=bytes(1300)), parameters, epoch=6)]) == ["passed"]
    assert board.receive(tagged(udp(TO_GROUP, bytes(1300)), parameters, epoch=6)).counted == "passed, passed"
    assert board.send(udp(BACK, bytes(1472))).counted == "sent, sent"
    used = len(board.call(Kind.DUMP_MEMORY).result[:STACK].lstrip(b"\xa5"))
    assert used <= SMALLEST_THREAD_STACK * 3 // 4
