"""When flows end, and what the controller makes of its clock and of a state that has gone back."""

import re
import struct
import time
from datetime import UTC, datetime

import pytest

from hopper.bundle import decode
from hopper.control import server
from hopper.domain import meaning, note
from hopper.policy import parse
from hopper.state import state_at
from hopper.util import clock
from support.clocks import SettableClock
from support.offline_controller import record, running
from support.upgrading import EitherDomain, needs_the_release

DAY = 86400
POLICY = """\
version: 1
domain: plant
controller: {host: admin, drain: 0.01s}
legacy: [arp, nd]
hosts:
  admin: {addresses: 10.0.1.5}
  scada: {addresses: 10.0.1.10}
  relay: {addresses: 10.0.1.11}
flows:
  - {from: admin, to: scada, services: tcp/22}
"""
START = int(time.time())
LINUX = record(10, struct.pack(">IIIHHB", 64 << 20, 0, 0, 0, 0, 0))
FIRMWARE = record(10, struct.pack(">IIIHHB", 0, 8192, 0, 4, 6, 16))

pytestmark = pytest.mark.stores("sqlite", "postgresql")


def flow(services, days=None):
    ends = f", expires: '{datetime.fromtimestamp(START + days * DAY, UTC).isoformat()}'" if days else ""
    return f"  - {{from: scada, to: relay, services: [{services}], reply: false{ends}}}\n"


@pytest.fixture
def wall(tmp_path, monkeypatch):
    settable = SettableClock(tmp_path / "clock")
    monkeypatch.setattr(time, "time", settable.time)
    return settable


@pytest.fixture
def controller(operator, monkeypatch, wall):
    operator.apply(POLICY + flow("udp/7", 30))
    operator.json("enrol --all -o files")
    with running(monkeypatch) as controller:
        yield controller


def pass_doubt(monkeypatch, wall, ahead):
    """Both clocks move on, as they do when time passes."""
    uptime = clock._uptime
    monkeypatch.setattr(clock, "_uptime", lambda: uptime() + clock.DOUBT_SECONDS)
    wall.set(ahead + clock.DOUBT_SECONDS)


def has_flow(controller):
    return (bytes([10, 0, 1, 11]), bytes([10, 0, 1, 10])) in controller.server.domain.grants


def said():
    return "\n".join(call.args[0] for call in server.say.call_args_list)


@pytest.mark.parametrize(
    ("lines", "ends"),
    [
        (flow("udp/1-9", 1) + flow("udp/4", 2) + flow("udp/9"), {(1, 1, 3), (2, 4, 4), (1, 5, 8)}),
        (flow("udp/7", 1) + flow("udp/any"), set()),
        (flow("udp/7", 1) + flow("udp/any", 2), {(2, 7, 7), (2, 0, 0)}),
        (flow("udp/7", 2) + flow("udp/any", 1), {(2, 7, 7), (1, 0, 0)}),
    ],
)
def test_a_flow_ends_with_the_last_rule_that_permits_its_packets(operator, lines, ends):
    operator.apply(POLICY + lines)
    for node in ("scada", "relay"):
        found = operator.bundle(node).expiries
        assert {((one.time / 1000 - START) / DAY, one.first.port, one.last_port) for one in found} == ends
        assert all(one.is_received == (node == "relay") for one in found)
    assert not operator.bundle("admin").issued


def test_only_nodes_that_end_flows_are_sent_expiries_and_an_upgraded_one_gets_them_once(controller):
    fleet = controller.server._fleet
    (peer,) = (peer for peer in fleet.peers.values() if peer.node == "relay")

    def offered(room, finished=0):
        controller.hear("relay", more=room, finished=finished)
        fleet._serve(peer, time.monotonic())
        return peer.offer and len(decode(peer.offer.bundle).expiries)

    assert [offered(b""), offered(FIRMWARE), offered(LINUX)] == [None, None, 1]
    assert offered(LINUX, finished=peer.offer.transfer) is None
    controller.hear("relay", more=FIRMWARE)
    fleet._offer(peer, peer.holds)
    assert not decode(peer.offer.bundle).issued


def test_a_jump_that_lasts_is_believed_and_undone_when_the_clock_returns(controller, wall, monkeypatch):
    wall.set(400 * DAY)
    controller.tick()
    assert has_flow(controller)
    pass_doubt(monkeypatch, wall, 400 * DAY)
    controller.tick()
    assert not has_flow(controller) and "it has stayed there" in said()
    wall.set(clock.DOUBT_SECONDS)
    controller.tick()
    assert has_flow(controller) and "flows that expired too early come back" in said()


