"""Other programs change what a node has set up. It says so, and hopperd puts it back."""

import itertools
import signal

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from lab import hooks
from lab.machine import CommandError, wait_until
from support import A4, A_MAC, B4, B_MAC, SERIES, epoch, flow, in_one_guest, tagged, udp
from support.control import controlled
from support.doctor import doctor, problems
from support.hopperd import HELD, Site, attached, local_socket, soon, start
from support.meddling import VETH_HARM, Meddler
from support.topology import Cell, Wire, bridge, without_ipv6

FLOWS = [flow(B4, A4, 17, 9)]
# The first kernel has no tcx.
PLACES = ["bpf-host", "bpf-delegate", f"{SERIES[0]}-delegate"]


class Probe:
    def __init__(self, wire):
        self.wire, self.numbers = wire, itertools.count(1)
        self.socket = wire.host.socket(B4, port=5683)

    def look(self):
        """Whether an untagged packet gets in, whether a permitted one does, and whether one leaves with a tag."""
        self.wire.tap.send_all([udp(payload=b"forged"), tagged(udp(payload=b"honest"), sequence=next(self.numbers))])
        arrived = self.socket.receive_all(1, 0.2)
        self.socket.sendto(b"", (A4, 9))
        left = self.wire.tap.receive_all(1, 0.2)
        return b"forged" in arrived, b"honest" in arrived, any(frame[23] == 253 for frame in left)

    def is_sound(self):
        return self.look() == (False, True, True)


@pytest.fixture(params=PLACES)
def wire(request, booted):
    name, _, kind = request.param.partition("-")
    with (request.getfixturevalue("native_machine") if name == "bpf" else booted(name)[0]).scope() as machine:
        yield Cell(machine) if kind == "delegate" else Wire(machine, options="--bpf")


def outside_of(wire):
    return "outside" if isinstance(wire, Cell) else "eth0"


def test_hopperd_puts_its_programs_and_its_veth_pair_back(wire):
    wire.load(flows=FLOWS)
    meddler, probe, port = Meddler(wire.keeper), Probe(wire), outside_of(wire)
    daemon = start(wire.keeper, options="--bpf")
    harms = [(meddler.remove_programs, port, direction) for direction in hooks.DIRECTIONS]
    harms += [(meddler.add_program, port, direction, True) for direction in hooks.DIRECTIONS]
    harms += [(meddler.remove_programs, "hopper1", "ingress"), (meddler.add_program, "hopper0", "egress", True)]
    if meddler.has_tcx:
        harms += [(meddler.spoil_veth, how) for how in VETH_HARM]
    else:
        harms += [(meddler.remove_qdisc, port), (meddler.take_priority, port, "ingress"), (meddler.swap_qdisc, port)]
    if isinstance(wire, Cell):
        harms += [(meddler.remove_programs, "eth0", "ingress"), (meddler.add_program, "eth0", "egress", True)]
    for harm, *arguments in harms:
        before = wire.keeper.output_of(daemon).count("repaired: ")
        harm(*arguments)
        assert soon(lambda: wire.keeper.output_of(daemon).count("repaired: ") > before), (harm, arguments)  # noqa: B023
        assert soon(probe.is_sound), (harm, arguments, wire.keeper.output_of(daemon))
    status = wire.keeper.show()
    assert (status["open"], status["faults"], port in status["host"]["interfaces"]) == (False, [], True)


def test_others_get_their_turn_after_ours_and_change_nothing(wire):
    wire.load(flows=FLOWS)
    meddler, probe = Meddler(wire.keeper), Probe(wire)
    for port, direction in itertools.product({outside_of(wire), "eth0", "hopper0", "hopper1"}, hooks.DIRECTIONS):
        meddler.add_filter(port, direction, 200)
        if meddler.has_tcx:
            # Neither of these touches tcx.
            meddler.remove_qdisc(port)
            meddler.add_filter(port, direction, 1)
    assert probe.is_sound()
    wire.keeper.run(f"tc filter add dev {outside_of(wire)} ingress pref 100 protocol ip u32 match u32 0 0 flowid 1:1")
    for port, direction in itertools.product({outside_of(wire), "eth0"}, hooks.DIRECTIONS):
        meddler.add_program(port, direction, first=False)
    assert (probe.is_sound(), wire.keeper.show()["faults"]) == (True, [])


