"""The control flow and drop samples on a host."""

import collections
import signal
import socket

import pytest
from scapy.layers.inet import IP

from hopper.protocol import ENCRYPTED
from lab import agent
from lab.machine import Socket
from support import (
    A4,
    ALL_SUITES,
    B4,
    B6,
    ETHER,
    NEW_RECORDS,
    SEALED,
    VERDICTS,
    encode,
    epoch,
    flipped,
    flow,
    in_guests,
    in_one_guest,
    packed,
    tagged,
    udp,
)
from support.control import CONTROL, PORT, Controller, control_cases, control_epoch, controlled, enrolment
from support.topology import Wire

HOST = {"addresses": [packed(B4), packed(B6)], "control": [control_epoch(held=())]}


@pytest.fixture
def wire(hosting):
    return Wire(hosting)


@in_guests
def test_control_packets_reach_a_raw_socket_unstripped_and_uncounted(wire):
    wire.host.load(controlled(**HOST))
    ipv4, ipv6 = (wire.host.socket(address, socket.SOCK_RAW, protocol=253) for address in (B4, B6))
    frames, verdicts = zip(*control_cases(), strict=True)
    elsewhere = tagged(udp(ETHER / IP(src=A4, dst="192.0.2.9"), sport=PORT), flags=1, epoch=CONTROL)
    expected = collections.Counter(verdicts[2:]) + collections.Counter(["unknown_epoch", "untagged", "no_key"])
    assert wire.judge([*frames, tagged(udp()), udp(), elsewhere]) == expected
    assert (ipv4.receive_all(1), ipv6.receive_all(1)) == ([frames[0][14:]], [frames[1][54:]])


@in_one_guest
def test_control_packets_pass_for_an_address_that_the_machine_has_and_the_bundle_lacks(wire):
    moved = "192.0.2.9"
    wire.host.load(controlled(**HOST))
    wire.host.ip(f"address add {moved}/24 dev eth0")
    raw = wire.host.socket(moved, socket.SOCK_RAW, protocol=253)
    down = udp(ETHER / IP(src=A4, dst=moved), sport=PORT, dport=PORT)
    control = tagged(down, flags=1, epoch=CONTROL)
    assert wire.judge([control, down]) == {"untagged": 1}
    assert raw.receive_all(1) == [control[14:]]
    up = tagged(udp(dport=PORT), epoch=CONTROL)[34:]
    raw.sendto(up, (A4, 0))
    assert wire.sent(1)[0][34:] == up


@in_guests
def test_only_control_packets_leave_with_a_tag_of_their_own(wire):
    wire.host.ip("link set lo up")
    raw = wire.host.socket(B4, socket.SOCK_RAW, protocol=253)
    control, data = (tagged(udp(dport=PORT), epoch=number)[34:] for number in (CONTROL, 5))
    wire.host.load(encode(epoch(addresses=[B4])))
    with pytest.raises(PermissionError):
        raw.sendto(control, (A4, 0))
    wire.host.load(controlled(**HOST))
    with pytest.raises(PermissionError):
        raw.sendto(data, (A4, 0))
    raw.sendto(control, (A4, 0))
    raw.sendto(control, (B4, 0))
    assert [wire.sent(1)[0][34:], raw.recv(999)[20:]] == [control, control]
    assert "no_key" not in wire.host.drops()


def test_an_enrolment_keeps_the_data_keys_and_marks_the_instance(wire):
    wire.load(serial=9)
    assert wire.judge([tagged(udp())]) == {"passed": 1}
    wire.host.load(enrolment(64 + 37, **HOST))
    assert wire.host.show()["host"]["instance"] >> 10 == 37
    assert wire.judge([tagged(udp()), tagged(udp(), sequence=2)]) == {"replay": 1, "passed": 1}


