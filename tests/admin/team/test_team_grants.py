"""Timed grants, from the command to the controller's last step."""

import shutil
import time
from pathlib import Path

import pytest

from hopper.cli import main
from hopper.domain.abilities import FIRST_RELEASE
from hopper.protocol import ANY_PORT
from hopper.state import state_at, versions
from support.offline_controller import record, running

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
services: {ssh: tcp/22}
hosts:
  admin: {addresses: 10.0.1.5}
  vendor: {addresses: 10.0.1.7}
  plc: {addresses: 10.0.2.1, groups: plcs}
  safety: {addresses: 10.0.2.2, groups: plcs}
  ups: {addresses: 10.0.2.40, unmanaged: true}
  drive: {addresses: 10.0.2.50, via: cell}
delegates:
  cell: {inside: eth1, outside: eth0, address: 10.0.2.3}
tests:
  - {from: vendor, to: safety, service: tcp/any, expect: deny}
flows:
  - {from: vendor, to: plc, services: tcp/502}
"""
HOUR, DAY = 3600, 86400
NOTE = 5  # the type of its record in a report

on_both_stores = pytest.mark.stores("sqlite", "postgresql")


def grant(operator, words="vendor plc ssh", lasting="2h"):
    return operator.json(f"grant {words} --for {lasting} --reason repair")["grant"]["number"]


def refusal(operator, command):
    before = operator.json("status")["serial"]
    text = operator.run(f"{command} --state state", 1).err
    assert operator.json("status")["serial"] == before
    return text


def sent(operator, node="vendor"):
    return {flow.port for flow in operator.epochs(node)[-1].flows}


def refused(operator, node="plc"):
    return {"any" if flow.flags & ANY_PORT else flow.port for flow in operator.epochs(node)[0].revoked}


def actions(operator):
    return [entry["action"] for entry in operator.json("log")["entries"]]


@pytest.fixture(autouse=True)
def plant(operator):
    operator.apply(POLICY)


@pytest.fixture
def later(monkeypatch):
    """Moves all the clocks on."""
    ahead = [0]
    for name in ("time", "monotonic", "clock_gettime"):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda *given, real=real: real(*given) + sum(ahead))
    return ahead.append


@pytest.fixture
def run_for(operator, monkeypatch, later):
    """Lets the controller do what is due after some seconds."""
    with running(monkeypatch) as controller:

        def run(seconds=0):
            later(seconds)
            controller.now += seconds
            for _ in range(12):
                later(2)
                controller.tick()

        yield run


@on_both_stores
def test_a_grant_gives_keys_with_their_end_and_shows_everywhere(operator):
    assert (
        main(
            [
                *["grant", "vendor", "plc", "ssh,tcp/80", "--for", "2h", "--state", "state", "--reason"],
                "Müller,\n ticket 7",
            ]
        )
        == 0
    )
    assert "hopper grant --end 2" in operator.capsys.readouterr().out
    assert sent(operator) == {22, 80, 502}
    (given,) = operator.json("status")["grants"]
    assert (given["from"], given["reason"]) == ("vendor", "Müller, ticket 7")
    assert given["expires"] - given["start"] == pytest.approx(2 * HOUR, abs=1)
    assert {one.time for node in ("vendor", "plc") for one in operator.bundle(node).expiries} == {
        1000 * given["expires"]
    }
    for command in ("status", "log", "grant", "why vendor plc tcp/80"):
        text = operator.run(f"{command} --state state").out
        assert "grant 2" in text.lower() and "Müller, ticket 7" in text


@pytest.mark.parametrize("words", ["2", "vendor plc SSH"])
def test_its_end_is_refused_at_once_and_starts_no_rekey(operator, words):
    grant(operator)
    assert operator.json(f"grant --end {words}")["rekey"] == {"step": None, "queued": False}
    assert sent(operator) == {502} and refused(operator) == {22}
    assert "Grant 2 allowed it until" in operator.run("why vendor plc ssh --state state", 1).out
    assert "Forwarders pass them until the next rekey" in operator.run("status --state state").out
    assert "grant 2 ended at" in refusal(operator, f"grant --end {words}")
    assert not operator.apply(POLICY + "mtu: 1400\n")["rekey_started"] and refused(operator) == {22}
    assert operator.json("revoke safety")["rekey"]["step"] == "learn"


@on_both_stores
def test_what_the_policy_or_another_grant_permits_stays(operator):
    first, _ = grant(operator, "vendor plc tcp/502,ssh,tcp/80"), grant(operator, "vendor plc tcp/80")
    operator.json(f"grant --end {first}")
    assert sent(operator) == {80, 502} and refused(operator) == {22}
    assert (
        "permits all of this already" in operator.run("grant vendor plc tcp/502 --for 1h --reason x --state state").err
    )


def test_the_same_words_again_change_its_length(operator):
    grant(operator)
    number = grant(operator, lasting="10m")
    (given,) = operator.json("grant")["grants"]
    assert given["number"] == number and given["expires"] < time.time() + HOUR and not refused(operator)


def test_removing_a_flow_that_a_grant_once_had_rekeys_at_once(operator):
    operator.json(f"grant --end {grant(operator)}")
    operator.apply(POLICY.replace("tcp/502", "[tcp/502, ssh]"))
    assert operator.apply(POLICY)["rekey_started"] == ["a flow was revoked"]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("vendor plcs ssh", "'vendor' would reach 'safety' on tcp/22, which the test on line 16 denies"),
        ("vendr plc ssh", "did you mean 'vendor'?"),
        ("10.0.1.7 plc ssh", "that address belongs to 'vendor'"),
        ("10.9.9.9 plc ssh", "first add it under hosts or networks"),
        ("cell plc ssh", "must be under hosts too"),
        ("vendor plc 22", "did you mean 'tcp/22'?"),
        ("vendor plc ,", "no service is given"),
        ("plc plc ssh", "to itself only"),
        ("vendor plc ip/gre", "add --unchecked"),
        ("vendor plc ssh --encrypt", "cannot encrypt"),
        ("vendor plc", "write it like"),
        ("vendor plc ssh --end", "give --end a grant's number"),
        (f"vendor drive {','.join(f'udp/{at}-{at + 999}' for at in range(1000, 40000, 1000))}", "does not fit: cell"),
    ],
    ids=lambda value: value[:20],
)
def test_a_grant_is_held_to_what_a_flow_is(operator, words, error):
    assert error in refusal(operator, f"grant {words} --for 1h --reason test")


def test_a_revoked_host_gets_none(operator):
    operator.json("revoke vendor")
    assert "'vendor' is revoked" in refusal(operator, "grant vendor plc ssh --for 1h --reason test")


def test_an_unmanaged_end_needs_a_node_that_can_admit_it(operator):
    before = operator.snapshot()
    grant(operator, "vendor ups udp/161")
    assert {one.first.port for one in operator.bundle("vendor").unmanaged} == {161}
    operator.roll_back(before)
    operator.json("enrol vendor")
    with state_at("state").transaction(write=True) as opened:
        (one,) = opened.installations()
        one.abilities = FIRST_RELEASE
        opened.put_abilities([one])
    assert "cannot read 'unmanaged'" in refusal(operator, "grant vendor ups udp/161 --for 1h --reason test")


@on_both_stores
def test_it_outlasts_an_apply_a_trial_and_its_undoing(operator):
    grant(operator)
    assert not operator.apply(POLICY)["changed"]
    operator.apply(POLICY.replace("tcp/502", "[tcp/502, tcp/503]"), "--confirm-within 1h")
    grant(operator, "vendor plc tcp/80")
    operator.json("undo")
    assert sent(operator) == {22, 80, 502}


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [("to: safety, service: tcp/any", "to: plcs, service: ssh", "test on line 16 denies"), ("ssh:", "shell:", "'ssh'")],
)
def test_a_policy_that_cannot_have_it_is_refused_until_it_has_ended(operator, later, old, new, error):
    grant(operator)
    Path("p.yaml").write_text(POLICY.replace(old, new))
    text = refusal(operator, "apply p.yaml")
    assert error in text and "hopper grant --end 2" in text
    later(3 * HOUR)
    assert operator.json("apply p.yaml --dry-run")["changed"] and sent(operator) == {22, 502}
    assert not operator.json("apply p.yaml")["rekey_started"] and sent(operator) == {502}


def test_undoing_a_trial_ends_the_grants_that_only_it_could_have(operator):
    operator.apply(POLICY.replace("to: safety", "to: drive") + "mtu: 1400\n", "--confirm-within 1h")
    grant(operator, "vendor safety ssh")
    assert {"action": "remove", "kind": "grant", "name": "3", "detail": "vendor -> safety ssh"} in operator.json(
        "undo"
    )["changes"]
    assert operator.json("status")["grants"] == [] and refused(operator, "safety") == {22}


@pytest.mark.parametrize(
    ("setting", "seconds"),
    [pytest.param("admin", DAY, marks=pytest.mark.long), ("{host: admin, grant_rekey_every: 6h}", 6 * HOUR)],
)
def test_the_controller_ends_grants_and_rekeys_for_them_no_more_often_than_allowed(operator, run_for, setting, seconds):
    operator.apply(POLICY.replace("controller: admin", f"controller: {setting}"))
    for epoch in (1, 2):
        for _ in range(2):
            grant(operator, lasting="1h")
            run_for(HOUR)
            assert actions(operator)[-1] == "grant ran out" and refused(operator) == {22}
        run_for(seconds - 3 * HOUR)
        assert [one.number for one in operator.epochs("plc")] == [epoch]
        run_for(HOUR)
        assert [one.number for one in operator.epochs("plc")] == [epoch + 1] and not refused(operator)
    run_for(3 * DAY)
    assert actions(operator).count("rekey for ended grants") == 2


def test_a_grant_for_any_port_is_refused_at_once_beside_a_port_that_stays(operator):
    operator.json(f"grant --end {grant(operator, 'vendor plc tcp/any')}")
    assert refused(operator) == {"any"}
    operator.apply(POLICY + "mtu: 1400\n")
    assert refused(operator) == {"any"}


def test_the_first_release_is_kept_from_a_state_until_nothing_is_left_of_a_grant(operator):
    def version():
        return versions.version_of(state_at("state").outline())

    shutil.rmtree("state")
    operator.apply(POLICY.replace(", unmanaged: true", ""))
    seen = [version()]
    for command in ("grant vendor plc ssh --for 1h --reason x", "grant --end 2", "rekey"):
        operator.json(command)
        operator.settle()
        seen.append(version())
    assert seen == [1, 2, 2, 1]


@pytest.mark.parametrize(("options", "left"), [("--log lost/changes.log", {80, 502}), ("--finish", {502})])
def test_a_restore_brings_back_no_grant_that_was_ended(operator, options, left):
    Path("secret").write_text("a long passphrase")
    ended, _ = grant(operator), grant(operator, "vendor plc tcp/80")
    operator.json("backup -o backup --passphrase-file secret")
    operator.json(f"grant --end {ended}")
    operator.lose()
    assert operator.json(f"restore backup {options} --passphrase-file secret")["waiting_for"] == []
    assert sent(operator) == left


@on_both_stores
def test_a_state_that_was_rolled_back_learns_of_the_end_from_a_node(operator, monkeypatch):
    operator.json("enrol plc")
    ended, kept = grant(operator), grant(operator, "vendor plc tcp/80")
    before = operator.snapshot()
    operator.json(f"grant --end {ended}")
    note = operator.bundle("plc").note
    operator.roll_back(before)
    with running(monkeypatch) as controller:
        controller.hear("plc", more=record(NOTE, note))
        controller.rounds(3, ["plc"])
    assert [one["number"] for one in operator.json("status")["grants"]] == [kept] and sent(operator) == {80, 502}