def test_a_later_filter_sees_the_checked_packet(native):
    cell = Cell(native)
    cell.load(flows=FLOWS)
    cell.keeper.run("tc qdisc add dev outside clsact")
    # It drops UDP, which a tagged packet is not.
    drop_udp = "4,48 0 0 23,21 0 1 17,6 0 0 2,6 0 0 0"
    cell.keeper.run(f"tc filter add dev outside ingress pref 200 bpf da bytecode '{drop_udp}'")
    assert Probe(cell).look() == (False, False, True)


def test_without_hopperd_every_status_says_that_the_node_is_open(wire):
    wire.load(flows=FLOWS)
    meddler, probe, port = Meddler(wire.keeper), Probe(wire), outside_of(wire)
    assert "interfaces" not in problems(wire.keeper)
    meddler.add_program(port, "ingress", first=True)
    assert f"ingress program on {port} runs after another" in problems(wire.keeper)["interfaces"]["message"]
    meddler.remove_programs(port, "ingress")
    if isinstance(wire, Cell):
        meddler.remove_programs("eth0", "egress")
    meddler.spoil_veth("deleted")
    status = wire.keeper.show()
    assert (probe.look()[0], status["open"], status["host"]["interfaces"]) == (True, True, [])
    assert f"OPEN: HOPPER's ingress program on {port} is missing" in wire.keeper.run("hopperctl show")
    # Any one program keeps the keys, the counters and the replay windows.
    daemon = start(wire.keeper)
    assert (probe.is_sound(), wire.keeper.show()["passed"]) == (True, 1)
    wire.keeper.finish(daemon, signal.SIGKILL)
    meddler.spoil_veth("deleted")
    for place in itertools.product({port, "eth0"}, hooks.DIRECTIONS):
        meddler.remove_programs(*place)
    assert (wire.keeper.show()["open"], "keys" in problems(wire.keeper)) == (True, True)


def test_a_place_that_another_had_first_is_never_taken_and_never_passed_over(wire):
    meddler, port = Meddler(wire.keeper), outside_of(wire)
    meddler.take_priority(port, "ingress")
    if meddler.has_tcx:
        meddler.swap_qdisc("eth0")
        wire.load(flows=FLOWS)
        assert Probe(wire).is_sound()
        return
    meddler.swap_qdisc("eth0")
    with pytest.raises(CommandError, match=r"(?s)status 1.*eth0: it has an ingress qdisc.*filter has priority 1"):
        wire.load(flows=FLOWS)
    assert (wire.keeper.show()["open"], wire.keeper.show()["host"]["interfaces"]) == (True, [])
    manager = local_socket(wire.keeper)
    manager.bind("\0manager")
    daemon = start(wire.keeper, program="env NOTIFY_SOCKET=@manager hopperd")
    assert "cannot protect" in wire.keeper.output_of(daemon)
    assert manager.receive_all(1, 1) == []
    wire.keeper.run("tc qdisc del dev eth0 ingress")
    wire.keeper.run(doctor(wire.keeper)["interfaces"]["fix"])
    assert (manager.receive_all(1), Probe(wire).is_sound()) == ([b"READY=1"], True)


def test_hopperctl_and_hopperd_take_turns_without_an_alarm(native):
    wire = Wire(native)
    wire.load(flows=FLOWS)
    daemon, probe, meddler = start(wire.host), Probe(wire), Meddler(wire.host)
    for serial, before in enumerate(["true", "hopperctl unload", "true"], 2):
        wire.host.run(before)
        wire.load(flows=FLOWS, serial=serial)
        assert soon(lambda: wire.host.output_of(daemon).count("noticed a new bundle") == serial - 1)  # noqa: B023
        assert soon(probe.is_sound)
    assert "repaired" not in wire.host.output_of(daemon)
    meddler.add_program("eth0", "ingress", first=True)
    assert soon(probe.is_sound) and len(meddler.programs("eth0", "ingress")) == 2


def test_an_address_that_moves_to_a_bridge_is_judged_once(native):
    wire = Wire(native)
    wire.load(flows=FLOWS)
    start(wire.host)
    wire.host.ip(
        *("address flush dev eth0", f"link add br0 address {B_MAC} up type bridge", "link set dev eth0 master br0"),
        *(f"address add {B4}/24 dev br0", f"neighbour add {A4} lladdr {A_MAC} dev br0"),
    )
    assert soon(lambda: wire.host.show()["host"]["interfaces"] == ["br0"]) and soon(Probe(wire).is_sound)


