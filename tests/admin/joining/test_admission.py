"""Who may join: the node's and the greeter's real code against the controller's loop, with no network."""

import random
import time
from contextlib import ExitStack
from ctypes import c_uint32, c_uint64
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from nacl.bindings import crypto_scalarmult_base

from hopper.bundle import Enrolment, decode
from hopper.control import server
from hopper.control.joining.judge import REVOKED
from hopper.state import state_at, updates
from support import flipped
from support.join_link import CLOSED_PORT, ENROLLED, NEEDLESS, PENDING, REFUSED, Joiner, Link
from support.joining import ASK, OFFER, POLICY, REQUEST, Certified, join_frame
from support.offline_controller import running

SUBJECT, PLC = "CN=drive-7,O=Acme", bytes([10, 0, 2, 21])
BY_CERTIFICATE = f"joining:\n  drive: {{ca: acme, subject: '{SUBJECT}'}}\n"


class Works(Link):
    """The controller's monotonic clock is the link's."""

    def __init__(self, operator, monkeypatch, stack):
        super().__init__(self._serve)
        self.operator, self._monkeypatch, self._stack, self._start = operator, monkeypatch, stack, time.monotonic()
        monkeypatch.setattr(server, "time", SimpleNamespace(monotonic=lambda: self._start + self.now / 1000))
        operator.apply(POLICY)
        operator.json("enrol edge")
        self.key = bytes.fromhex(operator.json("keys")["controller_key"])
        self.start()

    def start(self):
        self._stack.close()
        self.controlling = self._stack.enter_context(running(self._monkeypatch))
        self.server, self._said = self.controlling.server, []
        self.server._channel.wire.addresses = self.server.domain.settings.controller.addresses
        self.server._channel.send = lambda _, message: self._said.append(message)

    def _serve(self, now, message):
        if message:
            self.server._hear(self.server._fleet.regular("edge"), message)
        if self.server._knocks.changed:
            self.server._publisher._next = 0
        self.server._chores(self._start + now)
        said, self._said = self._said, []
        return [one for one in said if one[0] == 33]

    def joiner(self, *chain, **options):
        return Joiner(self, self.key, chain, **options)

    def named(self, node="plc", more="", **options):
        joiner = self.joiner(**options)
        self.operator.apply(f"{POLICY}{more}joining: {{{node}: {joiner.fingerprint}}}")
        return joiner

    def refusal_of(self, joiner):
        outcome = self.outcome_of(joiner)
        assert outcome != ENROLLED
        return outcome, joiner.problem

    def installations(self, node):
        with state_at("state").transaction() as opened:
            return opened.installations(node)


@pytest.fixture
def works(operator, monkeypatch):
    with ExitStack() as stack:
        yield Works(operator, monkeypatch, stack)


@pytest.mark.stores("sqlite", "postgresql")
def test_a_stranger_knocks_and_the_line_in_status_admits_it(operator, works):
    joiner = works.joiner()
    assert works.run(lambda: "does not name it" in joiner.problem) and not works.installations("plc")
    (knock,) = operator.json("status")["knocking"]
    assert (knock["mac"], knock["greeter"], knock["interface"]) == (joiner.mac.hex(":"), "edge", "eth1")
    line = operator.run("status --state state").out.partition("'joining':  NODE")[2].partition("\n")[0]
    assert joiner.fingerprint in operator.apply(f"{POLICY}joining:\n  plc{line}")["changes"][0]["detail"]
    assert works.run(lambda: joiner.outcome) and joiner.outcome == ENROLLED
    enrolment, (stored,) = Enrolment.decode(joiner.enrolment), works.installations("plc")
    assert (enrolment.identifier, enrolment.key) == (stored.identifier, stored.key)
    assert (decode(enrolment.bundle).node, decode(enrolment.bundle).join_rate) == ("plc", 100)
    assert not any(secret in b"".join(works.seen) for secret in (stored.key, crypto_scalarmult_base(joiner.secret)))
    works.round()
    assert not operator.json("status")["knocking"] and joiner.fingerprint in operator.run("log --state state").out


