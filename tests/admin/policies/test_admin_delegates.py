"""Devices behind delegates, Ethernet mode, and legacy rules that name their senders."""

from ipaddress import ip_address
from pathlib import Path

import pytest

from hopper.bundle import UNLIMITED, Device, Enrolment
from hopper.protocol import Flow, flow_keys

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
delegates:
  a: {inside: [eth1, "lan*"], outside: eth0, address: 10.0.2.2}
  b: {inside: "lan*", outside: eth0, address: 10.0.2.3}
hosts:
  admin: {addresses: 10.0.1.5}
  scada: {addresses: 10.0.1.10, mac: "02:00:00:00:01:10"}
  plc: {addresses: 10.0.2.21, mac: "02:00:00:00:02:21", via: a, port: lan2}
  relay: {mac: "02:00:00:00:02:22", via: [a, b], groups: relays}
flows:
  - {from: scada, to: plc, services: [tcp/502]}
  - {from: relay, to: scada, services: [goose]}
"""
PLC, PLC_MAC = ip_address("10.0.2.21").packed, bytes.fromhex("020000000221")
RELAY, SCADA_MAC = bytes.fromhex("020000000222"), bytes.fromhex("020000000110")
GOOSE = Flow(SCADA_MAC, RELAY, 0, 0x88B8, 0)


@pytest.fixture
def op(operator):
    operator.apply(POLICY)
    return operator


def senders(op, node):
    return [{flow.sender for flow in epoch.flows} for epoch in op.epochs(node)]


def refused(op):
    return [{flow.sender for flow in epoch.revoked} for epoch in op.epochs("scada")]


def test_a_delegate_holds_its_devices_keys(op):
    a, roots = op.bundle("a"), op.json("keys --reveal")["epochs"][0]["root_keys"]
    assert (a.addresses, a.inside, a.outside, a.source) == ([], ["eth1", "lan*"], "eth0", bytes([10, 0, 2, 2]))
    assert a.devices == [*(Device(at, mac=PLC_MAC, port="lan2") for at in (PLC, PLC_MAC)), Device(RELAY, mac=RELAY)]
    assert set(a.epochs[0].receivers) == {PLC, PLC_MAC, RELAY}
    assert op.epochs("b")[0].flows == {GOOSE: flow_keys("aes-sha256", map(bytes.fromhex, roots), GOOSE)}
    assert Flow(RELAY, SCADA_MAC, 0, 0x88B8, 0) in op.epochs("scada")[0].flows
    assert op.bundle("scada").addresses == [bytes([10, 0, 1, 10]), SCADA_MAC]


def test_a_device_is_no_node(op):
    for command in ("bundle relay -o out", "enrol relay", "spare relay"):
        assert "use 'a' and 'b'" in op.run(f"{command} --state state", 1).err
    assert sorted(op.json("enrol --all -o files")["files"]) == ["a", "admin", "b", "scada"]
    assert [one["device"] for one in op.json("status")["devices"]] == ["plc", "relay"]


def test_a_delegate_can_be_a_host_and_a_forwarder(operator):
    operator.apply(POLICY.replace("hosts:", "forwarders: {a: {}}\nhosts:\n  a: {addresses: 10.0.2.2}"))
    a = operator.bundle("a")
    assert a.addresses == [a.source] and a.epochs[0].root_keys and len(a.epochs[0].receivers) == 4


def test_revoking_a_delegate_spares_the_devices_that_its_partner_serves(op):
    before = op.epochs("b")[0].flows
    assert "only by the rekey" in op.run("revoke a --dry-run --state state").out
    found = op.json("revoke a")
    assert (found["partners"], found["behind"], found["peers"]) == (["b"], ["plc"], ["scada"])
    assert op.epochs("b")[0].flows == before and senders(op, "b") == [{RELAY}, {RELAY}]
    assert refused(op) == [{PLC}, set()] and senders(op, "scada") == [{SCADA_MAC}] * 2
    op.json("revoke b")
    assert refused(op) == [{PLC, RELAY}, {RELAY}]
    op.settle()
    op.json("replace a")
    assert senders(op, "a") == [{PLC, RELAY}]


def test_replacing_a_delegate_retires_what_only_it_could_send_with(op):
    op.json("replace a")
    assert senders(op, "a") == [{RELAY}, {PLC, RELAY}] and refused(op) == [{PLC}, set()]


def test_a_device_that_leaves_one_of_a_pair_loses_nothing(op):
    assert op.apply(POLICY.replace("[a, b]", "b"))["rekey_started"] == ["a device left its delegate"]
    assert (senders(op, "a"), senders(op, "b"), refused(op)) == ([{PLC}] * 2, [{RELAY}] * 2, [set()] * 2)


def test_a_device_that_moves_sends_only_with_new_keys(op):
    op.apply(POLICY.replace("via: a,", "via: b,"))
    assert senders(op, "b") == [{RELAY}, {PLC, RELAY}] and refused(op) == [{PLC}, set()]


def test_a_device_that_moves_by_way_of_a_pair_loses_nothing(op):
    assert not op.apply(POLICY.replace("via: a,", "via: [a, b],"))["rekey_started"]
    op.apply(POLICY.replace("via: a,", "via: b,"))
    assert senders(op, "b") == [{PLC, RELAY}] * 2 and refused(op) == [set()] * 2


def test_undoing_a_move_gives_the_keys_back(op):
    op.apply(POLICY.replace("via: a,", "via: b,"), "--confirm-within 1h")
    op.json("undo")
    assert senders(op, "a") == [{PLC, RELAY}] * 2 and refused(op) == [set()] * 2


def test_a_host_that_goes_behind_a_delegate_loses_its_enrolment(op):
    op.json("enrol scada")
    assert "a host went behind a delegate" in op.apply(POLICY.replace('01:10"', '01:10", via: b'))["rekey_started"]
    assert "scada" not in [row["node"] for row in op.json("status")["nodes"]]
    assert [SCADA_MAC in each for each in senders(op, "b")] == [False, True]


def test_a_revoked_device_is_closed_at_any_stage_until_it_is_replaced(operator):
    op = operator
    op.apply(POLICY.replace("[arp]", "[arp, {kind: ptp, from: plc}, {kind: vrrp, from: [plc, relay]}]\nstage: observe"))
    assert op.json("revoke plc")["peers"] == ["scada"]
    a = op.bundle("a")
    assert [device.stage for device in a.devices] == ["enforce", "enforce", "observe"]
    assert [set(epoch.receivers) for epoch in a.epochs] == [{RELAY}] * 2 and len(a.control) == 1
    assert (list(a.legacy), a.legacy_senders) == (["arp", "vrrp"], {"vrrp": [RELAY]})
    assert refused(op) == [{PLC}, set()]
    op.settle()
    assert op.json("replace plc")["files"] == {} and senders(op, "a") == [{PLC, RELAY}]


def test_partners_never_share_an_instance_range(op):
    def number(command):
        op.json(f"{command} -o file")
        return Enrolment.decode(Path("file").read_bytes()).number

    taken = {number("enrol a") % 64, number("spare a") % 64}
    numbers = [number("enrol b") for _ in range(66)]
    assert numbers == sorted(set(numbers)) and taken.isdisjoint(one % 64 for one in numbers)


def test_pairing_two_nodes_with_one_number_is_refused(operator):
    hosts = "hosts:\n  c: {addresses: 10.0.2.4}"
    operator.apply(POLICY.replace("hosts:", hosts))
    operator.json("enrol a c -o files")
    paired = POLICY.replace("hosts:", f"  c: {{inside: eth1, outside: eth0}}\n{hosts}").replace("[a, b]", "[a, c]")
    Path("p.yaml").write_text(paired)
    assert "hopper enrol --again c" in operator.run("apply p.yaml --state state", 1).err
    operator.json("enrol --again c")
    assert operator.apply(paired)["changed"]


def test_check_says_what_goes_unchecked(operator):
    found = operator.check(POLICY)
    assert found["unchecked"] == [
        {"delegate": "a", "devices": ["plc", "relay"], "isolate": False, "same_port": [["plc", "relay"]]},
        {"delegate": "b", "devices": ["relay"], "isolate": False, "same_port": []},
    ]
    assert "  a: plc, relay" in operator.run("check p.yaml").out and not found["warnings"]
    bare = POLICY.replace(' mac: "02:00:00:00:02:21",', "")
    assert not operator.check(bare)["warnings"]
    (warning,) = operator.check(bare.replace(", port: lan2", ""))["warnings"]
    assert warning.startswith("p.yaml:6: warning: behind 'a', a neighbour can send as 'plc';")


def test_neighbours_are_only_for_ip_addresses(operator):
    operator.apply(POLICY.replace("[arp]", "[]"))
    assert operator.bundle("scada").neighbours == operator.bundle("a").neighbours == {PLC: PLC_MAC}


@pytest.mark.parametrize(
    ("service", "number"),
    [("Ether/0x88B9", 0x88B9), ("sampled-values", 0x88BA), ("profinet", 0x8892), ("ethercat", 0x88A4), ("llc", 0)],
)
def test_ethernet_services(operator, service, number):
    changes = operator.apply(POLICY.replace("goose", service))["changes"]
    assert list(operator.epochs("b")[0].flows) == [GOOSE._replace(port=number)]
    assert {"action": "add", "kind": "flow", "name": "relay -> scada", "detail": service.lower()} in changes


def test_the_policy_s_own_service_names_win(operator):
    operator.apply(POLICY.replace("[tcp/502]", "[profinet]") + "services: {profinet: udp/34964}")
    assert (17, 34964) in [flow[2:4] for flow in operator.epochs("scada")[0].flows]


def test_ip_in_ethernet_mode_between_devices(operator):
    operator.apply(
        POLICY.replace("to: scada, services: [goose]", "to: plc, services: ether/0x0800, contents: unchecked")
    )
    assert list(operator.epochs("b")[0].flows) == [Flow(PLC_MAC, RELAY, 0, 0x0800, 0)]


def test_an_ethernet_flow_expires(op):
    op.apply(POLICY.replace("[goose]", "[goose], expires: 2020-01-31"))
    assert op.epochs("scada")[0].revoked == [GOOSE] and senders(op, "b") == [set()] * 2


def test_legacy_rules_and_their_senders(operator):
    rules = "[profinet, ptp, {kind: dhcp, from: [scada, relays, b, core, 10.9.9.9, 0200.0000.0909], rate: unlimited}]"
    core = "forwarders: {core: {interfaces: {eth0: {addresses: 10.0.1.1/24, mac: 020000000101}}}}"
    operator.apply(POLICY.replace("[arp]", rules) + core)
    found = operator.bundle("admin")
    assert found.legacy == {"dhcp": UNLIMITED, "ptp": 100, "ether/0x8892": 100}
    assert {address.hex() for address in found.legacy_senders["dhcp"]} == {
        *(
            "0a00010a",
            "020000000110",
            "020000000222",
            "0a000203",
            "0a000101",
            "020000000101",
            "0a090909",
            "020000000909",
        )
    }


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("via: a,", "via: A,", 11, "unknown delegate 'A'; did you mean 'a'?"),
        ("via: a,", "", 11, "has the 'port' 'lan2' and no delegate"),
        ("port: lan2", "port: eth7", 11, "'eth7' is no inside port of 'a'"),
        ("port: lan2", "port: 'lan*'", 11, "name one interface"),
        ("via: [a, b], ", "", 12, "has no 'addresses'"),
        ("10.0.1.5}", "10.0.1.5, via: a}", 3, "a controller tags for itself"),
        ("[arp]", "[arp]\nforwarders: {plc: {}}", 12, "'plc' is a forwarder and holds its own keys"),
        (", address: 10.0.2.3", "", 7, "'b' has no address from which"),
        ("10.0.2.3", "10.0.2.21", 7, "'b' has an address of 'plc'"),
        ('inside: "lan*"', "inside: eth0", 7, "both inside and outside"),
        ('inside: "lan*", ', "", 7, "has no 'inside'"),
        ("to: scada", "to: admin", 15, "'admin' has none; add its 'mac' on line 9"),
        ("to: scada", "to: a", 15, "must be under hosts too"),
        ("goose", "tcp/102", 15, "no address family in common"),
        ("goose", "gooze", 15, "did you mean 'goose'?"),
        ("goose", "ether/8892", 15, "like ether/0x8892"),
        ("goose", "ether/0x8100", 15, "a VLAN tag's EtherType"),
        ("goose", "ether/0x88b5", 15, "HOPPER's own EtherType"),
        ("goose", "ether/0x05dc", 15, "'llc'"),
        ("goose", "ether/0x0806", 15, "add 'contents: unchecked'"),
        ("[goose]", "ether/0x86dd, contents: unchecked", 15, "only for devices behind delegates, and 'scada'"),
        ("[arp]", "[ether/0x0800]", 4, "would let anything in"),
        ("[arp]", "[llc]", 4, "use 'stp'"),
        ("[arp]", "[ether/0x88a8]", 4, "a VLAN tag's EtherType"),
        ("[arp]", "[goose, ether/0x88b8]", 4, "is repeated"),
        ("[arp]", "{kind: vrrp, from: scda}", 4, "unknown sender 'scda'; did you mean 'scada'?"),
        ("[arp]", "{kind: vrrp, from: []}", 4, "from is empty"),
        ("[arp]", "{kind: vrrp, from: }", 4, "from is empty"),
        ("[arp]", str([f"ether/0x900{at}" for at in range(9)]), 4, "the limit is 8"),
        ("[arp]", str({"kind": "arp", "from": [f"fd00::{at}" for at in range(257)]}), 4, "257 addresses"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(operator, old, new, line, message):
    error = operator.refusal(POLICY.replace(old, new))
    assert error.startswith(f"p.yaml:{line}: ") and message in error
