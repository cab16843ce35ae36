"""The module below `enforce`, the bypass, and what a node shows and reports of both."""

import socket

import pytest

from hopper.protocol import REPLY
from lab.machine import wait_until
from support import A4, B4, VERDICTS, epoch, flipped, flow, in_guests, packed, pieces, tagged, udp
from support.control import Controller, controlled, enrolment
from support.topology import Wire

FLOWS = [flow(B4, A4, 17, 161)]
TAG = 50


@pytest.fixture
def wire(hosting):
    return Wire(hosting)


def send(wire, port, to=161):
    """The IP protocol with which a datagram leaves."""
    wire.host.socket(B4, port=port).sendto(b"ask", (A4, to))
    while True:
        for frame in wire.tap.receive_all(1):
            if frame.endswith(b"ask"):
                return frame[23]


def test_below_enforce_everything_arrives_and_is_counted(wire):
    receiver = wire.host.socket(B4, port=5683)
    for number, stage in enumerate(["observe", "accept", "tag"]):
        wire.load(settings={"stage": stage})
        good = tagged(udp(), sequence=number)
        frames = [good, good, udp(), flipped(good, TAG), tagged(udp(), epoch=6), tagged(udp(), flags=REPLY)]
        frames += [*pieces(udp(payload=bytes(800)), sequence=10 * number + 10), flipped(good, 34, 8)]
        verdicts = wire.judge(frames)
        once = {f"spared {reason}": 1 for reason in ("untagged", "bad_tag", "unknown_epoch", "malformed")}
        assert verdicts == once | {"passed": 3} | (
            {"spared replay": 2} if number else {"spared replay": 1, "spared unsolicited": 1}
        )
        assert receiver.receive_all() == [b"reading"] * 6 + [bytes(800)]
    text = wire.host.run("hopperctl show")
    assert "stage: tag" in text
    assert "dropped: 0\nwould drop at enforce" in text


def test_what_leaves_at_each_stage_and_that_its_replies_outlast_it(wire):
    stages = [("observe", []), ("accept", []), ("tag", [packed(A4)]), ("tag", [packed("192.0.2.7")])]
    protocols = []
    for port, (stage, unready) in enumerate(stages, 40000):
        wire.load(flows=FLOWS, settings={"stage": stage, "unready": unready})
        protocols.append(send(wire, port))
    assert [*protocols, send(wire, 40004, to=162)] == [17, 17, 17, 253, 17]
    status = wire.host.show()
    assert (status["sent"], status["dropped"]["no_flow"], status["host"]["unready"]) == (1, 0, 1)
    assert status["would_drop"]["no_flow"] >= 1

    wire.load(flows=FLOWS)
    replies = [udp(sport=162 if port == 40004 else 161, dport=port) for port in range(40000, 40006)]
    frames = [tagged(reply, flags=REPLY, sequence=number) for number, reply in enumerate(replies)]
    assert wire.judge(frames) == {"passed": 5, "unsolicited": 1}


@in_guests
def test_a_bypass_is_logged_outlasts_a_load_and_runs_out(wire):
    wire.load()
    wire.host.run("mount -t tmpfs none /dev; mknod /dev/null c 1 3")
    syslog = wire.host.start(
        """python3 -uISc 'import _socket as s; l = s.socket(s.AF_UNIX, s.SOCK_DGRAM); l.bind("/dev/log")
print("ready"); print(l.recv(999))'""",
        ready="ready",
    )
    assert "1h30m" in wire.host.run("SUDO_USER=ada hopperctl bypass --for 90m")
    assert "bypass for 1h30m, by ada at 2" in wire.host.finish(syslog)[1]
    wire.load(flows=FLOWS, serial=2)
    assert wire.host.run("hopperctl show").startswith("BYPASSED: failed packets are let through for another 1h")
    assert wire.judge([udp()]) == {"spared untagged": 1}
    assert [send(wire, 40000), send(wire, 40001, to=162)] == [253, 17]
    wire.host.run("hopperctl bypass --for 1s")
    assert wait_until(lambda: wire.host.show()["bypass"] is None, 5)
    assert wire.judge([udp()]) == {"untagged": 1}
    with pytest.raises(PermissionError):
        wire.host.socket(B4, socket.SOCK_DGRAM).sendto(b"", (A4, 162))


def test_the_controller_hears_of_a_bypass_and_of_what_was_spared(wire):
    wire.host.load(enrolment())
    wire.host.load(controlled(epoch(addresses=[B4])))
    wire.host.start("hopperd", ready="loaded")
    controller = Controller(wire.tap)
    controller.welcome()
    assert not controller.report().bypassed
    wire.host.run("hopperctl bypass --for 10m")
    controller.report(lambda report: report.bypassed)
    wire.tap.send_all([udp()] * 3)
    report = controller.report(lambda report: any(drop.flow == flow(A4, B4, 17, 5683) for drop in report.drops))
    (drop,) = (drop for drop in report.drops if drop.flow == flow(A4, B4, 17, 5683))
    # This node is a forwarder too, so the verifier and the module have each spared all three.
    assert (drop.reason, drop.let_through, drop.packets) == ("untagged", True, 6)
    assert report.would_drop[VERDICTS.index("untagged")] >= 6
    wire.host.run("hopperctl bypass --off")
    controller.report(lambda report: not report.bypassed)


@in_guests
def test_the_module_shows_its_datapath_and_custom_rules(wire):
    wire.load(legacy={"ether/0x88b8": 5, "udp/4789": 9}, settings={"legacy_senders": {"udp/4789": [packed(A4)]}})
    status = wire.host.show()
    assert (status["host"]["datapath"], status["legacy"]) == ("module", {"ether/0x88b8": 5, "udp/4789": 9})
    assert "untagged: udp/4789, 9 a second from each sender, named senders only" in wire.host.run("hopperctl show")


def test_a_bypass_needs_a_sound_time_and_something_to_bypass(native):
    node = native.node("bare")
    for arguments, expected in {
        "bypass": (2, "either --for TIME or --off"),
        "bypass --for 1m --off": (2, "either"),
        **{f"bypass --for={text}": (2, f'"{text}" is not a time') for text in ("", "30", "0s", "-1m", "1m1h", "1.5h")},
        **{f"bypass --for {text}": (2, "at most 7 days") for text in ("7d1s", "99999999999999999999h")},
        "show --off": (2, "no option --off"),
        "bypass --for 168h": (1, "nothing to bypass"),
    }.items():
        status, message = node.attempt(f"hopperctl {arguments}")
        assert (status, expected[1] in message) == (expected[0], True), message
