"""What nodes can read: `apply` refuses to ask for more, and the controller neither starts nor sends it."""

import json
import sqlite3
import struct
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from hopper.bundle import Enrolment, decode
from hopper.control import messages, server
from support.offline_controller import record, running

OLD = """\
version: 1
domain: plant
controller: {host: admin, drain: 1s, patience: 10s}
legacy: [arp]
hosts:
  admin: {addresses: 10.0.1.5}
  plc: {addresses: 10.0.1.10}
forwarders: {core: {address: 10.0.1.1}}
flows: {from: admin, to: plc, services: tcp/502}
"""
SEALED = OLD + "crypto: {suite: siphash-chacha20}\n"
LIMITING = OLD.replace("10.0.1.1}", "10.0.1.1, replay: limit}")
NODES = "admin", "core", "plc"
AES, SIPHASH = "aes-sha256", "siphash-chacha20"

pytestmark = pytest.mark.stores("sqlite", "postgresql")


def abilities(suites=0b1110, last_type=29):
    return record(9, struct.pack(">BQ", suites, (1 << last_type + 1) - 2) + b"0.2.0")


class Nodes:
    """They load whatever they are offered. `say` has each one's record of abilities."""

    def __init__(self, controller):
        self.controller, self.server = controller, controller.server
        self.say = dict.fromkeys(NODES, abilities())
        self.holds = dict.fromkeys(NODES, (1, messages.Share((1,), 1)))

    def rounds(self, count=20):
        for _ in range(count):
            for peer in self.server._fleet.peers.values():
                if not peer.line.installation.spare:
                    self._report(peer)
            self.controller.tick()
            self.server._fleet.work(self.controller.now)
            self.controller.tick()

    def _report(self, peer):
        peer.line.installation.generation = 1
        if peer.offer:
            self.holds[peer.node] = peer.offer.target
        serial, share = self.holds[peer.node]
        report = struct.pack(">BII", 1, 1, peer.transfers) + record(1, struct.pack(">QB", serial, 0))
        report += b"".join(record(2, struct.pack(">I??", at, 0, at == share.sending)) for at in share.epochs)
        report += b"".join(
            record(2, struct.pack(">I??", one.number, 1, 0)) for one in self.server.domain.control.epochs
        )
        self.server._hear(peer, report + self.say[peer.node])

    def suites(self):
        return [epoch.parameters.suite for epoch in self.server.domain.epochs]

    def epochs(self):
        """The live data epochs, and the live control epochs, by number."""
        domain = self.server.domain
        return [
            {one.number: one.parameters.suite for one in epochs} for epochs in (domain.epochs, domain.control.epochs)
        ]


@pytest.fixture
def enrolled(operator):
    operator.apply(OLD)
    operator.json("enrol --all -o files")


@pytest.fixture
def nodes(enrolled, monkeypatch):
    with running(monkeypatch) as controller:
        monkeypatch.setattr(server, "time", SimpleNamespace(monotonic=lambda: controller.now))
        yield Nodes(controller)


def refusal(operator, text, options=""):
    Path("p.yaml").write_text(text)
    serial = operator.json("status")["serial"]
    (error,) = json.loads(operator.run(f"apply p.yaml --state state --json {options}", 1).out)["errors"]
    assert operator.json("status")["serial"] == serial
    return error


def as_the_first_release_left_it():
    with closing(sqlite3.connect("state/state.db")) as database:
        database.execute("DROP TABLE abilities")


def test_status_shows_each_release(operator, nodes):
    nodes.say |= {"plc": b"", "core": abilities(0b1000, 28)}
    nodes.rounds(1)
    rows = [(row["release"], row["suites"], row["records"][-1]) for row in operator.json("status")["nodes"]]
    assert rows == [
        ("0.2.0", ["aes-sha256", "speck-blake3", "siphash-chacha20"], 29),
        ("0.2.0", ["siphash-chacha20"], 28),
        ("0.1.0", ["aes-sha256", "speck-blake3"], 27),
    ]
    assert "core: it cannot read 'aes-sha256'" in operator.run("status --state state").out


