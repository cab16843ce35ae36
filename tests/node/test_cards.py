"""XDP's mode for each kind of card, and the restarts that are avoided or foretold. A veth plays each card."""

import json
import signal
import subprocess

import pytest

from hopper.bundle import Link
from lab import ROOT
from support import encode, flipped, packed, tagged, udp
from support.hopperd import HELD, soon, start
from support.topology import bridge, without_ipv6

ONLY_NEAR = {"interfaces": ["near"]}
VLAN, OUTER_VLAN = b"\x81\x00", b"\x88\xa8"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cards") / "fake-driver.so"
    source = f"{ROOT}/tests/support/fake_driver.c"
    subprocess.run(["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


class Card:
    """The port `near` of a bridge, with another driver's name."""

    def __init__(self, machine, library, driver, up=True):
        self.node, self.near, self.far = bridge(machine, attach=False)
        self.prefix = f"env LD_PRELOAD={library} DRIVER={driver}"
        self.node.run("mount -t tmpfs defaults /etc/default")
        self.daemon = None
        if not up:
            self.node.ip("link set near down")

    def start(self, options="", **settings):
        """Gives what hopperd has said."""
        if self.daemon:
            self.node.finish(self.daemon, signal.SIGKILL)
        self.daemon = start(self.node, encode(HELD, **ONLY_NEAR | settings), options, f"{self.prefix} hopperd")
        return self.node.output_of(self.daemon)

    def mode(self):
        found = self.node.show()["forwarder"]["interfaces"]
        return "".join(one["mode"] + " frags" * one["frags"] for one in found if one["name"] == "near")

    def doctor(self, status, check="cards"):
        report = json.loads(self.node.attempt(f"{self.prefix} hopperctl doctor --json --for 0s")[1])
        found = [one for one in report["findings"] if (one["check"], one["status"]) == (check, status)]
        return "\n".join(f"{one['message']}: {one['fix']}" for one in found if "near" in one["message"])

    def strips(self):
        return "rx-vlan-offload: on" in self.node.run("ethtool -k near")

    def checks(self):
        good = tagged(udp())
        self.near.send_all([flipped(good, -1), good])
        return self.far.receive_all(1) == [good]


@pytest.fixture
def card(native, library):
    return lambda *arguments, **options: Card(native, library, *arguments, **options)


@pytest.mark.parametrize(
    ("driver", "up", "mtu", "mode", "reason"),
    [
        ("veth", True, 1500, "native", ""),
        ("veth", True, 9000, "native frags", ""),
        ("virtio_net", True, 1500, "native", ""),
        ("cpsw", True, 1500, "native", ""),
        ("e1000e", False, 1500, "generic", "no native mode"),
        ("igc", False, 1500, "generic", "full-size frames need in Ethernet mode"),
        ("igb", False, 1500, "generic", "full-size frames need in Ethernet mode"),
        ("st_gmac", False, 1600, "generic", "would refuse the MTU that it needs"),
        ("fec", False, 1500, "generic", "each start of hopperd"),
        ("i40e", False, 1500, "native", ""),
        ("i40e", True, 1500, "generic", "would restart it"),
        ("ixgbe", False, 2000, "native", ""),
        ("ixgbe", False, 9000, "generic frags", "would refuse the MTU that it needs"),
        ("unheard-of", False, 1500, "native", ""),
        ("unheard-of", True, 1500, "generic", "might restart it"),
    ],
)
def test_the_mode_follows_the_driver_the_link_and_the_domain_as_foretold(card, driver, up, mtu, mode, reason):
    port = card(driver, up)
    port.node.load(encode(HELD, mtu=mtu, **ONLY_NEAR))
    foretold = port.doctor("ok")
    assert f"will get the verifier in {mode.split()[0]} mode" in foretold and reason in foretold
    assert reason in port.start(mtu=mtu)
    assert port.mode() == mode
    assert port.doctor("warning") == port.doctor("problem") == ""


def test_a_site_links_foreign_network_counts(card):
    port = card("ixgbe", up=False)
    link = Link("dam", "vxlan", 0, 7, 4789, 3047 - 82, packed("198.51.100.1"), packed("203.0.113.7"))
    port.node.load(encode(HELD, links=[link], **ONLY_NEAR))
    assert "generic mode, since native mode would refuse the MTU that it needs" in port.doctor("ok")


def test_the_mtu_can_rise_to_the_domains_after_the_attach(card):
    port = card("veth")
    port.start(mtu=9000)
    port.node.finish(port.daemon, signal.SIGKILL)
    for end, name in ((port.near.node, "eth0"), (port.far.node, "eth0"), (port.node, "near"), (port.node, "far")):
        end.ip(f"link set {name} mtu 9000")
    jumbo = tagged(udp(payload=bytes(8800)))
    port.near.send_all([flipped(jumbo, -1), jumbo])
    assert (port.far.receive_all(1), port.mode()) == ([jumbo], "native frags")


def test_a_port_in_use_keeps_its_mode_and_the_doctor_names_the_mtu(card):
    port = card("st_gmac")
    port.node.attach("near", mode="xdpdrv")
    assert "attached to" not in port.start(mtu=2000)
    assert port.mode() == "native"
    assert "refuses an MTU above 1500 in native mode, and it needs 2000" in port.doctor("problem")
    port.node.ip("link set near down")
    assert soon(lambda: "attached to near in generic mode" in port.node.output_of(port.daemon))
    port.node.ip("link set near up")
    assert soon(lambda: port.node.run("bridge link").count("state forwarding") == 2)
    assert port.checks() and port.doctor("problem") == ""


def test_the_operator_sets_the_mode_and_the_doctor_foretells_the_restarts(card):
    port = card("igc")
    assert port.doctor("warning") == ""
    assert "would get the verifier in generic mode" in port.doctor("ok")
    port.node.write("/etc/default/hopperd", b'# OPTIONS=--xdp=generic\nOPTIONS="--xdp generic --xdp ne*=native"\n')
    warnings = port.doctor("warning")
    assert "will restart when hopperd attaches" in warnings and "at each start of hopperd" in warnings
    assert "native mode refuses an MTU above 1500" in port.doctor("ok")
    port.start("--xdp generic --xdp 'ne*=native'")
    assert port.mode() == "native" and port.checks()

    port.node.write("/etc/default/hopperd", b"OPTIONS=--xdp=generic\n")
    assert "will restart when hopperd next starts" in port.doctor("warning")
    for mode in ("generic", "native"):
        port.start(f"--xdp {mode}")
        assert port.mode() == mode and port.checks()


def test_a_veth_stays_in_native_mode_whatever_is_asked(card):
    port = card("veth")
    for _ in range(2):
        port.start("--xdp generic")
        assert port.mode() == "native" and port.checks()


def test_native_mode_that_cannot_be_had_is_reported_and_the_port_is_checked(card):
    port = card("r8169")
    port.start("--xdp native")
    assert soon(lambda: "r8169 refuses the native mode of --xdp" in port.node.output_of(port.daemon))
    assert port.mode() == "generic" and port.checks()


@pytest.mark.parametrize("value", ["fast", "=native", "eth0=", f"{'e' * 40}=native"])
def test_a_wrong_mode_is_refused(native, value):
    node = native.node("router")
    status, output = node.attempt(f"hopperd --xdp {value}")
    assert (status, f'not "{value}"' in output) == (2, True)
    node.run(f"mount -t tmpfs defaults /etc/default; echo 'OPTIONS=\"--xdp {value}\"' >/etc/default/hopperd")
    assert "hopperd will not start" in node.attempt("hopperctl doctor --for 0s")[1]


def test_another_program_is_replaced_without_a_detach(card):
    port = card("i40e", up=False)
    port.start()
    port.node.ip("link set near up")
    assert soon(lambda: port.node.run("bridge link").count("state forwarding") == 2)
    port.node.run(f"ip -force link set dev near xdpdrv obj {ROOT}/build/bench/empty.bpf.o sec xdp")
    assert soon(lambda: "replaced by another program" in port.node.output_of(port.daemon))
    assert port.node.output_of(port.daemon).count("attached to near") == 1
    assert port.mode() == "native" and port.checks()


def with_vlans(frame, *kinds):
    return frame[:12] + b"".join(kind + b"\0\7" for kind in kinds) + frame[12:]


def test_a_card_that_goes_on_stripping_lets_no_more_in(native, card):
    port = card("e1000e")
    # A bridge on the way takes the outer tag off the frame, and the veth hands it over beside it, as a card does.
    switch, sender = port.near.node, without_ipv6(native.node("sender"))
    switch.ip("link add name bridge up type bridge mcast_snooping 0", "link set eth0 master bridge")
    switch.connect("in", sender, "eth0", "master bridge")
    switch.ip("link set dev in type bridge_slave learning off")
    assert soon(lambda: switch.run("bridge link").count("state forwarding") == 2)
    source = sender.tap("eth0")

    def arrivals():
        """The numbers of VLAN tags with which a good frame gets through."""
        stacks = [VLAN] * 3, [VLAN, OUTER_VLAN, OUTER_VLAN], [VLAN] * 2, [VLAN], []
        source.send_all([with_vlans(tagged(udp(payload=b"%d" % len(stack))), *stack) for stack in stacks])
        found = []
        while 0 not in found:
            frames = port.far.receive_all(1)
            assert frames
            found += [int(frame[-1:]) for frame in frames]
        return sorted(found)

    port.start(transit_stage="observe")
    assert port.strips() and arrivals() == [0, 1, 2, 3, 3]
    assert port.doctor("warning", "offloads") == ""
    port.start(serial=2)
    assert port.strips() and arrivals() == [0, 1, 2]
    assert port.doctor("warning", "offloads") == ""

    port.node.finish(port.daemon, signal.SIGKILL)
    port.node.run("tc qdisc delete dev near clsact")
    assert arrivals() == [0, 1, 2, 3, 3]
    assert "turning that off restarts the port" in port.doctor("warning", "offloads")

    port.daemon = None
    port.start(serial=2)
    port.node.ip("link set near down")
    assert soon(lambda: not port.strips() and not port.node.run("tc filter show dev near ingress"))


def test_a_restart_that_another_filter_forces_is_foretold(card):
    port = card("e1000e")
    assert port.doctor("warning") == ""
    port.node.run("tc qdisc add dev near clsact")
    port.node.run("tc filter add dev near ingress pref 1 protocol ip bpf bytecode '1,6 0 0 0'")
    assert "will restart when hopperd turns rx-vlan-hw-parse off" in port.doctor("warning")
    assert "turned rx-vlan-hw-parse off on near" in port.start()
