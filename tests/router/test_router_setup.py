"""Attaching, loading and forwarding for real, on this kernel."""

import json
import signal

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Dot1AD, Dot1Q

from hopper.protocol import Parameters
from lab import XDP_OBJECT
from support import A4, A_MAC, B4, B_MAC, ETHER, Router, encode, epoch, flipped, tagged, udp
from support.topology import bridge

GOOD = encode(epoch(held=[0, 1]), serial=5)


def test_a_bridge_forwards_what_verifies_through_vlan_tags(native):
    middle, near, far = bridge(native)
    middle.load(GOOD)
    links = [ETHER, ETHER / Dot1Q(vlan=7), ETHER / Dot1AD(vlan=9) / Dot1Q(vlan=7)]
    plain = [udp(link / IP(src=A4, dst=B4)) for link in links]
    good = [tagged(frame) for frame in plain]
    near.send_all(plain + [flipped(frame, -1) for frame in good] + good)
    assert [frame[-63:] for frame in far.receive_all(3)] == [frame[-63:] for frame in good]
    status = middle.show()
    assert (status["passed"], status["dropped"]["bad_tag"], status["dropped"]["untagged"]) == (3, 3, 3)


@pytest.mark.parametrize("mode", ["xdpdrv", "xdpgeneric"])
def test_a_router_forwards_with_keys_that_were_loaded_before_attaching(native, mode):
    middle, near, far = native.node("router"), native.node("near"), native.node("far")
    middle.connect("in", near, "eth0", f"address {B_MAC}")
    middle.connect("out", far, "eth0")
    middle.ip(f"address add {B4}/24 dev in", "route add 10.0.2.0/24 dev out")
    middle.ip(f"neighbour add 10.0.2.21 lladdr {A_MAC} dev out")
    middle.write("/proc/sys/net/ipv4/ip_forward", b"1")
    assert "attached to no interface" in middle.load(GOOD)
    middle.attach("in", mode=mode)
    frame, tap = tagged(udp(ETHER / IP(src=A4, dst="10.0.2.21"))), far.tap("eth0")
    near.tap("eth0").send_all([flipped(frame, -1), frame])
    assert [arrived[34:] for arrived in tap.receive_all(1)] == [frame[34:]]


