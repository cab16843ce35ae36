"""The command line, from a policy to bundles, through changes and rekeys."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import hopper
from hopper.bundle import decode, encode
from hopper.domain.issuer import Issuer
from hopper.protocol import ANY_PORT, REPLY, Flow, flow_keys, receiver_key
from hopper.state import state_at

POLICY = """\
version: 1
domain: plant
legacy: [arp]
hosts:
  scada: {addresses: 10.0.0.1}
  plc: {addresses: 10.0.0.2}
  hmi: {addresses: 10.0.0.3}
forwarders:
  core: {class: routers}
flows:
  - {from: scada, to: plc, services: [tcp/502]}
  - {from: hmi, to: plc, services: [udp/161]}
"""
SCADA, PLC, HMI = (bytes([10, 0, 0, last]) for last in (1, 2, 3))
MODBUS = Flow(PLC, SCADA, 6, 502, 0)
SNMP, SNMP_REPLY = Flow(PLC, HMI, 17, 161, 0), Flow(HMI, PLC, 17, 161, REPLY)
WITHOUT_SNMP = POLICY[: POLICY.index("  - {from: hmi")]
STATE = Path("state/state.db")

pytestmark = pytest.mark.stores("sqlite", "postgresql")


@pytest.fixture
def fresh(operator):
    Path("p.yaml").write_text(POLICY)
    return operator


@pytest.fixture
def op(fresh):
    fresh.apply(POLICY)
    return fresh


def python(*arguments):
    environment = {"PYTHONPATH": str(Path(hopper.__file__).parents[1])}
    return subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, text=True)


def test_check_of_the_example(fresh):
    Path("p.yaml").write_bytes((Path(__file__).parents[2] / "examples/minimal.yaml").read_bytes())
    out, err = fresh.run("check p.yaml")
    assert "2 hosts, 1 forwarder, 1 rule making 4 flows, 2 tests passed" in out and "1.9 %" in out and not err


def test_a_weak_plan_warns_and_succeeds(fresh):
    Path("p.yaml").write_text(POLICY + "distribution: {probability: 1}")
    assert fresh.run("check p.yaml").err.startswith("p.yaml:13: warning: weak key plan: class 'routers' holds every")


def test_bundles_hold_the_node_s_share_only(op):
    (revealed,) = op.json("keys --reveal")["epochs"]
    roots = [bytes.fromhex(key) for key in revealed["root_keys"]]
    assert [revealed[key] for key in ("epoch", "suite", "macs", "mac_bytes")] == [1, "aes-sha256", 10, 2]
    (router,), (host,) = op.epochs("core"), op.epochs("scada")
    assert router.root_keys == {index: roots[index] for index in revealed["forwarders"]["core"]}
    assert revealed["strength"]["class_bits"] == {"routers": 16 * len(router.root_keys)}
    assert not (router.receivers or router.flows or host.root_keys or host.revoked)
    assert host.receivers == {SCADA: [receiver_key("aes-sha256", root, SCADA) for root in roots]}
    assert host.flows == {MODBUS: flow_keys("aes-sha256", roots, MODBUS)}


@pytest.mark.stores("sqlite")
def test_secrets_stay_private(op):
    root = op.json("keys --reveal")["epochs"][0]["root_keys"][0]
    assert set(op.json("keys")["epochs"][0]) == {"epoch", "suite", "macs", "mac_bytes", "send", "strength"}
    text = op.run("keys --state state").out
    assert root not in text and "holds keys" not in text
    Path("out").touch(0o644)
    op.epochs("plc")
    assert [Path(name).stat().st_mode & 0o777 for name in ("state", STATE, "out")] == [0o700, 0o600, 0o600]


def test_an_unchanged_policy_changes_nothing(op):
    op.epochs("plc")
    before = op.snapshot(), Path("out").read_bytes()
    op.apply(POLICY)
    assert op.snapshot() == before[0]
    result = op.apply(POLICY.replace("[tcp/502]", "TCP/502, reason: polling"))
    op.epochs("plc")
    assert (result["changed"], result["serial"]) == (False, 1)
    assert Path("out").read_bytes() == before[1]


def test_a_dry_run_writes_nothing(fresh):
    assert fresh.apply(POLICY, "--dry-run")["strength"]["basis"] == "expected"
    assert not Path("state").exists()
    fresh.apply(POLICY)
    before = fresh.snapshot()
    assert fresh.apply(WITHOUT_SNMP, "--dry-run")["changes"] == [
        {"action": "remove", "kind": "flow", "name": "hmi -> plc", "detail": "udp/161"},
        {"action": "remove", "kind": "flow", "name": "plc -> hmi", "detail": "udp/161 reply"},
    ]
    assert "would start a rekey" in fresh.run("apply p.yaml --state state --dry-run").out
    assert fresh.snapshot() == before


def test_additions_need_no_rekey(op):
    more = POLICY.replace("forwarders:", "  pump: {addresses: 10.0.0.4}\nforwarders:\n  pump: {class: routers}")
    result = op.apply(more + "  - {from: pump, to: plc, services: ping}")
    assert (result["serial"], result["rekey"]["step"]) == (2, None)
    (pump,) = op.epochs("pump")
    assert pump.root_keys == op.epochs("core")[0].root_keys and len(pump.flows) == len(pump.receivers) == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (WITHOUT_SNMP, "a flow was revoked"),
        (POLICY.replace("hmi", "panel"), "an address left its host"),
        (POLICY.replace("core", "edge"), "a forwarder left its class"),
        (POLICY.replace("forwarders:", "forwarders:\n  edge: {class: bridges}"), "a class was added"),
        (POLICY + "crypto: {suite: speck-blake3, macs: 4}", "crypto changed"),
        (POLICY + "distribution: cover-free", "the distribution changed"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_starts_a_rekey(op, text, reason):
    result = op.apply(text)
    assert reason in result["rekey_started"] and result["rekey"] == {"step": "learn", "queued": False}


@pytest.mark.stores("sqlite")
def test_the_three_steps(op):
    old_roots = [bytes.fromhex(key) for key in op.json("keys --reveal")["epochs"][0]["root_keys"]]
    assert all(root in STATE.read_bytes() for root in old_roots)
    for serial, step, live in (
        (2, "learn", [(1, True), (2, False)]),
        (3, "switch", [(1, False), (2, True)]),
        (4, "retire", [(2, True)]),
    ):
        out = op.run("rekey --state state").out
        assert f"of 3, {step}" in out and f"serial {serial} on every node" in out
        assert [(epoch.number, epoch.send) for epoch in op.epochs("plc")] == live
    assert not any(root in path.read_bytes() for root in old_roots for path in Path("state").iterdir())


def test_revoking_and_putting_back(op):
    op.apply(WITHOUT_SNMP)
    assert [epoch.revoked for epoch in op.epochs("plc")] == [[SNMP], []]
    assert [(epoch.revoked, epoch.flows) for epoch in op.epochs("hmi")] == [([SNMP_REPLY], {}), ([], {})]
    assert not op.apply(POLICY)["rekey"]["queued"]
    assert [(epoch.revoked, list(epoch.flows)) for epoch in op.epochs("hmi")] == [([], [SNMP])] * 2


def test_narrowing_a_range_revokes_the_rest(op):
    op.apply(POLICY.replace("tcp/502", "tcp/501-504"))
    op.apply(POLICY)
    assert [flow.port for flow in op.epochs("plc")[0].revoked] == [501, 503, 504]


def test_widening_to_any_port_drops_nothing(op):
    op.apply(POLICY.replace("udp/161", "udp/any"))
    assert op.epochs("plc")[0].revoked == op.epochs("hmi")[0].revoked == []
    op.apply(WITHOUT_SNMP)
    assert op.epochs("plc")[0].revoked == [SNMP, Flow(PLC, HMI, 17, 0, ANY_PORT)]


def test_a_removal_during_a_rekey_queues_another(op):
    op.json("rekey")
    assert op.apply(WITHOUT_SNMP)["rekey"] == {"step": "learn", "queued": True}
    assert [epoch.revoked for epoch in op.epochs("plc")] == [[SNMP], [SNMP]]
    assert [op.json("rekey")["steps"] for _ in range(2)] == [["switch"], ["retire", "learn"]]
    assert [(epoch.number, epoch.send, epoch.revoked) for epoch in op.epochs("plc")] == [
        (2, True, [SNMP]),
        (3, False, []),
    ]


@pytest.mark.parametrize("name", ["hmi", "core"])
def test_undoing_a_departure_leaves_its_rekey_queued(op, name):
    op.json("rekey")
    op.apply(POLICY.replace(name, "other"))
    assert op.apply(POLICY)["rekey"] == {"step": "learn", "queued": True}


def test_more_revocations_than_a_bundle_holds_are_refused(fresh):
    hosts = "".join(f"  s{i}: {{addresses: 10.1.{i // 250}.{i % 250 + 1}, groups: all}}\n" for i in range(1500))
    policy = POLICY.replace("hosts:\n", f"hosts:\n{hosts}")
    fresh.apply(policy + "  - {from: all, to: plc, services: udp/5000-6023, reply: false}")
    Path("p.yaml").write_text(policy)
    assert "revokes 1,536,000 flows to 'plc'" in fresh.run("apply p.yaml --state state", 1).err
    assert fresh.json("keys")["serial"] == 1


def test_requests_that_a_reply_key_would_shadow_get_a_warning(op):
    policy = POLICY.replace("udp/161", "udp/50000-50009") + "  - {from: plc, to: hmi, services: udp/any}"
    assert ["udp/50000-50009 reply" in warning for warning in op.apply(policy)["warnings"]] == [True]


def test_an_address_that_moves(op):
    op.apply(POLICY.replace("hmi", "panel"))
    old, new = op.epochs("panel")
    assert (list(old.flows), list(new.flows)) == ([], [SNMP])
    assert list(old.receivers) == list(new.receivers) == [HMI]
    assert [epoch.revoked for epoch in op.epochs("plc")] == [[SNMP], []]
    assert "no host, forwarder or delegate 'hmi'" in op.run("bundle hmi --state state -o out", 1).err


def test_an_address_that_moves_after_a_pause(op):
    op.apply(WITHOUT_SNMP.replace("  hmi: {addresses: 10.0.0.3}\n", ""))
    op.apply(POLICY.replace("hmi", "panel"))
    assert [list(epoch.flows) for epoch in op.epochs("panel")] == [[], [SNMP]]
    assert [epoch.revoked for epoch in op.epochs("plc")] == [[SNMP], []]


@pytest.mark.parametrize("crypto", ["", "crypto: {macs: 32}"])
def test_a_late_class_holds_keys_in_every_epoch(op, crypto):
    op.json("rekey")
    op.apply(POLICY.replace("forwarders:", "forwarders:\n  edge: {class: bridges}") + crypto)
    assert [2 <= len(epoch.root_keys) < 10 for epoch in op.epochs("edge")] == [True, True]


def test_changing_class_gains_no_old_keys(op):
    (before,) = op.epochs("core")
    op.apply(POLICY.replace("routers", "bridges") + "distribution: {scheme: manual, keys: {bridges: [1, 8]}}")
    old, new = op.epochs("core")
    assert old == before and list(new.root_keys) == [1, 8]


def test_applies_at_once(fresh):
    for port in range(1, 5):
        Path(f"{port}.yaml").write_text(f"{POLICY}mtu: {1400 + port}")
    runs = [python("-m", "hopper", "apply", f"{port}.yaml", "--state", "state", "--json") for port in range(1, 5)]
    assert sorted(json.loads(run.communicate()[0])["serial"] for run in runs) == [1, 2, 3, 4]


def test_the_command_line_does_not_import_scapy():
    code = "import sys, hopper.cli, hopper.cli.commands.policy; print({'scapy'} & set(sys.modules))"
    assert python("-c", code).communicate()[0] == "set()\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check missing.yaml", "missing.yaml: No such file"),
        ("check state", "state: Is a directory"),
        ("check state/state.db", "state/state.db:1: "),
        ("apply other.yaml --state state", "other.yaml:2: this policy is for domain 'other'"),
        ("apply p.yaml --state p.yaml", "p.yaml: Not a directory"),
        ("apply p.yaml --state shared", "holds other files"),
        ("keys --state missing", "no domain here"),
        ("rekey --state missing", "no domain here"),
        ("bundle plx --state state -o out", "did you mean 'plc'?"),
        ("bundle plc --state state -o missing/out", "missing/out: No such file"),
        ("bundle plc --state state -o shared", "not a regular file"),
        ("bundle plc --state state -o state/state.db", "belongs to the domain's state"),
    ],
)
@pytest.mark.stores("sqlite")
def test_refusals(op, command, message):
    Path("other.yaml").write_text(POLICY.replace("plant", "other"))
    Path("shared/other").mkdir(parents=True)
    Path("shared").chmod(0o755)
    before = STATE.read_bytes()
    assert message in op.run(command, 1).err
    assert STATE.read_bytes() == before and not Path("missing").exists()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "state format 3"),
        ("PRAGMA application_id = 7", "not a HOPPER state file"),
        ("UPDATE records SET root_keys = zeroblob(160) WHERE epoch = 1", "damaged"),
        ("UPDATE grants SET channels = x'060000160016'", "damaged"),
        ("DELETE FROM records", "damaged"),
        ("DROP TABLE grants", "damaged"),
    ],
)
@pytest.mark.stores("sqlite")
def test_unusable_state(op, statement, message):
    with closing(sqlite3.connect(STATE, isolation_level=None)) as database:
        database.execute(statement)
    for command in ("apply p.yaml", "keys", "rekey", "bundle plc -o out"):
        assert message in op.run(f"{command} --state state", 1).err


@pytest.mark.stores("sqlite")
def test_a_truncated_state(op):
    STATE.write_bytes(STATE.read_bytes()[:5000])
    answer = json.loads(op.run("apply p.yaml --state state --json", 1).out)
    assert not answer["ok"] and "damaged" in answer["errors"][0]


@pytest.mark.stores("sqlite")
def test_keys_that_are_derived_ahead_are_those_of_each_flow(fresh):
    both = POLICY.replace("{addresses: 10.0.0.", "{addresses: [10.0.0.").replace("[udp/161]", "[udp/161-165, ping]")
    for last in (1, 2, 3):
        both = both.replace(f"10.0.0.{last}}}", f'10.0.0.{last}, "fd00::{last}"]}}')
    fresh.apply(both)
    domain = state_at("state").read()
    ahead, roots = Issuer(domain, serves_all=True), domain.epochs[0].root_keys
    for node in ("scada", "hmi", "plc"):
        flows = decode(encode(ahead.bundle(node))).epochs[0].flows
        assert {len(flow.sender) for flow in flows} == {4, 16}
        assert flows == {flow: flow_keys("aes-sha256", roots, flow) for flow in flows}


def test_with_no_controller_a_rekey_leaves_out_a_grant_that_has_run_out(op, monkeypatch):
    op.json("grant hmi scada tcp/22 --for 1h --reason repair")
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 7200)
    op.json("rekey")
    assert [{flow.port for flow in epoch.flows} for epoch in op.epochs("hmi")] == [{161}, {161}]
