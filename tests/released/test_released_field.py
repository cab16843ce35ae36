"""The same as test_released.py, for all that came after release 0.1.0."""

import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from hopper.bundle import decode
from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support.relay import OUTDATED, End, Hub
from support.segment import Segment
from support.stored import put_back, restarted_board

FOLDERS = sorted(Path(__file__).parent.glob("*/field"))
pytestmark = pytest.mark.parametrize("release", FOLDERS, ids=lambda path: f"v{path.parent.name}")


def segment_of(machine):
    return Segment(machine, Path.cwd(), Path("policy.yaml").read_text(), ("scada", "laptop"))


@pytest.fixture(params=["directory", "backup", "database"])
def place(request, stored, hopper, monkeypatch):
    """At the time of the last change, when the grant is in force."""
    last = datetime.fromisoformat(json.loads(stored("state/changes.log").splitlines()[-1])["time"])
    monkeypatch.setattr(time, "time", lambda: last.timestamp() + 10)
    if request.param == "backup":
        hopper("restore state.backup --log state/changes.log --passphrase-file passphrase --state restored")
        return "restored"
    if request.param == "database":
        server = request.getfixturevalue("database_server")
        server.load("released", stored("database.sql"))
        Path("state.key").chmod(0o600)
        monkeypatch.setenv("HOPPER_STATE_KEY", str(Path("state.key").resolve()))
        return server.url("released")
    return "state"


def test_the_state_has_its_policies_its_grant_and_its_keys(stored, hopper, place):
    assert hopper(f"apply policy.yaml --state {place} --json")["changes"] == []
    hopper(f"policy --serial 1 -o first --state {place}")
    assert b"udp/162" in stored("first/policy.yaml") and stored("first/cells/pumps.yaml") == stored("cells/pumps.yaml")
    assert [one["reason"] for one in hopper(f"grant --state {place} --json")["grants"]] == ["ticket 4711"]
    hopper(f"bundle hub --state {place} -o again")
    assert decode(stored("again")).relay == decode(stored("hub.bundle")).relay


@pytest.mark.parametrize("place", ["directory", "database"], indirect=True)
def test_the_state_gives_the_same_bundles_and_counts(stored, hopper, place):
    for node in ("cell", "gateway", "router", "meter"):
        hopper(f"bundle {node} --state {place} -o again")
        assert decode(stored("again")) == decode(stored(f"{node}.bundle"))
    assert hopper(f"flows --state {place} --json")["rules"][0]["packets"] == 1


@pytest.mark.parametrize("name", ["cell", "gateway", "router"])
def test_a_node_loads_its_bundle(stored, native, name):
    node = native.node(name)
    node.ip("link add name eth0 type veth peer name eth1")
    node.load(stored(f"{name}.bundle"))
    assert node.show()["serial"] == decode(stored(f"{name}.bundle")).serial


def test_the_plant_comes_back_from_its_files(stored, native):
    segment = segment_of(native)
    segment.start(CONTROLLER)
    for name in segment.names:
        put_back(segment.nodes[name], f"{name}/*")
        segment.start(name)
    segment.domain.run("rekey", "--wait")
    assert segment.are_current() and "has joined" not in segment.said()
    assert [port for port in (5000, 5001, 5003) if segment.passes("laptop", "scada", port)] == [5000, 5001]


def test_a_machine_that_has_only_its_file_for_joining_joins_again(stored, native):
    # With its last report, the controller would first wait for the next.
    Path("state/status.db").unlink()
    segment = segment_of(native)
    put_back(segment.nodes["scada"], "scada/*")
    put_back(segment.nodes["laptop"], "laptop/join")
    segment.start(CONTROLLER)
    segment.start("scada")
    assert wait_until(segment.are_current)
    assert 'joined as "laptop", installation 2' in segment.nodes["laptop"].run("hopperctl join --for 60s")


def test_a_relay_still_refuses_an_older_key(stored, native):
    hub = Hub(native, "198.51.100.", decode(stored("hub.bundle")))
    put_back(hub.node, "hub/*")
    hub.restart()
    older = End(hub, 7, 0, generation=4)
    assert older.ask(older.dial()).flags & OUTDATED
    End(hub, 7, 0, generation=5).arrive()


def test_a_sleeper_still_refuses_what_it_has_seen(stored):
    board = restarted_board()
    assert board.verdicts([stored("seen.frame"), stored("unseen.frame")]) == ["replay", "passed"]
