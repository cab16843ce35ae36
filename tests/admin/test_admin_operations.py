"""Enrolling, revoking, trials, the log and backups, as the state sees them."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from hopper.bundle import Enrolment, decode
from hopper.protocol import ANY_PORT
from hopper.traffic.capture import pcap_header

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
hosts:
  admin: {addresses: 10.0.1.5, mac: "02:00:00:00:01:05"}
  scada: {addresses: 10.0.1.10, mac: "02:00:00:00:01:10"}
  plc: {addresses: 10.0.2.21, mac: "02:00:00:00:02:21"}
  hmi: {addresses: 10.0.1.30, mac: "02:00:00:00:01:30"}
forwarders:
  core:
    interfaces:
      eth0: {addresses: 10.0.1.1/24, mac: "02:00:00:00:01:01"}
      eth1: {addresses: 10.0.2.1/24, mac: "02:00:00:00:02:01"}
flows:
  - {from: scada, to: plc, services: [tcp/502]}
"""
MORE = POLICY + "  - {from: hmi, to: plc, services: [udp/any], reply: false}\n"
SECRET = "--passphrase-file passphrase"

pytestmark = pytest.mark.stores("sqlite", "postgresql")


@pytest.fixture
def op(operator):
    Path("passphrase").write_text("correct horse battery\r\n")
    operator.apply(POLICY)
    return operator


def states(op):
    return {row["node"]: row["state"] for row in op.json("status")["nodes"] if not row["spare"]}


def test_an_enrolment_has_its_control_flow_and_no_data_key(op):
    path = Path(op.json("enrol scada")["files"]["scada"])
    inside = decode(Enrolment.decode(path.read_bytes()).bundle)
    (control,) = inside.control
    assert (inside.epochs, control.root_keys, path.stat().st_mode & 0o777) == ([], {}, 0o600)
    assert [(flow.receiver, flow.port) for flow in control.flows] == [(bytes([10, 0, 1, 5]), 4253)]


def test_enrolling_all_leaves_out_those_that_have_a_file(op):
    op.json("enrol scada")
    assert sorted(op.json("enrol --all -o files")["files"]) == ["admin", "core", "hmi", "plc"]
    assert op.json("enrol --all -o files")["files"] == {}


def test_each_installation_has_its_own_number_and_key(op):
    files = []
    for command in ("enrol", "spare", "spare", "replace"):
        op.json(f"{command} plc -o file")
        files.append(Enrolment.decode(Path("file").read_bytes()))
    assert [one.number for one in files] == [1, 2, 3, 4] and len({one.key for one in files}) == 4
    assert [row["installation"] for row in op.json("status")["nodes"] if row["node"] == "plc"] == [4, 2, 3]


def test_neighbours_come_only_where_arp_is_not_admitted(op):
    assert op.bundle("scada").neighbours == {}
    assert not op.apply(POLICY.replace("[arp]", "[]"))["warnings"][1:]
    last_bytes = {node: sorted(at[3] for at in op.bundle(node).neighbours) for node in ("scada", "core")}
    assert last_bytes == {"scada": [1, 5, 21], "core": [5, 10, 21, 30]}


def test_a_revocation_outlasts_the_policy_until_the_node_is_replaced(op):
    op.json("spare scada")
    assert op.json("revoke scada --dry-run")["reach"] == {"plc": "tcp/502"} and op.json("keys")["serial"] == 1
    assert op.json("revoke scada")["peers"] == ["plc"]
    assert [(len(epoch.revoked), epoch.flows) for epoch in op.epochs("plc")] == [(1, {}), (0, {})]
    assert len(op.bundle("plc").control) == 2
    op.settle()
    op.apply(MORE)
    assert [row["state"] for row in op.json("status")["nodes"] if row["node"] == "scada"] == ["revoked"]
    for command in ("enrol scada", "spare scada", "bundle scada -o out"):
        assert "is revoked" in op.run(f"{command} --state state", 1).err
    op.json("replace scada")
    assert [len(epoch.flows) for epoch in op.epochs("scada")] == [1]