def test_the_verifier_comes_back_but_takes_no_other_programs_place(native):
    node, near, far = bridge(native, attach=False)
    meddler = Meddler(node)
    meddler.replace_xdp("far")
    daemon = start(node, controlled(HELD))
    assert (attached(node), node.show()["open"]) == ({"near"}, True)
    meddler.remove_xdp("far")
    for harm in (meddler.remove_xdp, meddler.replace_xdp):
        before = node.output_of(daemon).count("repaired: the verifier on near")
        harm("near")
        assert soon(lambda: node.output_of(daemon).count("repaired: the verifier on near") > before)  # noqa: B023
    node.finish(daemon, signal.SIGKILL)
    meddler.replace_xdp("near")
    assert "near has no verifier" in problems(node)["interfaces"]["message"]
    start(node)
    near.send_all([udp(), tagged(udp())])
    assert (far.receive_all(1), node.show()["open"]) == ([tagged(udp())], False)


def test_a_neighbour_is_restored_and_the_controller_hears_of_it(native):
    site = Site(native)
    site.offer(HELD)
    site.node.run(f"ip neighbour del {A4} dev eth0")
    (drop,) = site.controller.report(lambda report: report.drops).drops
    assert (drop.reason, drop.interface, drop.packets) == ("repaired", "eth0", 1)
    site.node.run(f"ip neighbour replace {A4} dev eth0 lladdr 02:00:00:00:00:66")
    assert soon(lambda: A_MAC in site.node.run(f"ip neighbour show {A4}"))
    site.node.finish(site.daemon, signal.SIGKILL)
    site.node.run(f"ip neighbour del {A4} dev eth0")
    assert f"such as {A4}" in problems(site.node)["neighbours"]["message"]


def test_the_controller_hears_of_a_host_with_no_protected_interface(native):
    site = Site(native)
    site.node.load(site.bundle(epoch(addresses=["192.0.2.77"]), serial=2))
    report = site.restart()
    assert (report.open, report.problem) == (True, "no interface holds an address of this host, so none is protected")
    site.node.ip("address add 192.0.2.77/24 dev eth0")
    site.controller.report(lambda report: not report.open and not report.problem)


@in_one_guest
@pytest.mark.parametrize("name", ["eth0", "et*"])
def test_named_interfaces_are_protected_whatever_address_they_hold(hosting, name):
    wire = Wire(hosting)
    sink, elsewhere = wire.host.socket("0.0.0.0", port=5683), epoch(addresses=["192.0.2.77"])
    wire.install(elsewhere)
    wire.tap.send_all([udp()])
    assert (sink.receive_all(1), wire.host.show()["open"]) == ([b"reading"], True)
    assert "none is protected" in problems(wire.host)["interfaces"]["message"]
    wire.install(elsewhere, protected=[name, "eth"])
    status = wire.host.show()
    assert (wire.judge([udp()]), status["open"], status["host"]["interfaces"]) == ({"untagged": 1}, False, ["eth0"])
    said = wire.host.attempt("hopperctl doctor --for 0s")[1]
    assert "names the interface eth," in said and "so it has no flows" in said
    wire.host.ip("address flush dev eth0", f"link add br0 address {B_MAC} up type bridge", "link set eth0 master br0")
    wire.host.ip(f"address add {B4}/24 dev br0")
    assert wait_until(lambda: wire.judge([udp()]) == {"untagged": 1}, 10) and sink.receive_all() == []


def test_a_pattern_that_matches_many_interfaces_leaves_none_of_them_out(native):
    wire = Wire(native)
    ports = [f"link add lan{number} master lan type veth peer name guest{number}" for number in range(70)]
    wire.host.ip("link add lan type bridge", *ports, "link add lanlast type veth peer name guest")
    wire.install(epoch(addresses=[B4], flows=FLOWS), protected=["lan*"])
    assert (set(wire.host.show()["host"]["interfaces"]), Probe(wire).is_sound()) == ({"eth0", "lan", "lanlast"}, True)
    wire.host.ip("tuntap add dev lantunnel mode tun")
    assert "lantunnel is not Ethernet" in problems(wire.host)["interfaces"]["message"]


def test_a_mark_opens_no_third_port(native):
    cell, other = Cell(native), without_ipv6(native.node("other"))
    cell.keeper.connect("third", other, "eth0", "master bridge")
    cell.load(flows=FLOWS)
    sink = cell.host.socket(B4, port=5683)
    cell.keeper.run(
        "nft 'add table bridge t; add chain bridge t c { type filter hook prerouting priority 0; };"
        "add rule bridge t c meta mark set 0x107a'"
    )
    other.tap("eth0").send_all(
        [bytes(Ether(src="02:00:00:00:00:66", dst=B_MAC) / IP(src=A4, dst=B4) / UDP(dport=5683))]
    )
    assert (cell.judge([tagged(udp())]), sink.receive_all(1)) == ({"passed": 1}, [b"reading"])
