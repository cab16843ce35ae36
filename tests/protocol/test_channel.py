"""The node's side of the channel, in C, against the controller's, in Python."""

import ctypes
import itertools
import random
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from hashlib import sha512

import pytest
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.exceptions import CryptoError

from hopper.control import kiss, messages
from hopper.domain.abilities import Room
from lab import ROOT
from support import flipped
from support.control import IDENTIFIER, KEY, enrolment, pieces_of

FULL_DISK = ctypes.create_string_buffer(b"the disk is full")
LONG_PROBLEM = ("a" + "ü" * 200).encode()


class Ops(ctypes.Structure):
    _fields_ = [
        ("send", CFUNCTYPE(None, c_void_p, c_void_p, c_size_t, c_bool)),
        ("store_key", CFUNCTYPE(c_void_p, c_void_p, c_void_p)),
        ("install", CFUNCTYPE(c_void_p, c_void_p, c_void_p, POINTER(c_size_t), c_uint32)),
        ("report", CFUNCTYPE(None, c_void_p, c_void_p)),
    ]


class Node:
    """A client, with its disk and its clock, and the controller's end of its association."""

    def __init__(self, file=None, room=200_000):
        self.core = ctypes.CDLL(f"{ROOT}/build/tests/core.so")
        self.core.core_client_start.restype, self.core.core_identity_key.restype = c_char_p, c_void_p
        self.core.hopper_client_tick.restype, self.core.hopper_client_receive.restype = c_uint64, c_bool
        self.client = ctypes.create_string_buffer(c_size_t.in_dll(self.core, "core_client_size").value)
        self.buffer = ctypes.create_string_buffer(room)
        self.now, self.stored_key, self.full, self.problem = 0, KEY, False, None
        self.outbox, self.retries, self.installed, self.wire = [], [], [], []
        self.ops = Ops(*(kind(getattr(self, f"_{name}")) for name, kind in Ops._fields_))
        file = file or enrolment()
        self.error = self.core.core_client_start(
            self.client, ctypes.byref(self.ops), file, c_size_t(len(file)), self.buffer, c_size_t(room)
        )

    def _send(self, _, datagram, length, retry):
        self.outbox.append(ctypes.string_at(datagram, length))
        self.wire.append(self.outbox[-1])
        self.retries.append(retry)

    def _store_key(self, _, identity):
        if self.full:
            return ctypes.addressof(FULL_DISK)
        self.stored_key = ctypes.string_at(self.core.core_identity_key(c_void_p(identity)), 32)

    def _install(self, _, data, length, trial):
        if self.full:
            return ctypes.addressof(FULL_DISK)
        self.installed.append((ctypes.string_at(data, length[0]), trial))

    def _report(self, _, report):
        self.core.core_fill_report(c_void_p(report), self.problem)

    def tick(self):
        """What it sends now."""
        self.due = self.core.hopper_client_tick(self.client, c_uint64(self.now))
        sent, self.outbox = self.outbox, []
        return sent

    def wait(self):
        """What it sends next."""
        while not (sent := self.tick()):
            self.now = self.due
        return sent

    def take(self, datagram):
        self.wire.append(datagram)
        copy = ctypes.create_string_buffer(datagram, len(datagram))
        return self.core.hopper_client_receive(self.client, copy, c_size_t(len(datagram)), c_uint64(self.now))

    def answer(self, datagram):
        """The welcome for a hello, and the association that it would begin."""
        hello, nonce = kiss.parse(datagram), random.randbytes(16)
        key = kiss.next_key(KEY, hello.generation)
        assert hello.proves(datagram, key)
        welcome = hello._replace(kind=kiss.WELCOME, nonce=nonce).encode(key, hello.nonce)
        return welcome, kiss.Association(IDENTIFIER, key, hello.nonce, nonce)

    def associate(self):
        welcome, self.association = self.answer(self.wait()[-1])
        assert self.take(welcome)
        return self.acknowledge()

    def read(self, datagrams):
        return [messages.parse(self.association.open(datagram)) for datagram in datagrams]

    def tell(self, *said):
        """What it answers at once."""
        assert all(self.take(self.association.seal(message)) for message in said)
        return self.read(self.tick())

    def acknowledge(self):
        (report,) = self.read(self.wait())
        assert self.take(self.association.seal(messages.acknowledgement(report.number, 600)))
        return report


@pytest.fixture
def node():
    made = Node()
    made.associate()
    return made


def call(generation):
    return kiss.Greeting(kiss.CALL, IDENTIFIER, generation, kiss.NO_NONCE).encode(kiss.next_key(KEY, generation))


def test_any_damage_to_an_enrolment_is_found():
    file = enrolment()
    assert Node(file).error is None
    for at in range(1, len(file), 7):
        assert Node(flipped(file, at)).error
        assert Node(file[:at]).error