@in_guests
def test_hopperd_reports_a_hosts_drops_but_no_mere_duplicates(wire):
    wire.host.run("mount -t tmpfs dev /dev; mknod /dev/null c 1 3")  # so that syslog is ours
    wire.host.load(enrolment(**HOST))
    daemon, controller = wire.host.start("hopperd", ready="loaded"), Controller(wire.tap)
    assert f"CapPrm:\t{1 << 12:016x}".encode() in wire.host.read(f"/proc/{daemon}/status")
    controller.welcome()
    assert controller.offer(controlled(epoch(addresses=[B4]), **HOST)).data == ((5,), 5)

    doubled = [tagged(udp(dport=1), sequence=number // 2) for number in range(2, 80)]
    wire.tap.send_all([*doubled, *[tagged(udp(dport=2))] * 21, flipped(tagged(udp()), -1)])
    with pytest.raises(PermissionError):
        wire.host.socket(B4).sendto(b"", (A4, 9))
    wanted = {
        (flow(A4, B4, 17, 2), "replay"): 5,
        (flow(A4, B4, 17, 5683), "bad_tag"): 1,
        (flow(B4, A4, 17, 9), "no_flow"): 1,
    }
    batches, seen = {}, collections.Counter()
    while any(seen[key] < count for key, count in wanted.items()):
        report = controller.report(lambda report: report.drops and report.batch not in batches)
        batches[report.batch] = report
        for drop in report.drops:
            seen[drop.flow, drop.reason] += drop.packets
    assert {key: count for key, count in seen.items() if key[1] != "no_flow" or key in wanted} == wanted

    both = HOST | {"control": [control_epoch()]}
    report = controller.offer(controlled(epoch(addresses=[B4], held=[0, 1]), serial=2, **both))
    assert (report.serial, "restart hopperd" in report.problem) == (2, True)
    assert wire.host.finish(daemon, signal.SIGTERM)[0] == 0
    wire.host.start("hopperd", ready="loaded")
    assert [interface["name"] for interface in wire.host.show()["forwarder"]["interfaces"]] == ["eth0"]
    controller.tap.receive_all()
    controller.waiting.clear()
    controller.welcome()
    report = controller.offer(controlled(kept={5: True}, serial=3, **both))
    assert (report.serial, report.problem) == (3, "")


@in_one_guest
def test_bad_seals_come_first_among_a_hosts_alarms_over_a_sealed_control_flow(wire):
    settings = HOST | {"control": [control_epoch(held=(), parameters=SEALED)]}
    wire.host.run("mount -t tmpfs dev /dev; mknod /dev/null c 1 3")  # so that syslog is ours
    wire.host.load(enrolment(**settings))
    daemon, controller = wire.host.start("hopperd", ready="loaded"), Controller(wire.tap, parameters=SEALED)
    log = Socket(
        wire.host, wire.host.machine.call(agent.open_socket, wire.host.key, socket.AF_UNIX, socket.SOCK_DGRAM, 0)
    )
    log.bind(f"/proc/{daemon}/root/dev/log")
    controller.welcome()
    assert (
        controller.offer(controlled(epoch(SEALED, addresses=[B4]), **settings)).abilities.lacks(ALL_SUITES, NEW_RECORDS)
        == []
    )

    # Stopped, so that it finds them all at one look. Only hopperd itself can judge the last.
    wire.host.signal(daemon, signal.SIGSTOP)
    bad_tags = [flipped(tagged(udp(dport=port), SEALED), 68) for port in range(100)]
    changed = flipped(tagged(udp(), SEALED, ENCRYPTED), -1)
    wire.tap.send_all([*bad_tags, *[changed] * 3, flipped(controller.frame(b"x"), -1)])
    wire.host.signal(daemon, signal.SIGCONT)
    batches, told = {}, collections.Counter()
    while told["bad_seal"] < 4 or told["bad_tag"] < 100:
        report = controller.report(lambda report: report.drops and report.batch not in batches)
        batches[report.batch] = [drop for drop in report.drops if drop.reason.startswith("bad_")]
        for drop in batches[report.batch]:
            told[drop.reason] += drop.packets
    assert (told, report.counters[VERDICTS.index("bad_seal")]) == ({"bad_seal": 4, "bad_tag": 100}, 4)
    (first, *_) = next(batch for batch in batches.values() if any(drop.reason == "bad_tag" for drop in batch))
    assert (first.reason, first.flow, first.packets) == ("bad_seal", flow(A4, B4, 17, 5683, ENCRYPTED), 3)
    assert f"bad_seal: 3 on eth0, claiming {A4} to {B4}, protocol 17, port 5683".encode() in b"".join(
        log.receive_all(1)
    )