def test_a_replaced_host_sends_only_with_keys_that_the_old_one_never_had(op):
    op.json("replace scada")
    assert [len(epoch.flows) for epoch in op.epochs("scada")] == [0, 1]
    assert [len(epoch.revoked) for epoch in op.epochs("plc")] == [1, 0]


def test_revoking_a_router_names_what_lies_behind_it(op):
    found = op.json("revoke core")
    assert "plc" in found["behind"] and found["root_keys"] >= 2
    assert [list(epoch["forwarders"]) for epoch in op.json("keys --reveal")["epochs"]] == [["core"], []]


def test_narrowing_any_port_revokes_it_once_senders_have_heard(op):
    op.apply(MORE)
    op.apply(MORE.replace("udp/any", "udp/161"))
    assert op.epochs("plc")[0].revoked == []
    op.json("rekey --step")
    assert [flow.flags for flow in op.epochs("plc")[0].revoked] == [ANY_PORT]


def test_undoing_a_trial_brings_back_a_removed_node_with_its_enrolment(op):
    op.json("enrol hmi")
    without = POLICY.replace("  hmi:", "  # hmi:")
    assert op.apply(without, "--confirm-within 10m")["rekey"] == {"step": None, "queued": True}
    assert "on trial" in op.run("apply p.yaml --state state", 1).err
    op.json("undo")
    assert "a rekey is under way" in op.run("apply p.yaml --state state --confirm-within 1m", 1).err
    op.settle()
    assert states(op)["hmi"] == "never heard"
    op.apply(without, "--confirm-within 10m")
    op.json("confirm")
    op.apply(POLICY)
    assert states(op)["hmi"] == "not enrolled"


def test_a_revocation_undoes_a_trial_first(op):
    op.apply(MORE, "--confirm-within 10m")
    assert op.json("revoke scada")["trial"] is None
    assert op.epochs("hmi")[-1].flows == {}


def test_a_node_that_came_with_a_trial_can_be_revoked(op):
    op.apply(POLICY.replace("hosts:", "hosts:\n  vendor: {addresses: 10.0.1.77}"), "--confirm-within 10m")
    op.json("enrol vendor")
    op.json("revoke vendor")
    assert "vendor" not in states(op) and len(op.bundle("plc").control) == 2


def test_an_expired_flow_grants_nothing_and_warns(op):
    result = op.apply(MORE.replace("reply: false", "expires: 2020-01-31"))
    assert any("p.yaml:17: warning: this flow has expired" in text for text in result["warnings"])
    assert op.epochs("hmi")[0].flows == {}


@pytest.mark.stores("sqlite")
def test_the_log_only_grows_holds_no_key_and_survives_a_torn_line(op):
    log = Path("state/changes.log")
    log.write_bytes(before := log.read_bytes() + b'{"format": 1, "ti')
    op.json("revoke hmi")
    assert log.read_bytes().startswith(before)
    assert [entry["action"] for entry in op.json("log")["entries"]] == ["apply", "revoke"]
    assert op.json("keys --reveal")["epochs"][0]["root_keys"][0] not in log.read_text()


def test_an_up_to_date_backup_keeps_its_keys(op):
    before = op.json("keys --reveal")["epochs"]
    op.json(f"backup -o backup {SECRET}")
    assert bytes.fromhex(before[0]["root_keys"][0]) not in Path("backup").read_bytes()
    op.lose()
    assert op.json(f"restore backup {SECRET}")["waiting_for"]
    assert "issues nothing" in op.run("bundle plc -o out --state state", 1).err
    assert op.json("restore --log lost/changes.log")["waiting_for"] == []
    assert op.json("keys --reveal")["epochs"] == before


def test_a_restore_revives_nothing_and_reuses_no_number(op):
    op.apply(MORE)
    op.json("enrol scada hmi -o files")
    op.json(f"backup -o backup {SECRET}")
    op.json("revoke scada")
    for _ in range(40):
        op.json("enrol hmi")
    op.json("spare plc")
    last = op.apply(POLICY)
    op.lose()
    assert len(op.json(f"restore backup --log lost/changes.log {SECRET}")["waiting_for"]) == 1
    result = op.apply(POLICY)
    assert result["serial"] > last["serial"] and op.epochs("plc")[0].number > 2
    assert [states(op)[node] for node in ("scada", "hmi")] == ["revoked", "not enrolled"]
    op.json("spare plc -o file")
    assert Enrolment.decode(Path("file").read_bytes()).number > 1


