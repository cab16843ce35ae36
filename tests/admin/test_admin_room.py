"""`apply` refuses what a node has no room for, and a node's word on its room blocks nothing else."""

import struct
from pathlib import Path

import pytest

from hopper.control import server
from support.offline_controller import record, running

BY_HAND = """\
version: 1
domain: plant
legacy: [arp]
hosts:
  admin: {addresses: 10.0.1.5}
  sensor: {addresses: 10.0.1.6}
  plc: {addresses: 10.0.1.7, via: cell}
  a: {addresses: 10.0.1.11}
  b: {addresses: 10.0.1.12}
  c: {addresses: 10.0.1.13}
  d: {addresses: 10.0.1.14}
delegates:
  cell: {inside: eth1, outside: eth0, address: 10.0.1.2}
flows:
  - {from: [a, b, c, d], to: sensor, services: udp/7}
"""
POLICY = "controller: admin\n" + BY_HAND


def many(sender, count):
    ranges = ", ".join(f"udp/{first + 1}-{min(first + 1000, count)}" for first in range(0, count, 1000))
    return f"  - {{from: {sender}, to: admin, services: [{ranges}], reply: false}}\n"


def room(storage=0, memory=0, entries=0, senders=0, flows_per_sender=0, macs=0):
    return record(10, struct.pack(">IIIHHB", storage, memory, entries, senders, flows_per_sender, macs))


def warnings(operator, text, options=""):
    return [warning for warning in operator.apply(text, options)["warnings"] if "cut a node off" in warning]


def refusal(operator, text, options=""):
    Path("p.yaml").write_text(text)
    return operator.run(f"apply p.yaml --state state {options}", 1).err


@pytest.fixture
def report(operator, monkeypatch):
    operator.apply(POLICY)
    operator.json("enrol --all -o files")
    with running(monkeypatch) as controller:

        def report(node, more, flags=0):
            controller.hear(node, flags, more)
            controller.tick()

        yield report


@pytest.mark.parametrize("options", ["", "--dry-run"])
def test_a_delegate_has_its_default_room_with_no_controller(operator, options):
    text = refusal(operator, BY_HAND + many("plc", 41000), options)
    assert "cell needs 164,006 entries in its BPF table of keys during a rekey, and has 131,072 by default" in text
    assert "raise HOPPER_BPF_ENTRIES" in text and "--ignore-room cell" in text
    assert "cell needs 164,006" in warnings(operator, BY_HAND + many("plc", 41000), "--ignore-room cell")[0]
    assert "no host, forwarder or delegate 'cel'" in refusal(operator, BY_HAND, "--ignore-room cel")


def test_what_a_node_reports_takes_the_place_of_the_default(operator, report):
    assert "by default" in refusal(operator, POLICY + many("plc", 41000))
    report("cell", room(entries=1 << 20), flags=4)
    assert not warnings(operator, POLICY + many("plc", 41000))


def test_a_host_of_the_last_release_has_the_default_room_if_it_works_in_bpf(operator, report):
    report("a", b"")
    assert not warnings(operator, POLICY + many("a", 41000), "--dry-run")
    report("a", b"", flags=4)
    assert "a needs 164,010 entries" in refusal(operator, POLICY + many("a", 41000))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (many("sensor", 6), ("bytes to store its bundle during a rekey, and has 4,064", "storage_partition")),
        (many("sensor", 20), ("bytes of memory", "has 8,192", "CONFIG_HOPPER_BUNDLE_ROOM")),
        ("  - {from: sensor, to: admin, services: tcp/22}\n", ("needs 5 places for senders, and has 4", "_SENDERS")),
        ("  - {from: a, to: sensor, services: udp/1-7, reply: false}\n", ("needs 7 places", "_FLOWS_PER_SENDER")),
        ("crypto: {macs: 11}\n", ("needs 11 MACs in a tag, and has 10", "CONFIG_HOPPER_MACS")),
    ],
)
def test_each_limit_of_firmware_is_named_with_its_remedy(operator, report, more, words):
    report("sensor", room(4064, 8192, 0, 4, 6, 10))
    assert not warnings(operator, POLICY)
    text = refusal(operator, POLICY + more)
    assert "this policy does not fit: sensor needs" in text and all(word in text for word in words)
    assert operator.json("status")["serial"] == 1


def test_a_node_that_claims_to_have_no_room_blocks_only_its_own_growth(operator, report):
    report("sensor", room(1, 1, 1, 1, 1, 1))
    assert any("alarm: room at sensor" in call.args[0] for call in server.say.call_args_list)
    assert "sensor needs" in refusal(operator, POLICY + many("sensor", 2))
    fewer = POLICY.replace("c, d]", "c]")
    for text in (POLICY + many("a", 50), POLICY.replace("udp/7", "udp/7, expires: 2999-01-01"), fewer):
        assert "a rekey may cut a node off: sensor needs" in warnings(operator, text)[0]
    assert operator.apply(f"stage: observe\n{fewer}", "--at-once")["changed"]
    operator.json("revoke a")
    operator.json("revoke sensor")
    assert not warnings(operator, f"stage: observe\n{fewer}" + many("sensor", 2))
