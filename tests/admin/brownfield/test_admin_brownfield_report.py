"""What the report concludes about networks, unmanaged hosts, floating addresses and isolation."""

import json
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from hopper.traffic import capture
from support import SEALED, tagged

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


@pytest.fixture
def report(operator, plant):
    def make(*changes, options="q.yaml"):
        text = plant[: plant.index("tests:")]
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        Path("q.yaml").write_text(text)
        return json.loads(operator.run(f"report {options} --json -o r.html").out)

    return make


def by(rows, key="name"):
    return {row[key]: row for row in rows}


def direct(data, name):
    row = by(data["reach"])[name]
    return {*row["direct_names"], *row["direct_networks"]}


def unused(data):
    reasons = {flow["line"]: flow["reason"] for flow in data["flows"]}
    return {(reasons[one["line"]], one["kind"], *one["names"]) for one in data["unused"]}


def record(*packets):
    records = (capture.Record(10**18, bytes(one), len(one)) for one in packets)
    Path("c.pcap").write_bytes(capture.pcap_header() + b"".join(map(capture.pcap_record, records)))


def test_the_inventory_keeps_networks_apart(operator, report):
    data = report()
    assert "9 devices, 3 networks, 7 flows" in operator.run("report q.yaml --csv -o tables").out
    assert "65,280 IPv4 addresses" in Path("tables/networks.csv").read_text()
    assert {name: row["internet"] for name, row in by(data["networks"]).items()} == {
        "cloud": True,
        "laptops": False,
        "office": False,
    }
    devices = by(data["devices"])
    assert (devices["ups"]["roles"], devices["ups"]["stage"]) == (["unmanaged"], None)
    assert (devices["scada"]["roles"], devices["scada"]["zone"]) == (["floating"], "control")
    assert [flow["reason"] for flow in data["flows"] if flow["unauthenticated"]] == ["battery state", "traps"]
    assert [(one["from_zone"], one["to_zone"]) for one in data["conduits"] if one["loosened"]] == [
        ("control", "line"),
        ("line", "control"),
    ]
    page = Path("r.html").read_text()
    assert "unauthenticated" in page and "10.0.2.192/26" in page and "floating between" in page


def test_the_findings(report):
    found = by(report()["findings"], "kind")
    assert {"to_internet", "unmanaged", "unauthenticated", "network", "floating"} <= found.keys()
    assert not {"from_internet", "behind_delegate", "same_port", "zones_share_delegate", "revoked"} & found.keys()
    found = by(report("from: office", "from: cloud", "port: eth3", "port: eth2")["findings"], "kind")
    assert found["from_internet"]["severity"] == "high" and found["zones_share_delegate"]["names"] == ["cell"]
    assert found["same_port"]["text"].endswith("1 device and 1 network.")


def test_reach_stops_at_isolation_and_not_at_a_shared_port(report):
    data = report()
    assert [direct(data, name) for name in ("plc-1", "plc-2", "laptops")] == [{"plc-2"}, set(), {"plc-1"}]
    assert {"plc-1", "plc-2", "laptops"} <= direct(data, "cell")
    assert direct(report("port: eth3", "port: eth2"), "plc-2") == {"laptops"}
    assert direct(report(", isolate: true", ""), "plc-2") == {"plc-1", "laptops", "cell"}


def test_a_network_is_no_device_and_a_floating_address_is_its_halves(report):
    rows = by(report()["reach"])
    assert "scada" not in rows and rows["office"]["network"]
    assert rows["office"]["direct_names"] == ["scada-a", "scada-b"]
    assert (rows["admin"]["direct"], len(rows["admin"]["direct_networks"])) == (8, 3)
    assert (rows["office"]["onward"], rows["office"]["onward_networks"]) == (5, ["cloud"])
    assert "laptops" in direct(report("from: laptops, to: plc-1", "from: scada, to: laptops"), "scada-b")


def test_whoever_can_send_untagged_can_pose_as_an_unmanaged_host(report):
    data = report()
    assert direct(data, "core") == {"ups", "scada-a", "scada-b"} and direct(data, "cloud") == set()
    assert direct(report(", unmanaged: true", ""), "core") == set()


def test_a_policy_with_no_zones_is_drawn(report):
    zones = ("control", "line", "business", "outside", "maintenance")
    data = report(*(word for zone in zones for word in (f", zone: {zone}", "")))
    assert data["zoned_by"] == "network" and by(data["zones"])["office"]["networks"] == ["office"]


def test_a_capture_is_matched_by_network(report):
    opc = bytes(LINK / IP(src="10.8.200.1", dst="10.0.1.12") / TCP(dport=4840))
    record(
        tagged(opc, SEALED, free_bits=(0, 15)),
        LINK / IP(src="8.8.8.8", dst="10.0.1.10") / TCP(sport=443, flags="SA"),
        LINK / IP(src="10.0.2.40", dst="10.0.1.12") / UDP(dport=162),
        LINK / IP(src="10.0.2.191", dst="10.0.2.21") / TCP(dport=102),
    )
    data = report(options="q.yaml --capture c.pcap")
    assert [flow["unused"] for flow in data["flows"]] == [False, True, False, True, False, True, True]
    assert ("the vendor's analytics", "idle_senders", "scada-b") in unused(data)


@pytest.mark.parametrize("source", ["10.0.1.2", "10.8.1.1"])
def test_a_masqueraded_packet_uses_both_its_flows(report, source):
    record(LINK / IP(src=source, dst="10.0.1.12") / TCP(dport=4840))
    changes = "hosts:\n", "hosts:\n  edge: {addresses: [10.0.1.2]}\n", "from: office", "from: [office, edge]"
    assert "production figures" not in {one[0] for one in unused(report(*changes, options="q.yaml --capture c.pcap"))}


def test_counters_say_nothing_of_untagged_flows(site, report):
    site.start().publish()
    data = report(options="--state state")
    assert {one[0] for one in unused(data)} == {"production figures", "polling", "the vendor's analytics"}
    assert "revoked" not in by(data["findings"], "kind")
    for name in ("ups", "office", "scada-a"):
        site.operator.json(f"revoke {name}")
    data = report(options="--state state")
    assert by(data["findings"], "kind")["revoked"]["text"].endswith("2 devices and 1 network.")
    assert ("traps", "revoked", "ups") in unused(data) and direct(data, "core") == {"ups"}