def test_keys_reach_programs_whose_pins_are_gone(native):
    """`ip netns exec` gives each command a BPF file system of its own."""
    middle, near, far = bridge(native, attach=False)
    private = "unshare -m sh -c 'mount -t bpf bpf /sys/fs/bpf && {}'"
    for port in ("near", "far"):
        middle.run(private.format(f"ip link set dev {port} xdp obj {XDP_OBJECT} sec xdp"))
    middle.write("/var/lib/good", GOOD)
    middle.run(private.format("hopperctl load /var/lib/good"))
    near.send_all([tagged(udp())])
    assert len(far.receive_all(1)) == 1
    far.send_all([tagged(udp())])
    assert len(near.receive_all(1)) == 1
    assert json.loads(middle.run(private.format("hopperctl show --json")))["passed"] == 2


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "not a HOPPER bundle"),
        (b"version: 1\n", "not a HOPPER bundle"),
        (GOOD[:-9], "cut short"),
        (GOOD + b"\n", "longer than it says"),
        (flipped(GOOD, 80), "checksum is wrong"),
        (encode(epoch(held=[0]), epoch(number=6), serial=9), "record is missing"),
        (encode(epoch(number=6, held=[0, 1]), serial=4), "its serial is 4, and this node has had 5"),
        (encode(epoch(number=6, held=[0, 1]), serial=9, node="other"), 'for node "other", and this is "node"'),
        (encode(epoch(number=6, held=[0, 1]), serial=9, domain_id=b"x" * 16), "another domain that is also named"),
        (encode(epoch(number=6, held=[0]), domain="mill", domain_id=b"x" * 16), 'for domain "mill"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_bundle_is_refused_and_the_keys_stay(native, contents, cause):
    router = Router(native)
    router.node.load(GOOD)
    router.node.write("/var/lib/bad", contents)
    status, message = router.node.attempt("hopperctl load /var/lib/bad")
    assert status == 1
    assert cause in message
    assert router.judge([tagged(udp())]) == ["passed"]
    assert router.node.read("/var/lib/hopper/bundle") == GOOD


def test_an_older_bundle_is_refused_after_a_restart_too(native):
    node = native.node("router")
    node.load(GOOD)
    node.run("rm /sys/fs/bpf/tc/globals/*")
    node.write("/var/lib/old", encode(epoch(held=[0, 1]), serial=4))
    assert "older" in node.attempt("hopperctl load /var/lib/old")[1]
    assert node.show()["serial"] is None


def test_reloading_under_traffic_loses_nothing(native):
    middle, near, far = bridge(native)
    middle.load(GOOD)
    middle.write(
        "/var/lib/a", encode(epoch(held=[4, 5, 6]), epoch(Parameters(macs=4), 6, send=False, held=[1]), serial=5)
    )
    middle.write("/var/lib/b", GOOD)
    loop = "for i in $(seq 25); do hopperctl load /var/lib/a; hopperctl load /var/lib/b; done; echo finished"
    loader, sent = middle.start(f"sh -ec '{loop}'"), 0
    burst = [tagged(udp(dport=port)) for port in range(100)]
    while "finished" not in middle.output_of(loader) and sent < 2_000_000:
        near.send_all(burst)
        assert len(far.receive_all(len(burst))) == len(burst)
        sent += len(burst)
    assert middle.finish(loader) == (0, "finished\n")
    assert middle.show()["passed"] == sent


def test_show_reveals_no_key_and_state_files_are_private(native):
    router = Router(native)
    router.load(epoch(held=[3, 8]), node='Rührwerk "1"', legacy={"arp": 100})
    status, text = router.node.show(), router.node.run("hopperctl show")
    assert status["node"] == 'Rührwerk "1"'
    assert status["epochs"] == [
        {"epoch": 5, "suite": "aes-sha256", "macs": 10, "mac_bytes": 2, "sending": True}
        | {"root_keys": 2, "flows": 0, "revoked": 0, "groups": 0}
    ]
    assert "untagged: arp, 100 a second" in text
    assert "plain, portable crypto" in text or "plain, tuned crypto" in text
    assert router.node.run("stat -c %a /var/lib/hopper /var/lib/hopper/bundle").split() == ["700", "600"]


def test_hopperd_brings_back_the_last_bundle_and_the_keys_outlive_it(native):
    router = Router(native)
    router.node.load(GOOD)
    router.node.run(
        "cp /var/lib/hopper/bundle /var/lib/kept; hopperctl unload; cp /var/lib/kept /var/lib/hopper/bundle"
    )
    router.node.write("/var/lib/foreign", encode(epoch(number=6, held=[0, 1]), node="other"))
    daemon = router.node.start("hopperd --bundle /var/lib/foreign", ready="loaded the last good bundle")
    assert router.node.finish(daemon, signal.SIGKILL)[0] == -signal.SIGKILL
    assert router.judge([tagged(udp())]) == ["passed"]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("hopperctl lode x", 2, 'unknown command "lode"'),
        ("hopperctl load", 2, "needs a bundle"),
        ("hopperctl show extra", 2, 'unexpected argument "extra"'),
        ("hopperctl load /nowhere", 1, "cannot read /nowhere: No such file"),
        ("hopperctl load /dev/zero", 1, "File too large"),
        ("hopperd", 1, "cannot read /var/lib/hopper/bundle"),
    ],
)
def test_misuse_names_its_cause(native, command, status, cause):
    result = native.node("node").attempt(command)
    assert result[0] == status
    assert cause in result[1]