def test_apply_names_the_nodes_to_upgrade_with_no_controller_running(operator, enrolled, monkeypatch):
    with running(monkeypatch) as controller:
        nodes = Nodes(controller)
        nodes.say |= {"plc": b"", "core": abilities(0b110, 27)}
        nodes.rounds(1)
    for lost in Path("state").glob("status.db*"):
        lost.unlink()
    for options in ("", "--dry-run", "--confirm-within 1h"):
        error = refusal(operator, SEALED, options)
        assert "core (release 0.2.0), plc (release 0.1.0) cannot read 'siphash-chacha20'" in error
        assert "reload the module" in error and "admin" not in error
    assert "core (release 0.2.0) cannot read 'replay: limit'" in refusal(operator, LIMITING)
    assert operator.apply(OLD + "crypto: {suite: speck-blake3}")["rekey"]["step"] == "learn"


def test_an_upgrade_opens_the_way(operator, nodes):
    nodes.say["plc"] = b""
    nodes.rounds(1)
    assert "plc" in refusal(operator, SEALED)
    assert operator.apply(LIMITING)["changed"]
    nodes.say["plc"] = abilities()
    nodes.rounds(1)
    assert not any("release" in warning for warning in operator.apply(SEALED)["warnings"])
    nodes.rounds()
    assert nodes.suites() == ["siphash-chacha20"]


@pytest.mark.stores("sqlite")
def test_what_the_first_release_enrolled_counts_as_that_release(operator, enrolled):
    operator.json("spare plc")
    as_the_first_release_left_it()
    error = refusal(operator, SEALED)
    assert all(f"{node} (release 0.1.0)" in error for node in NODES) and "spare" not in error


def test_a_spare_that_has_reported_counts(operator, nodes):
    operator.json("spare plc")
    nodes.rounds(2)
    assert "plc" in operator.apply(SEALED, "--dry-run")["warnings"][-1]
    (spare,) = (peer for peer in nodes.server._fleet.peers.values() if peer.line.installation.spare)
    nodes.server._hear(spare, struct.pack(">BII", 1, 1, 0))
    nodes.controller.tick()
    assert "plc (spare 2, release 0.1.0) cannot" in refusal(operator, SEALED)


def test_a_new_enrolment_only_warns_and_can_reach_the_controller(operator, enrolled):
    assert any("never reported theirs: core" in warning for warning in operator.apply(LIMITING)["warnings"])
    operator.json("enrol --again core")
    assert not decode(Enrolment.decode(Path("core.enrolment").read_bytes()).bundle).limits_replays


def test_a_node_that_turns_out_too_old_is_sent_nothing_and_holds_the_switch(operator, nodes):
    operator.apply(SEALED)
    nodes.say["plc"] = b""
    nodes.rounds()
    nodes.controller.now += 86400
    nodes.rounds()
    assert (nodes.server.domain.step, nodes.holds["plc"][0], nodes.holds["core"][0]) == ("learn", 1, 2)
    assert operator.json("status")["upgrade"] == ["plc"]
    assert "The change of suite is held up: plc (release 0.1.0)" in operator.run("status --state state").out
    nodes.say["plc"] = abilities()
    nodes.rounds()
    assert nodes.suites() == ["siphash-chacha20"] and nodes.holds["plc"][1] == ((2,), 2)


@pytest.fixture
def downgraded(operator, nodes):
    operator.apply(SEALED)
    nodes.rounds()
    nodes.say["plc"] = b""
    nodes.rounds(2)
    return nodes


def test_a_claim_to_lack_the_suite_in_use_delays_a_rekey_only_as_silence_would(operator, downgraded):
    assert any("too new for some nodes: plc" in call.args[0] for call in server.say.call_args_list)
    held = downgraded.holds["plc"]
    assert operator.json("revoke core")["rekey"]["step"] == "learn"
    downgraded.rounds(2)
    assert downgraded.server.domain.step == "learn"
    downgraded.rounds()
    assert downgraded.epochs() == [{3: SIPHASH}, {2: SIPHASH}]
    assert (downgraded.holds["admin"][1], downgraded.holds["plc"]) == (((3,), 3), held)
    assert any("without plc: it cannot read 'siphash-chacha20'" in call.args[0] for call in server.say.call_args_list)