def test_a_clock_that_is_behind_the_state_revives_nothing_and_is_named(operator, wall, monkeypatch):
    wall.set(40 * DAY)
    operator.apply(POLICY + flow("udp/7", 30))
    operator.apply(POLICY.replace("22", "23") + flow("udp/7", 30), "--confirm-within 1h")
    wall.set(0)
    with running(monkeypatch) as controller:
        operator.json("undo")
        controller.tick()
        assert not has_flow(controller) and "the clock is 40d behind the state" in said()
        assert re.search("(40d|39d23h) behind the state", operator.apply(POLICY + flow("udp/7", 30))["warnings"][0])
        controller.tick()
        assert has_flow(controller)


@pytest.mark.parametrize("step", [-3600, 400 * DAY])
def test_the_age_of_a_report_does_not_follow_the_clock(operator, controller, wall, monkeypatch, step):
    def state_of_relay():
        return next(row["state"] for row in operator.json("status")["nodes"] if row["node"] == "relay")

    controller.rounds(1, ["relay"])
    wall.set(step)
    assert state_of_relay() == "current"
    controller.rounds(1, ["relay"])
    assert state_of_relay() == "current"
    pass_doubt(monkeypatch, wall, step)
    assert state_of_relay() == "silent"


def test_after_a_reboot_a_trial_has_used_at_least_the_uptime(monkeypatch):
    monkeypatch.setattr(clock, "_uptime", lambda: 50.0)
    assert clock.Reading("another boot", 9000, time.time() + 3600).elapsed() == 50
    assert clock.Reading("another boot", 9000, time.time() - 3600).elapsed() >= 3600


def test_on_another_machine_a_trial_goes_by_the_time_of_day():
    assert 59 < clock.Reading("another boot", 1, time.time() - 60, "another machine").elapsed() < 600


@pytest.mark.parametrize("own_changes", [[], ["rekey --step"] * 9, ["replace admin -o file"] + ["rekey --step"] * 9])
def test_a_state_that_went_back_and_on_by_itself_still_learns_of_a_revocation(operator, monkeypatch, own_changes):
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    snapshot = operator.snapshot()
    operator.json("revoke relay")
    held = operator.bundle("scada").note
    operator.roll_back(snapshot)
    for change in own_changes:
        operator.json(change)
    with running(monkeypatch) as controller:
        controller.hear("admin")
        controller.hear("scada", more=record(5, held))
        controller.tick()
        controller.tick()
        assert controller.server.domain.revoked_nodes == ["relay"] and controller.server.domain.serial > 1000


@pytest.mark.parametrize(("outcome", "port"), [("confirm", 23), ("undo", 22)])
def test_a_state_that_is_overwritten_under_the_controller_catches_up(operator, monkeypatch, outcome, port):
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    operator.apply(POLICY.replace("22", "23"), "--confirm-within 1h")
    snapshot = operator.snapshot()
    with running(monkeypatch) as controller:
        operator.json(outcome)
        operator.json("revoke relay")
        controller.tick()
        operator.roll_back(snapshot)
        for _ in range(3):
            controller.rounds(1, ["admin", "scada"])
    assert state_at("state").read().revoked_nodes == ["relay"] and not operator.json("status")["trial"]
    assert {one.port for one in operator.epochs("admin")[0].flows} == {port}


def test_a_policys_meaning_is_not_its_text_or_the_time():
    def digest(text, days=0):
        return meaning.digest(parse(text.encode(), "p.yaml", START + days * DAY))

    text = POLICY + flow("udp/7-8", 30)
    same = "# Hello.\n" + POLICY.replace("[arp, nd]", "[nd, arp]") + flow("udp/8", 30) + flow("udp/7", 30)
    assert digest(text) == digest(same) == digest(text, days=40)
    others = text.replace("22", "23"), text.replace("arp, ", ""), POLICY + flow("udp/7-8", 31), f"stage: tag\n{text}"
    assert len({digest(one) for one in (text, *others)}) == 5


@needs_the_release
def test_the_last_release_reads_the_state_and_the_notes(tmp_path):
    domain, secret = EitherDomain(tmp_path, POLICY + flow("udp/7", 30)), ("--passphrase-file", "passphrase")
    (tmp_path / "passphrase").write_text("correct horse battery\n")
    domain.run("backup", "-o", "backup", *secret)
    domain.released = False
    domain.apply(POLICY + flow("udp/7", 30))
    domain.run("revoke", "relay")
    assert note.read(state_at(domain.state).read(), decode(domain.bundle("scada")).note).policy_mark
    domain.released = True
    assert domain.json("status")["serial"] == 3
    domain.state.rename(tmp_path / "lost")
    domain.run("restore", "backup", "--log", "lost/changes.log", *secret)
    assert [row["node"] for row in domain.json("status")["nodes"] if row["state"] == "revoked"] == ["relay"]
