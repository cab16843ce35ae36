"""What check, apply, status, revoke, replace, untag and the metrics show of a brownfield plant."""

import json
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from hopper.protocol import ENCRYPTED
from hopper.traffic import capture
from support import SEALED, tagged
from support.offline_controller import collected, running

UNTAGGED = [
    {"from": "scada-a", "to": "ups", "services": "udp/161"},
    {"from": "ups", "to": "scada", "services": "udp/162"},
    {"from": "ups", "to": "scada-a", "services": "udp/161 reply"},
]


def test_check_counts_hosts_and_networks_apart(operator, plant):
    found = operator.check(plant)
    assert (found["hosts"], found["networks"], found["unchecked"], found["warnings"]) == (7, 3, [], [])
    assert (found["unmanaged"], found["unauthenticated"]) == (["ups"], UNTAGGED)
    said = operator.run("check p.yaml").out
    assert "7 hosts, 3 networks" in said and "unauthenticated: ups -> scada udp/162" in said and "unchecked" not in said


@pytest.mark.parametrize(
    ("old", "new", "devices", "same_port"),
    [
        ("2.2, isolate: true", "2.2", ["laptops", "plc-1", "plc-2"], []),
        ("port: eth2", "port: eth1", ["plc-1", "plc-2"], [["plc-1", "plc-2"]]),
        (", port: eth2", "", ["laptops", "plc-1", "plc-2"], [["plc-1", "plc-2"], ["laptops", "plc-2"]]),
    ],
)
def test_check_lists_only_the_neighbours_that_are_unchecked(operator, plant, old, new, devices, same_port):
    found = operator.check(plant[: plant.index("tests:")].replace(old, new))["unchecked"]
    assert found == [{"delegate": "cell", "devices": devices, "isolate": bool(same_port), "same_port": same_port}]
    assert ("With 'isolate: true'" in operator.run("check p.yaml").out) == (not same_port)


@pytest.mark.parametrize("controller", ["controller: admin\n", ""])
def test_status_lists_each_kind_apart(operator, plant, controller):
    assert operator.apply(plant.replace("controller: admin\n", controller))["unauthenticated"] == UNTAGGED
    found = operator.json("status")
    assert [one["device"] for one in found["devices"]] == ["plc-1", "plc-2"]
    assert [(one["network"], len(one["prefixes"])) for one in found["networks"]][1:] == [("laptops", 1), ("office", 8)]
    assert [(one["host"], one["holders"]) for one in found["floating"]] == [("scada", ["scada-a", "scada-b"])]
    assert found["unmanaged"] == [{"host": "ups", "addresses": ["10.0.2.40"], "revoked": False}]
    assert found["unauthenticated"] == UNTAGGED and len(found["nodes"]) == 6
    assert "unauthenticated: scada-a -> ups" in operator.run("status --state state").out
    for name in ("ups", "office", "scada"):
        operator.json(f"revoke {name}")
    said = operator.run("status --state state").out
    assert "Revoked networks: office\nRevoked floating addresses: scada\nRevoked unmanaged hosts: ups" in said
    assert "unauthenticated" not in said and "Epoch 2 (accepted)" in operator.run("keys --state state").out
    assert "office" in operator.run("log --state state").out


def test_an_unmanaged_host_has_no_stage_and_nothing_waits_for_it(operator, plant, monkeypatch):
    changes = operator.apply(plant + "stage: observe\n")["changes"]
    assert [one["name"] for one in changes if one["kind"] == "stage"] == ["of the domain"]
    assert "Stages: 10 at observe." in operator.run("status --state state").out
    operator.json("enrol --all -o files")
    assert not operator.apply(plant)["warnings"][1:]
    nodes = "admin", "scada-a", "scada-b", "cell", "edge", "core"
    assert set(operator.json("status")["stages"]["waiting_for"]) <= set(nodes)
    with running(monkeypatch) as controller:
        controller.rounds(12, nodes)
        assert operator.json("status --wait 5s")["stages"] == {"moving": False, "waiting_for": []}


def test_giving_up_on_a_host_skips_no_stage(operator, plant):
    managed = plant.replace(", unmanaged: true", "") + "stage: observe\n"
    operator.apply(managed)
    assert not any("skips" in one for one in operator.apply(plant + "stage: observe\n")["warnings"])


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("office", {"kind": "network", "via": ["edge"], "peers": ["scada"]}, "a larger network takes its addresses"),
        ("ups", {"addresses": [], "reach": {}, "peers": ["scada", "scada-a"]}, "untagged flows to scada: udp/162"),
        ("scada", {"kind": "floating", "peers": ["office", "ups"]}, "keep their own addresses and flows"),
        (
            "scada-a",
            {"devices": [], "spared": {"scada": ["scada-b"]}, "untagged": {"ups": "udp/161"}, "behind": []},
            "scada-a is shut out only by the rekey",
        ),
        ("edge", {"devices": [], "networks": ["cloud", "office"], "behind": ["cloud", "office"]}, "10.8.128.0/17"),
    ],
)
def test_revoke_tells_what_it_does(operator, plant, name, fields, words):
    operator.apply(plant)
    found = operator.json(f"revoke {name} --dry-run")
    assert {key: found[key] for key in fields} == fields and "ups" not in found["reach"]
    said = operator.run(f"revoke {name} --state state").out
    assert words in said and ("control keys change" in said) == (name in ("scada-a", "edge"))
    assert ("Rekey step" in said) == (name != "ups")
    said = operator.run(f"replace {name} --state state").out
    assert ("The machine that was" in said) == (name in ("scada-a", "edge"))


def test_revoking_the_last_half_ends_the_floating_address(operator, plant):
    operator.apply(plant.replace("[scada-a, scada-b]", "[plc-1, plc-2]"))
    first, last = (operator.json(f"revoke {name}") for name in ("plc-1", "plc-2"))
    assert (first["spared"], first["behind"], "office" in first["peers"]) == ({"scada": ["plc-2"]}, [], False)
    assert (last["spared"], last["behind"], "office" in last["peers"]) == ({}, ["scada"], True)


def test_the_metrics_count_what_is_looser(operator, plant):
    operator.apply(plant)
    values = {one.name: one.samples[0].value for one in collected() if one.samples}
    assert (values["hopper_controller_unmanaged_hosts"], values["hopper_controller_networks"]) == (1, 3)


def test_untag_decrypts_what_a_network_sends(operator, plant):
    operator.apply(plant)
    roots = list(map(bytes.fromhex, operator.json("keys --reveal")["epochs"][0]["root_keys"]))
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    plain = bytes(link / IP(src="10.8.200.1", dst="10.0.1.12", flags="DF") / TCP(dport=4840) / b"figures")
    frames = [tagged(plain, SEALED, flags, 1, (0, 15), roots) for flags in (0, ENCRYPTED)]
    records = (capture.pcap_record(capture.Record(10**18, frame, len(frame))) for frame in frames)
    Path("in").write_bytes(capture.pcap_header() + b"".join(records))
    assert json.loads(operator.run("untag in -o out --state state --json").out)["decrypted"] == 1
    assert [one.frame for one in capture.Capture("out")] == [plain] * 2