@pytest.mark.parametrize(
    "make_key", [lambda: None, ed25519.Ed25519PrivateKey.generate, lambda: rsa.generate_private_key(65537, 2048)]
)
def test_a_chain_leads_to_the_authority_and_its_line_survives_any_subject(operator, works, make_key):
    root = Certified("CN=Root")
    factory = Certified("CN=Factory", root, is_ca=True)
    chain = Certified('CN=M\u00fcller \\"7\\"\\, #1: {x} \x1b[2J\\+\\\\,O=Acme', factory, make_key()), factory, root
    operator.apply(POLICY + root.as_authority())
    assert works.refusal_of(works.joiner(*chain))[0] == PENDING
    assert "\x1b" not in (shown := operator.run("status --state state").out)
    line = shown.partition("'joining':  NODE")[2].partition("\n")[0]
    operator.apply(f"{POLICY}{root.as_authority()}joining:\n  drive{line}")
    assert works.outcome_of(works.joiner(*chain)) == ENROLLED and len(works.installations("drive")) == 1


def test_a_wrong_expired_or_revoked_certificate_is_refused(operator, works):
    maker, twin = Certified("CN=Root"), Certified("CN=Root")
    good, withdrawn, other_device = (Certified(subject, maker) for subject in (SUBJECT, SUBJECT, "CN=other"))
    closed, ended = (Certified("CN=Factory", maker, is_ca=True, days=days) for days in ((-1, 1), (-2, -1)))
    operator.apply(POLICY + maker.as_authority(crl=maker.crl(withdrawn, closed)) + BY_CERTIFICATE)
    weak = ec.generate_private_key(ec.SECP192R1())
    for chain, options, cause in (
        ([Certified(SUBJECT, twin), twin], {}, "not from the authority"),
        ([Certified(SUBJECT)], {}, "not from the authority"),
        ([Certified(SUBJECT, other_device), other_device], {}, "is not valid"),
        ([Certified(SUBJECT, maker, days=(-2, -1))], {}, "has expired"),
        ([Certified(SUBJECT, ended), ended], {}, "has expired"),
        ([withdrawn], {}, "is revoked"),
        ([Certified(SUBJECT, closed), closed], {}, "is revoked"),
        ([good], {"signer": other_device}, "not that of the first certificate"),
        ([Certified(SUBJECT, maker, weak)], {}, "has 192 bits"),
        ([SimpleNamespace(der=good.der[:-1], key=good.key)], {}, "cannot be read"),
        ([good] * 7, {}, "more than 6"),
    ):
        outcome, problem = works.refusal_of(works.joiner(*chain, **options))
        assert outcome == REFUSED and cause in problem
    early = works.refusal_of(works.joiner(Certified(SUBJECT, maker, days=(1, 2))))
    assert early == (PENDING, "the certificate or its issuer's is not valid yet")
    for subject in ("CN=drive-7", f"{SUBJECT},OU=more", "CN=drive-7\\, O=Acme"):
        assert "does not name it" in works.refusal_of(works.joiner(Certified(subject, maker)))[1]
    assert not works.installations("drive") and works.outcome_of(works.joiner(good)) == ENROLLED


def test_a_false_controller_gets_no_further_than_the_first_message(works):
    joiner = Joiner(works, crypto_scalarmult_base(random.randbytes(32)))
    works.meddle = lambda frame: [frame, join_frame(4, frame[7:15], body=random.randbytes(48))]
    assert "does not have the key" in works.refusal_of(joiner)[1]
    assert {frame[15:17] for frame in works.seen if frame[6] == REQUEST} == {bytes(2)}


def test_lost_repeated_and_changed_frames_do_no_harm_to_a_large_enrolment(works):
    chance = random.Random(1)
    patterns = ", ".join(f"long-name-{number}" for number in range(250))
    joiner = works.joiner()
    policy = POLICY.replace("{class: a,", f"{{class: a, interfaces: [{patterns}],")
    works.operator.apply(f"{policy}joining: {{core: {joiner.fingerprint}}}")

    def meddle(frame):
        changed = flipped(frame, chance.randrange(23, len(frame))) if frame[6] > REQUEST and frame[23:] else frame
        return chance.choice([[], [frame], [frame, frame], [changed, frame]])

    works.meddle = meddle
    assert works.run(lambda: joiner.outcome, 200) and len(joiner.enrolment) > 4000
    assert len(decode(Enrolment.decode(joiner.enrolment).bundle).interfaces) == 250