def test_a_claim_to_lack_a_record_holds_no_rekey(operator, nodes):
    operator.apply(LIMITING)
    nodes.say["core"] = abilities(last_type=27)
    nodes.rounds(1)
    operator.json("revoke plc")
    nodes.rounds()
    assert nodes.epochs() == [{2: AES}, {2: AES}] and nodes.holds["core"][0] == 1


@pytest.mark.parametrize("claims_first", [True, False])
@pytest.mark.parametrize("cause", ["revoke core", "rekey", "rekey --control", "a flow", "the schedule"])
def test_other_rekeys_go_on_in_the_old_suite_while_the_new_one_is_held(operator, nodes, cause, claims_first):
    operator.apply(SEALED.replace("drain", "rekey_every: 1d, drain"))
    nodes.say["plc"] = b""
    nodes.rounds(8 * claims_first)
    if cause == "a flow":
        operator.apply(SEALED.replace("tcp/502", "tcp/503"))
    elif cause == "the schedule":
        nodes.rounds(1)
        nodes.controller.now += 86400
        nodes.controller.tick()
    else:
        operator.json(cause)
    nodes.rounds()
    control = 1 + (cause in ("revoke core", "rekey --control"))
    assert nodes.epochs() == [{3: AES}, {control: AES}] and nodes.holds["plc"][1] == ((3,), 3)
    serial = nodes.server.domain.serial
    nodes.rounds()
    assert operator.json("status")["serial"] == serial
    nodes.say["plc"] = abilities()
    nodes.rounds()
    assert nodes.epochs()[0] == {4: SIPHASH}


def test_a_node_that_keeps_changing_its_word_cannot_put_a_revocation_off(operator, nodes):
    operator.apply(SEALED)
    operator.json("revoke core")
    for turn in range(60):
        nodes.say["plc"] = abilities() if turn % 2 else b""
        nodes.rounds(1)
    assert not any(1 in live for live in nodes.epochs())


def test_going_back_gives_up_the_epoch_that_has_stalled(operator, nodes):
    operator.apply(SEALED)
    nodes.say["plc"] = b""
    nodes.rounds()
    operator.apply(OLD)
    nodes.rounds()
    assert nodes.epochs()[0] == {3: AES} and nodes.holds["plc"][1] == ((3,), 3)


def test_control_keys_that_are_asked_for_during_the_change_take_the_new_suite(operator, nodes):
    operator.apply(SEALED)
    operator.json("rekey --control")
    nodes.rounds()
    assert nodes.epochs()[1] == {2: SIPHASH}


@pytest.mark.parametrize("remedy", ["revoke plc", "replace plc"])
def test_shutting_it_out_starts_the_rekey(operator, downgraded, remedy):
    assert operator.json(remedy)["rekey"]["step"] == "learn"


def test_going_back_to_its_suite_reaches_it_again(operator, downgraded):
    operator.apply(OLD)
    downgraded.rounds()
    assert downgraded.suites() == ["aes-sha256"] and downgraded.holds["plc"][1] == ((3,), 3)


def test_a_backup_from_before_the_upgrade_takes_the_policy_that_was_in_force(operator, nodes):
    nodes.say = dict.fromkeys(NODES, b"")
    nodes.rounds(1)
    Path("phrase").write_text("correct horse battery staple")
    operator.json("backup -o backup --passphrase-file phrase")
    nodes.say = dict.fromkeys(NODES, abilities())
    nodes.rounds(1)
    operator.apply(SEALED)
    operator.run("log -o log --state state")
    operator.run("restore backup --log log --passphrase-file phrase --state new")
    assert "siphash-chacha20" in operator.run("apply p.yaml --state new").out
    assert json.loads(operator.run("status --state new --json").out)["waiting_for"] == []


def test_apply_refuses_a_relay_for_an_end_that_cannot_dial(operator, nodes):
    nodes.rounds(1)
    relayed = OLD.replace("10.0.1.1}", "10.0.1.1}, dam: {address: 10.0.2.1}") + "relays: {hub: {address: 192.0.2.9}}\n"
    error = refusal(operator, relayed + "links: {sluice: {relay: hub, ends: {core: {}, dam: {}}}}\n")
    assert "core (release 0.2.0) cannot read 'relay'" in error