def test_hellos_keep_their_nonce_and_slow_down():
    node, times, hellos = Node(), [], set()
    for _ in range(11):
        hellos.update(node.wait())
        times.append(node.now)
    gaps = [later - sooner for sooner, later in itertools.pairwise(times)]
    for gap, longest in zip(gaps, [250] * 4 + [500, 1000, 2000, 4000, 4000, 4000], strict=True):
        assert 0.8 * longest <= gap <= longest
    assert (len(hellos), node.retries) == (1, [False] + [True] * 10)


def test_only_the_welcome_for_this_hello_is_taken():
    node = Node()
    welcome, _ = node.answer(node.wait()[0])
    assert not node.take(node.answer(Node().wait()[0])[0])
    assert not any(node.take(flipped(welcome, at)) or node.take(welcome[:at]) for at in range(len(welcome)))
    assert node.stored_key == KEY
    assert [node.take(welcome), node.take(welcome)] == [True, False]
    assert node.stored_key == kiss.next_key(KEY)


def test_the_longest_reports_carry_the_note_and_then_each_batch_until_it_is_acknowledged():
    node = Node()
    node.problem = LONG_PROBLEM
    node.core.core_add_drops(node.client, 3)
    first = node.associate()
    assert (first.serial, first.trial, first.data, first.control) == (7, True, ((5, 6), 5), ((1, 2), 2))
    assert (first.counters[:3], first.problem) == ((11, 12, 0), "a" + "ü" * 69)
    assert first.room == Room(1, 2, 3, 4, 5, 6)
    assert (len(first.note), first.batch) == (512, None)

    node.core.core_add_drops(node.client, 4)
    second, again = node.read(node.tick() + node.wait())
    assert (second, second.note, [drop.packets for drop in second.drops]) == (again, b"", [3] * 8)
    node.core.hopper_client_changed(node.client)
    (third,) = node.tell(messages.acknowledgement(second.number, 600))
    assert (third.number, third.batch) == (second.number + 1, second.batch)
    node.acknowledge()
    node.core.core_add_drops(node.client, 5)
    assert node.acknowledge().batch == (second.batch + 1) % 2**32
    before = node.now
    assert (node.acknowledge().batch, 480_000 <= node.now - before <= 600_000) == (None, True)


@pytest.mark.parametrize(("repeats", "told"), [(0, 1234500), (8, 0)])
def test_the_controllers_time_is_taken_only_from_a_prompt_acknowledgement(repeats, told):
    node = Node()
    node.associate()
    node.core.hopper_client_changed(node.client)
    for _ in range(1 + repeats):
        (report,) = node.read(node.wait())
    node.tell(messages.acknowledgement(report.number, 600, 1234.5))
    assert node.core.core_told_time(node.client) == told


@pytest.mark.parametrize(("skipped", "opens"), [(0, True), (kiss.MAX_SKIP, True), (kiss.MAX_SKIP + 1, False)])
def test_skipping_is_bounded_and_nothing_opens_twice(node, skipped, opens):
    sealed = [node.association.seal(b"\xff") for _ in range(skipped + 1)]
    assert node.take(sealed[-1]) == opens
    assert node.take(sealed[0]) != opens


def test_a_message_that_fails_changes_nothing(node):
    node.association.seal(b"lost")
    sealed, before = node.association.seal(messages.piece(1, b"bundle", 0, 0)), node.client.raw
    for at in range(len(sealed)):
        assert not node.take(flipped(sealed, at))
        assert not node.take(sealed[:at])
    assert not node.take(node.wire[2])  # its own report, reflected
    assert (node.client.raw, node.installed) == (before, [])
    assert node.take(sealed)


def test_a_call_works_once_and_the_old_association_lasts_until_the_welcome(node):
    assert not node.take(call(0))
    assert node.take(call(1))
    assert kiss.parse(node.tick()[0]).generation == 1
    assert node.tell(messages.piece(1, b"bundle", 0, 0))[0].finished == 1
    node.now = node.due + 250
    welcome, node.association = node.answer(node.tick()[-1])
    assert node.take(welcome)
    assert (node.acknowledge().finished, node.take(call(1))) == (0, False)


def test_ten_unanswered_reports_bring_a_hello(node):
    kinds = [datagram[1] for _ in range(11) for datagram in node.wait()]
    assert kinds == [kiss.SEALED] * 11 + [kiss.HELLO]


def test_an_association_whose_key_cannot_be_stored_is_not_used(node):
    node.full = True
    node.take(call(1))
    (hello,) = node.tick()
    node.take(node.answer(hello)[0])
    assert (node.acknowledge().problem, node.wait()) == ("the disk is full", [hello])
    node.full = False
    assert (node.associate().problem, node.stored_key) == ("", kiss.next_key(KEY, 2))