@pytest.mark.stores("sqlite")
def test_untag_spares_the_state(op):
    Path("empty.pcap").write_bytes(pcap_header())
    assert "belongs to the domain's state" in op.run("untag empty.pcap -o state/state.db", 1).err
    op.json("keys")


def test_with_no_controller_status_does_not_wait(op):
    op.apply(POLICY.replace("controller: admin\n", ""))
    assert "nothing to wait for" in op.json("status --wait 0.1s")["warnings"][0]


def test_the_end_of_input_at_the_passphrase_is_a_refusal(op, monkeypatch):
    monkeypatch.setattr("sys.stdin", Mock())
    monkeypatch.setattr("getpass.getpass", Mock(side_effect=EOFError))
    assert "no passphrase" in op.run("backup -o out --state state", 1).err


def test_a_backup_taken_on_trial_comes_back_without_it(op):
    op.apply(MORE, "--confirm-within 1h")
    op.json(f"backup -o backup {SECRET}")
    op.lose()
    assert op.json(f"restore backup --log lost/changes.log {SECRET}")["waiting_for"] == []
    assert [epoch.flows for epoch in op.epochs("hmi")] in ([{}], [{}, {}])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("enrol", "name the nodes"),
        ("enrol plx", "did you mean 'plc'?"),
        ("enrol plc -o missing/file", "No such file"),
        ("enrol plc -o state/changes.log", "belongs to the domain's state"),
        ("learn empty.pcap --force -o state/state.db", "belongs to the domain's state"),
        ("revoke admin", "runs the controller"),
        ("confirm", "no policy is on trial"),
        ("undo", "no policy is on trial"),
        ("backup -o out --passphrase-file short", "use 12 or more"),
        ("backup -o out", "no terminal"),
        (f"restore backup {SECRET}", "holds a domain already"),
        ("restore --finish", "not catching up"),
        ("status --wait 0.1s", "the controller is not running"),
    ],
)
def test_refusals_change_nothing(op, command, message):
    if op.database and "state/" in command:
        pytest.skip("a database has no files to overwrite")
    Path("short").write_text("short")
    Path("empty.pcap").write_bytes(pcap_header())
    before = op.snapshot()
    assert message in op.run(f"{command} --state state", 1).err
    assert op.snapshot() == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: data[:7] + b"\2" + data[8:], lambda data: b"x", lambda data: data[:60]],
)
def test_a_damaged_backup_leaves_no_state(op, damage):
    op.json(f"backup -o backup {SECRET}")
    Path("backup").write_bytes(damage(Path("backup").read_bytes()))
    assert "backup" in op.run(f"restore backup --state new {SECRET}", 1).err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("controller: admin", "controller: admni", "p.yaml:3: unknown host 'admni'; did you mean 'admin'?"),
        ("controller: admin", "controller: {host: admin, rekey_every: 30}", "p.yaml:3: rekey_every is '30'; write"),
        ("controller: admin", "controller: {host: admin, drain: 0s}", "p.yaml:3: drain is '0s'; write"),
        ("legacy: [arp]", "mtu: 600", "need 1280"),
        ("forwarders:", "forwarders:\n  edge: {}", "p.yaml:11: 'edge' has no address from which"),
        ("10.0.1.1/24", "10.0.1.1", "p.yaml:13: invalid address '10.0.1.1'; give it with its prefix"),
        ("10.0.1.1/24", "10.0.1.10/24", "'core' has an address of 'scada'"),
        ("[tcp/502]", "[tcp/502], expires: 31.1.2027", "p.yaml:16: expires is '31.1.2027'; write it like"),
    ],
)
def test_a_wrong_policy_names_its_line(op, old, new, message):
    Path("p.yaml").write_text(POLICY.replace(old, new))
    assert message in op.run("check p.yaml", 1).err
