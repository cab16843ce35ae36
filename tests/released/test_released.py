"""What each release has stored must open whole in this one. Never change a folder here: record.py adds one."""

import struct
from dataclasses import replace
from pathlib import Path

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from hopper import bundle
from support import A4, A_MAC, B4, B_MAC, Router, udp
from support.cortex_m import Board, header_of
from support.leases import LEASE
from support.stored import put_back, restarted_board
from support.topology import Wire

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("[0-9]*/policy.yaml"))]
NODES = "plc", "cell", "router"
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: f"v{path.name}")


def lease_of(record):
    return struct.unpack_from(">HQ", record, 8)


def test_the_policy_means_what_it_did(stored, hopper):
    assert hopper("apply policy.yaml --state state --json")["changes"] == []


def test_the_state_gives_the_same_bundles_and_goes_on(stored, hopper):
    for node in NODES:
        hopper(f"bundle {node} --state state -o again")
        old, new = bundle.decode(stored(f"{node}.bundle")), bundle.decode(stored("again"))
        # A bundle with flows that expire says when it was written.
        assert new == (replace(old, issued=new.issued) if old.issued and new.issued else old)
    nodes = {(row["node"], row["spare"]): row for row in hopper("status --state state --json")["nodes"]}
    assert nodes["laptop", False]["state"] == "revoked" and ("plc", True) in nodes
    assert nodes["plc", False]["epochs"] == [1]
    assert len(hopper("log --state state --json")["entries"]) == stored("state/changes.log").count(b"\n")
    assert hopper("rekey --step --state state --json")["rekey"]["step"] == "switch"


def test_the_backup_is_restored(stored, hopper):
    restore = "restore state.backup --log state/changes.log --passphrase-file passphrase --state restored --json"
    assert hopper(restore)["waiting_for"] == []
    old, new = (hopper(f"keys --reveal --state {state} --json")["epochs"] for state in ("state", "restored"))
    assert old[0]["root_keys"] in [epoch["root_keys"] for epoch in new]


def test_a_router_and_a_delegate_load_their_bundles(stored, native):
    router = Router(native)
    router.node.load(stored("router.bundle"))
    assert router.judge([stored("seen.frame"), stored("seen.frame")[:-1] + b"?"]) == ["passed", "bad_tag"]
    cell = native.node("cell")
    cell.ip("link add name eth0 type veth peer name eth1")
    cell.load(stored("cell.bundle"))
    assert cell.show()["host"]["devices"] == 2


@pytest.mark.parametrize("file", ["plc.enrolment", "plc.spare"])
def test_an_enrolment_enrols(stored, native, file):
    host = Wire(native).host
    host.write("/var/lib/file", stored(file))
    host.run("hopperctl enrol /var/lib/file")
    assert (host.show()["node"], host.show()["enrolled"]) == ("plc", True)
    assert Board().take_file(stored(file)) is None


def test_a_host_comes_back_from_its_files(stored, native):
    wire = Wire(native)
    put_back(wire.host, "node/*")
    wire.host.finish(wire.host.start("hopperd", ready="loaded"), 9)
    assert wire.host.show()["enrolled"]
    assert wire.judge([stored("seen.frame"), stored("unseen.frame")]) == {"replay": 1, "passed": 1}
    wire.tap.receive_all()
    wire.host.socket(B4).sendto(b"", (A4, 9))
    (instance, number), (leased_to, start) = header_of(wire.sent(1)[0])[-2:], lease_of(stored("node/*.lease"))
    assert instance == leased_to and start <= number < start + LEASE // 2


def test_firmware_comes_back_from_its_settings(stored):
    board = restarted_board()
    assert board.verdicts([stored("unseen.frame")]) == ["passed"]
    (frame,) = board.sent(udp(Ether(src=B_MAC, dst=A_MAC) / IP(src=B4, dst=A4), dport=9))
    assert header_of(frame)[-2:] == lease_of(stored("firmware/lease"))
    assert board.settings["hopper/identity"] == stored("firmware/identity")