def test_fetches_follow_the_last_wanted_piece_or_a_short_silence(node):
    data = random.randbytes(45 * 1024 + 1)
    assert node.tell(*pieces_of(1, data, [1, 0, 3, 39])) == []
    assert node.tell(*pieces_of(1, data, [7])) == [(1, [2, 4, 5, 6, *range(8, 34)])]
    assert node.tell(*pieces_of(1, data, [2, 4, 5, 6, *range(8, 33)])) == []
    assert (node.read(node.wait()), node.now) == ([(1, list(range(33, 46)))], 100)
    assert node.tell(*pieces_of(1, data, range(45, 32, -1), trial=9))[0].finished == 1
    assert node.installed == [(data, 9)]
    assert not any(node.buffer.raw)


@pytest.mark.parametrize("size", [1, 1024, 1025, 8192, 200_000])
def test_a_bundle_arrives_through_loss(node, size):
    chance = random.Random(size)
    data, wanted = chance.randbytes(size), range(min(8, -(-size // 1024)))
    answers = node.tell(*pieces_of(1, data, [0]))
    while not node.installed:
        chance.shuffle(kept := [number for number in wanted if chance.random() > 0.3])
        answers = node.tell(*pieces_of(1, data, kept)) or node.read(node.wait())
        wanted = getattr(answers[-1], "pieces", [])
    assert (node.installed, answers[-1].finished) == ([(data, 0)], 1)


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_borrower_that_wipes_the_buffer_when_it_gives_it_back_spoils_no_bundle(node, pieces):
    """The firmware's joiner is one."""
    data, borrowed = random.randbytes(1024 * pieces), [b"part of an enrolment"]
    node.buffer.value = borrowed[0]
    reclaim = CFUNCTYPE(None)(lambda: ctypes.memset(node.buffer, 0, len(borrowed.pop())))
    node.core.core_lend_buffer(node.client, reclaim)
    node.tell(*pieces_of(1, data, range(pieces)))
    assert (borrowed, node.installed) == ([], [(data, 0)])


def test_a_higher_transfer_replaces_the_one_under_way(node):
    old, new = bytes(2048), b"\1" * 2048
    node.tell(*pieces_of(1, old, [0]), *pieces_of(2, new, [1]), *pieces_of(1, old, [0, 1]))
    node.tell(messages.piece(2, new, 0, 0)[:-1], *pieces_of(2, old + old, [0]), *pieces_of(2, new, [2]))
    assert not node.installed
    node.tell(*pieces_of(2, new, [0, 0, 1]))
    assert node.installed == [(new, 0)]


def test_a_refusal_is_reported_until_a_bundle_loads(node):
    (report,) = node.tell(messages.piece(1, bytes(200_001), 0, 0))
    assert (report.finished, report.problem) == (1, "the bundle is too large for this node")
    node.full = True
    assert node.tell(messages.piece(2, b"x", 0, 0))[0].problem == "the disk is full"
    node.full = False
    assert node.tell(messages.piece(3, b"x", 0, 0))[0].problem == ""


def opened_with(memory, wire):
    """The datagrams that open if any 32 bytes of `memory` are an iDVV or a node key, or any 64 a seed and its key."""
    hellos, welcomes = ([one for one in wire if one[1] == kind] for kind in (kiss.HELLO, kiss.WELCOME))
    secrets = {memory[at : at + 32] for at in range(len(memory) - 31)}
    generators = {memory[at : at + 64] for at in range(len(memory) - 63)}
    for key, hello, welcome, label in itertools.product(secrets, set(hellos), welcomes, (b"u", b"d")):
        generators.add(sha512(label + key + hello[14:30] + welcome[14:30]).digest())
    for generator in generators:
        seed, key = generator[:32], generator[32:]
        for _ in range(6):
            secrets.add(value := sha512(seed + key).digest()[:32])
            seed = sha512(seed + value).digest()[:32]

    def opens(datagram, value):
        try:
            return decrypt(datagram[18:], datagram[:18], bytes(12), value)
        except CryptoError:
            return None

    return [one for one in wire if one[1] == kiss.SEALED and any(opens(one, value) for value in secrets)]


def test_captured_state_opens_none_of_the_earlier_messages(node):
    node.take(call(1))
    key_before = node.stored_key
    node.associate()
    node.tell(messages.piece(1, b"the keys of the plant", 0, 0))
    captured, earlier = node.client.raw + node.stored_key + node.buffer.raw[:64], list(node.wire)
    assert b"the keys" not in captured
    node.acknowledge()
    later = node.wire[len(earlier) :]
    # What it does open shows that the search works.
    assert opened_with(captured, node.wire) == later
    assert len(opened_with(key_before, earlier)) == 4