def test_a_recording_of_a_join_enrols_nobody(works):
    joiner = works.named()
    assert works.outcome_of(joiner) == ENROLLED
    recorded, before = [frame for frame in works.seen if frame[6] == REQUEST], works.installations("plc")
    works.run(seconds=10)
    for frame in recorded:
        works.up.append((1, joiner.mac, frame[:7] + b"replayed" + frame[15:]))
        works.run(seconds=1)
    assert works.passed_on[-1][1:11] == b"replayed\0\1" and works.installations("plc") == before


def test_an_enrolment_that_does_not_fit_is_refused_by_the_node(works):
    assert works.refusal_of(works.named(room=300)) == (REFUSED, "the enrolment is too large for this node")


def test_only_a_node_that_needs_it_joins_again_and_never_too_often(works):
    first = works.named()
    assert works.outcome_of(first) == ENROLLED
    (one,) = works.installations("plc")

    def again(*has):
        joiner = works.joiner(secret=first.secret)
        joiner.has(*has)
        return works.outcome_of(joiner), joiner.problem

    assert again(one.identifier, 0, 1, PLC)[0] == NEEDLESS
    for has in ((bytes(8), 0, 1, PLC), (one.identifier, 0, 7, PLC), (one.identifier, 0, 1, bytes(4))):
        assert again(*has) == (PENDING, "it has only just joined")
    works.controlling.hear("plc")
    assert "has reported as this node just now" in again(one.identifier, 0, 1, PLC)[1]
    works.server._fleet.regular("plc").last_contact -= 60
    # A controller that has just started cannot tell yet.
    assert "has reported as this node just now" in again(one.identifier, 0, 1, PLC)[1]
    works.server._reception._started -= 60
    works.run(seconds=5)
    assert again(one.identifier, 0, 1, PLC)[0] == ENROLLED
    assert [one.number for one in works.installations("plc")] == [2]


@pytest.mark.parametrize("command", ["revoke", "replace"])
def test_a_key_that_is_shut_out_stays_so_under_any_name_and_after_a_restore(operator, works, command):
    maker = Certified("CN=Root")
    device, policy = Certified(SUBJECT, maker), POLICY + maker.as_authority() + BY_CERTIFICATE
    operator.apply(policy)
    Path("word").write_text("a long passphrase")
    operator.json("backup -o backup --passphrase-file word")
    assert works.outcome_of(works.joiner(device)) == ENROLLED
    operator.json(f"{command} drive")
    if command == "revoke":
        operator.json("replace drive")
    assert not Path("drive.enrolment").exists()
    operator.apply(policy.replace("  drive: {ca", "  plc: {ca"))
    for is_restored in (False, True):
        if is_restored:
            works._stack.close()
            operator.lose()
            operator.json("restore backup --passphrase-file word --log lost/changes.log")
            operator.json("apply p.yaml")
            works.start()
        assert works.refusal_of(works.joiner(device)) == (REFUSED, REVOKED)
    assert "has not caught up" in works.refusal_of(works.joiner(Certified(SUBJECT, maker)))[1]


def test_a_revoked_node_cannot_join_and_its_successor_can(operator, works):
    maker, stolen = Certified("CN=Root"), works.named()
    operator.apply(f"{POLICY}{maker.as_authority()}{BY_CERTIFICATE}  plc: {stolen.fingerprint}")
    for node in ("plc", "drive"):
        operator.json(f"revoke {node}")
    assert works.refusal_of(works.joiner(Certified(SUBJECT, maker))) == (REFUSED, "its node is revoked")
    successor = works.named()
    operator.json("replace plc")
    assert works.outcome_of(successor) == ENROLLED
    assert works.refusal_of(works.joiner(secret=stolen.secret)) == (REFUSED, REVOKED)


def test_a_second_certificate_waits_for_replace_which_shuts_out_only_the_first(operator, works):
    maker = Certified("CN=Root")
    old, new = Certified(SUBJECT, maker), Certified(SUBJECT, maker)
    operator.apply(POLICY + maker.as_authority() + BY_CERTIFICATE)
    assert "No certificate is known" in operator.run("replace drive --state state").out
    assert works.outcome_of(works.joiner(old)) == ENROLLED
    works.run(seconds=5)
    assert "another key has joined" in works.refusal_of(works.joiner(new))[1]
    assert "can never join again" in operator.run("replace drive --state state").out
    assert [works.outcome_of(works.joiner(one)) for one in (old, new)] == [REFUSED, ENROLLED]


