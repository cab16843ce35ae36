"""hopperctl drops."""

import collections
import json
import re
import signal

from scapy.layers.inet import ICMP, IP, TCP

from lab.machine import wait_until
from support import A4, A6, A_MAC, B4, B6, B_MAC, ETHER, SEALED, V4, V6, encode, epoch, flipped, tagged, udp
from support.sample_cases import FOR_BRIDGES, FOR_HOSTS
from support.topology import Wire, bridge

HELD = epoch(held=[0, 1])
FORGED = flipped(tagged(bytes(V4 / TCP(sport=40000, dport=502))), -1)


def lines_of(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def totals(lines):
    counted = collections.Counter()
    for line in lines:
        counted[line["reason"]] += line["count"]
    return counted


def test_flows_are_in_the_policys_words(native):
    node, near, _ = bridge(native)
    assert node.run("hopperctl drops") == "no keys are loaded\n"
    node.load(encode(HELD))
    assert (node.run("hopperctl drops"), node.run("hopperctl drops --json")) == ("nothing has been dropped\n", "")
    for frame, flow in {
        udp(V6): (A6, B6, "udp/5683"),
        udp(sport=161, dport=40000): (A4, B4, "udp/161 reply"),
        bytes(V4 / ICMP()): (A4, B4, "ping"),
        bytes(V4 / ICMP(type=3)): (A4, B4, "icmp/3"),
        bytes(ETHER / IP(src=A4, dst=B4, proto=132) / bytes(12)): (A4, B4, "ip/132"),
        udp()[:12] + b"\x88\xb8" + bytes(50): (A_MAC, B_MAC, "goose"),
        udp()[:12] + b"\x88\xcc" + bytes(50): (A_MAC, B_MAC, "ether/0x88cc"),
    }.items():
        near.send_all([frame] * 2)
        lines = lines_of(node.run("hopperctl drops --json"))
        (line,) = [line for line in lines if (line["source"], line["destination"], line["service"]) == flow]
        assert (line["time"], line["interface"], line["reason"], line["count"]) == (None, "near", "untagged", 2)
        assert totals(lines) == node.drops()
        assert sum(bool(line["hint"]) for line in lines) == 1


def test_following_a_flood_prints_little_and_misses_no_packet(native):
    node, near, _ = bridge(native)
    node.load(encode(HELD))
    near.send_all([FORGED] * 7)
    follower = node.start("hopperctl drops --follow --json", ready="watching")
    frame = udp(sport=60000)
    near.send_all([frame[:36] + port.to_bytes(2) + frame[38:] for port in range(1, 20001)] + [FORGED])
    assert wait_until(lambda: "tcp/502" in node.output_of(follower), 10)
    status, output = node.finish(follower, signal.SIGINT)
    lines = lines_of(output)
    assert (status, totals(lines)) == (0, {"untagged": 20000, "bad_tag": 1})
    assert max(collections.Counter(line["time"] for line in lines).values()) <= 2 * 23
    assert any(line["source"] is None and line["count"] > 100 for line in lines)


def test_a_host_is_followed_through_a_reload_and_a_bypass(native):
    wire = Wire(native)
    wire.load()
    follower = wire.host.start("hopperctl drops --follow", ready="watching")
    wire.tap.send_all([FORGED] * 3)
    assert wait_until(lambda: "usually means" in wire.host.output_of(follower), 10)
    wire.host.run("hopperctl unload")
    wire.load()
    wire.host.run("hopperctl bypass --for 1m")
    wire.tap.send_all([FORGED])
    lines = [line for line in wire.host.finish(follower, signal.SIGTERM)[1].splitlines() if "bad_tag" in line]
    assert [re.sub(r"^\d\d:\d\d:\d\d", "TIME", line) for line in lines] == [
        "TIME  eth0       bad_tag             3  192.0.2.1 → 192.0.2.2  tcp/502",
        "  bad_tag usually means: NAT on the path, keys from another domain, or an attack",
        "TIME  eth0       bad_tag             1  192.0.2.1 → 192.0.2.2  tcp/502  (let through)",
    ]


def test_a_bad_seal_is_named_with_its_flow_and_its_cause(native):
    wire = Wire(native)
    wire.load(SEALED, settings={"stage": "observe"})
    wire.tap.send_all([flipped(tagged(udp(), SEALED), -1)] * 2)
    (line,) = (line for line in lines_of(wire.host.run("hopperctl drops --json")) if line["reason"] == "bad_seal")
    assert (line["source"], line["service"], line["count"], line["let_through"]) == (A4, "udp/5683", 2, False)
    assert "payload was changed" in line["hint"]


def assert_named(node, tap, cases):
    def counts():
        lines = (one for one in lines_of(node.run("hopperctl drops --json")) if one["reason"] == "untagged")
        return {(one["destination"], one["service"], one.get("legacy")): one["count"] for one in lines}

    for frame, service, rule in cases:
        before = counts()
        tap.send_all([bytes(frame)])
        assert (service, rule) in [key[1:] for key, count in counts().items() if count > before.get(key, 0)]


def test_the_verifier_names_handshakes_and_legacy_traffic(native):
    node, near, _ = bridge(native)
    node.load(encode(HELD))
    assert_named(node, near, FOR_HOSTS + FOR_BRIDGES)
    assert "ether/0x88cc (lldp)\n" in node.run("hopperctl drops")


def test_a_host_names_them_alike(wiring):
    wire = wiring()
    wire.load()
    assert_named(wire.keeper, wire.tap, FOR_HOSTS)


def test_a_hosts_own_arp_and_mld_are_named(wiring):
    wire = wiring()
    wire.load()
    # The kernel announces the new MAC address by ARP, and reports the new address's group by MLD.
    wire.host.write("/proc/sys/net/ipv4/conf/eth0/arp_notify", b"1")
    wire.host.ip(f"link set dev eth0 address {B_MAC}", "address add fd00:7::7/64 dev eth0 nodad")

    def refused():
        return {one["legacy"] for one in lines_of(wire.keeper.run("hopperctl drops --json"))}

    assert wait_until(lambda: refused() >= {"arp", "mld"}, 10), refused()