@pytest.mark.parametrize("has_shown_its_key", [False, True])
def test_a_machine_that_was_enrolled_by_a_file_is_shut_out_too(operator, works, has_shown_its_key):
    old = works.named()
    operator.json("enrol plc")
    works.joiners.clear()
    if has_shown_its_key:
        (again := works.joiner(secret=old.secret)).has(works.installations("plc")[0].identifier, 0, 1, PLC)
        assert works.outcome_of(again) == NEEDLESS and len(works.installations("plc")) == 1
        successor = works.named()
    assert old.fingerprint[:16] in operator.run("replace plc --state state").out
    assert works.refusal_of(works.joiner(secret=old.secret)) == (REFUSED, REVOKED)
    assert not has_shown_its_key or works.outcome_of(successor) == ENROLLED


def test_a_long_enrolment_outlasts_a_flood_on_other_ports(works, monkeypatch):
    install = updates.install
    monkeypatch.setattr(updates, "install", lambda *given: (install(*given)[0] + bytes(80_000), 1))
    assert works.refusal_of(works.joiner())[0] == PENDING
    body, joiner = next(frame[23:] for frame in works.seen if frame[6] == REQUEST), works.named()

    def flood():
        works.up += [(port, bytes(6), join_frame(REQUEST, random.randbytes(8), body=body)) for port in range(2, 6)]
        return joiner.outcome

    assert works.run(flood) and len(joiner.enrolment) > 80_000 and works.installations("plc")[0].number == 1


def test_nobody_joins_during_a_trial_or_by_a_node_or_port_that_does_not_greet(operator, works):
    joiner = works.named(port=CLOSED_PORT)
    assert works.refusal_of(joiner)[1] == "no greeter answers"
    text = Path("p.yaml").read_text()
    operator.apply(text.replace("{edge: down}", "{core: down}"))
    assert "no answer comes" in works.refusal_of(works.joiner(secret=joiner.secret))[1]
    operator.apply(text, "--confirm-within 1h")
    assert "on trial" in works.refusal_of(works.joiner(secret=joiner.secret))[1]


def test_a_flood_passes_at_a_bounded_rate_and_keeps_nobody_out(works):
    """Each round, it asks and knocks from new addresses. Its knocks show work, and it repeats the best that it had."""
    near, far = works.joiner(), works.joiner(port=2)
    works.operator.apply(f"{POLICY}joining: {{plc: {near.fingerprint}, drive: {far.fingerprint}}}")
    works.joiners.clear()
    assert works.refusal_of(works.joiner())[0] == PENDING
    body, knocks = next(frame[23:] for frame in works.seen if frame[6] == REQUEST), []
    seed = next(frame[23:39] for frame in works.seen if frame[6] == OFFER)

    def flood():
        for session in (random.randbytes(8) for _ in range(30)):
            ranks = (
                works.core.hopper_join_rank(seed, c_uint64(int.from_bytes(session)), c_uint32(at)) for at in range(4)
            )
            rank, counter = min((rank, at) for at, rank in enumerate(ranks))
            knocks.append((rank, join_frame(REQUEST, session, 0, counter, body)))
        frames = [join_frame(ASK), *(frame for _, frame in knocks[-30:] + sorted(knocks)[:5])]
        works.up += [(1, b"\2" + frame[7:12], frame) for frame in frames]
        knocks[:] = sorted(knocks)[:5]
        return near.outcome and far.outcome

    works.run(flood, 3)
    works.joiners += [near, far]
    began, before = works.now, len(works.passed_on)
    assert works.run(flood, 20) and near.outcome == far.outcome == ENROLLED
    assert len(works.passed_on) - before <= (works.now - began) / 50


def test_a_greeter_stops_when_the_controller_is_gone(works):
    works.controller = lambda *_: []
    for _ in range(5):
        works.joiner()
    works.run(seconds=20)
    assert len(works.passed_on) == 32
