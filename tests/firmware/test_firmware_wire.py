"""The sensor on a bare cable, with known keys."""

import itertools
import time

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import ICMPv6ParamProblem, IPv6
from scapy.layers.l2 import ARP, Ether

from hopper import layer
from hopper.protocol import ENCRYPTED, REPLY, Parameters
from lab.firmware import NATIVE
from lab.machine import wait_until
from support import (
    A4,
    A6,
    A_MAC,
    B4,
    B6,
    B_MAC,
    ETHER,
    SEALED,
    V4,
    V6,
    cases,
    encode,
    epoch,
    flipped,
    flow,
    keys_of,
    packed,
    pieces,
    sealed_cases,
    tagged,
    tagged_frame,
    udp,
)

COMMANDS, ETHERTYPE, COLLECTOR = 4000, 0x88B6, "10.0.1.10"


class Cable:
    def __init__(self, device, cables):
        self.device, self.tap, self.mac = device, cables.tap("zeth0"), device.mac()
        self.sequences = itertools.count(1000)
        self.flows = [flow(B4, A4, 17, COMMANDS, REPLY), flow(self.mac, A_MAC, 0, ETHERTYPE)]

    def load(self, *more, legacy=None, stage="enforce", **share):
        first = epoch(addresses=[B4, B6, self.mac], flows=self.flows, send=not more, **share)
        neighbours = dict.fromkeys(map(packed, (A4, A6, COLLECTOR)), packed(A_MAC))
        assert self.device.paste(encode(first, *more, legacy=legacy, stage=stage, neighbours=neighbours)) == "loaded"

    def addressed(self, frame):
        return packed(self.mac) + frame[6:] if frame.startswith(packed(B_MAC)) else frame

    def command(self, text, **header):
        return self.addressed(tagged(udp(payload=text, dport=COMMANDS), sequence=next(self.sequences), **header))

    def bare(self, text):
        return tagged_frame(bytes(Ether(src=A_MAC, dst=self.mac, type=ETHERTYPE) / text), next(self.sequences))

    def answers(self):
        self.tap.receive_all()
        text = b"echo %d" % next(self.sequences)
        self.tap.send(self.command(text))
        return any(frame.endswith(text) for frame in self.tap.receive_all(1, 2))

    def recovers(self):
        return wait_until(lambda: not self.device.buffers_in_use(), 10) and self.answers()


@pytest.fixture
def cable(device, cables):
    return Cable(device, cables)


def test_without_keys_nothing_passes_and_forgetting_them_goes_back_to_that(cable):
    assert "keys: none" in cable.device.shell("hopper show")
    assert not cable.answers()
    cable.load()
    assert cable.answers()
    assert "add --force" in cable.device.shell("hopper forget")
    cable.device.reboot()
    assert cable.answers()
    cable.device.shell("hopper forget --force")
    cable.device.reboot()
    assert not cable.answers()
    assert cable.device.numbers()["unknown_epoch"] == 1


def test_a_file_as_large_as_the_room_can_be_pasted_in_one_go(device):
    large = encode(epoch(addresses=[B4], flows=[flow(B4, A4, 17, port) for port in range(1, 70)]))
    assert len(large) > 14000 and device.paste(large) == "loaded"


def test_a_damaged_stored_bundle_admits_only_the_same_nodes_next_one(device):
    def bundle(**whose):
        return encode(epoch(addresses=[B4]), **{"serial": 5} | whose)

    assert device.paste(bundle()) == "loaded"
    device.cut_power()
    device.damage(bundle(), 100)
    device.power_on()
    assert "keys: none" in device.shell("hopper show")
    for whose in ({"node": "other"}, {"domain_id": bytes(range(16))}):
        assert "another node's" in device.paste(bundle(**whose))
    assert "older" in device.paste(bundle(serial=4))
    assert device.paste(bundle()) == "loaded"


def test_each_frame_gets_the_verdict_that_linux_gives(cable):
    cable.load()
    for name, frame, verdict in cases.ip_cases():
        before = cable.device.numbers()
        cable.tap.send(cable.addressed(frame))
        assert wait_until(lambda: cable.device.numbers()[verdict] == before[verdict] + 1, 5), name  # noqa: B023


def test_each_sealed_frame_gets_the_verdict_that_linux_gives(cable):
    cable.load(parameters=SEALED, networks=sealed_cases.NETWORKS)
    for name, frame, _, verdict in sealed_cases.table():
        # The rest need more windows than the sensor has, or the MAC address that they were tagged for.
        if verdict != "passed" and frame.startswith(packed(B_MAC)) and frame[12:14] != b"\x88\xb5":
            before = cable.device.numbers()
            cable.tap.send(cable.addressed(frame))
            assert wait_until(lambda: cable.device.numbers()[verdict] == before[verdict] + 1, 5), name  # noqa: B023


@pytest.mark.parametrize(("network", "ends"), [(V4, (B4, A4)), (V6, (B6, A6))], ids=["ipv4", "ipv6"])
def test_the_stack_joins_decrypted_pieces_only_to_each_other(cable, network, ends):
    def answer(*frames):
        cable.tap.send_all([cable.addressed(frame) for frame in frames])
        answers = [frame for frame in cable.tap.receive_all(2, 1) if layer.Hopper in Ether(frame)]
        return [layer.decrypt(frame, SEALED, keys_of(SEALED, back))[-len(text) :] for frame in answers]

    back, text = flow(*ends, 17, COMMANDS, REPLY | ENCRYPTED), b"echo".ljust(800, b"x")
    cable.flows = [back]
    cable.load(parameters=SEALED, stage="tag", legacy={"nd": 100})
    time.sleep(2)  # for duplicate address detection
    command = udp(network, text, dport=COMMANDS)
    first, last = pieces(command, flags=ENCRYPTED, parameters=SEALED)
    untagged = layer.untag(pieces(command, parameters=SEALED)[0])
    assert answer(last, untagged) == []
    assert answer(first) == [text]


def test_the_stacks_error_about_a_decrypted_packet_quotes_no_payload(cable):
    def quoted(flags):
        cable.tap.send(cable.addressed(tagged(unknown, SEALED, flags)))
        frames = map(Ether, cable.tap.receive_all(9, 1))
        (error,) = (frame[ICMPv6ParamProblem] for frame in frames if ICMPv6ParamProblem in frame)
        return bytes(error)[8:]

    cable.load(parameters=SEALED, legacy={"icmp-errors": 100})
    time.sleep(2)  # for duplicate address detection
    unknown = bytes(ETHER / IPv6(src=A6, dst=B6, nh=132) / b"8 bytes, and then the secret")
    assert (quoted(0), quoted(ENCRYPTED)) == (unknown[14:], unknown[14:62])


def test_ethernet_mode(cable):
    cable.load()
    cable.tap.send(cable.bare(b"echo".ljust(60, b".")))
    (answer,) = cable.tap.receive_all(1)
    expected = tagged_frame(bytes(Ether(src=cable.mac, dst=A_MAC, type=ETHERTYPE) / b"echo".ljust(60, b".")))
    assert (answer[:20], answer[50:]) == (expected[:20], expected[50:])
    assert layer.verify(answer, {5: (Parameters(), epoch(held=range(10)).root_keys)}) is None


def test_ip_inside_another_ethertype_reaches_no_ip_socket(cable):
    cable.load(legacy={"lldp": 100, "ether/0x88b8": 100})
    smuggled = udp(payload=b"echo smuggled", dport=COMMANDS)[14:]
    cable.tap.send_all(
        [
            bytes(Ether(src=A_MAC, dst="01:80:c2:00:00:0e", type=0x88CC) / smuggled),
            bytes(Ether(src=A_MAC, dst=cable.mac, type=0x88B8) / smuggled),
            cable.bare(smuggled),
            cable.command(b"echo honest"),
        ]
    )
    answers = [frame for frame in cable.tap.receive_all(3, 1) if frame[12:14] == b"\x08\x00"]
    assert [frame[-11:] for frame in answers] == [b"echo honest"]


def test_after_a_flood_of_each_drop_the_pools_are_full_and_traffic_flows(cable):
    long_tags = epoch(Parameters(macs=16, mac_bytes=8), 7, flows=cable.flows)
    cable.load(long_tags, legacy={"arp": 5}, revoked=[flow(A4, B4, 17, 9)])
    replayed, elsewhere = cable.command(b"read"), Ether(src=A_MAC, dst=B_MAC) / IP(src=A4, dst="192.0.2.9")
    floods = {verdict: [frame] for _, frame, verdict in cases.ip_cases() if verdict != "passed"} | {
        "untagged": [udp(payload=bytes(1472))],
        "bad_tag": [flipped(cable.command(bytes(1436)), -1)],
        "no_key": [tagged(udp(elsewhere))],
        "revoked": [tagged(udp(dport=9))],
        "replay": [replayed],
        "unsolicited": [tagged(udp(sport=7), flags=REPLY, sequence=n) for n in range(1, 201)],
        "no_flow": [tagged(udp(dport=7), sequence=n) for n in range(1, 201)],
        "rate_limited": [bytes(Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(psrc=A4, pdst="192.0.2.9"))],
        "no_room": [tagged(udp(dport=8), instance=n) for n in range(200)],
    }
    for verdict in (*floods, "too_big"):
        # Made late, since the window has room for only the last 64 numbers.
        frames = floods.get(verdict) or [cable.bare(b"echo".ljust(1356)) for _ in range(200)]
        before = cable.device.numbers()[verdict]
        for burst in range(0, 200, 20):
            cable.tap.send_all([cable.addressed(frames[n % len(frames)]) for n in range(burst, burst + 20)])
            # Its answer shows that the device has had a turn, however busy this machine is.
            cable.device.shell("kernel uptime")
        assert cable.recovers(), verdict
        assert cable.device.numbers()[verdict] > before + 20, verdict


def test_after_running_out_of_buffers_the_pools_are_full_and_traffic_flows(cable):
    cable.load()
    assert cable.answers()
    for size in (10, 1400):
        frames = [cable.command(b"sleep 4000"), *(cable.command(b"echo".ljust(size)) for _ in range(300))]
        before = cable.device.numbers()["passed"]
        cable.tap.send_all(frames)
        assert wait_until(lambda: cable.device.buffers_in_use() > 50, 4)
        assert cable.recovers()
        assert cable.device.numbers()["passed"] - before < len(frames)


@pytest.mark.board(NATIVE)
def test_with_two_ports_and_root_keys_it_forwards_what_verifies(cable, cables):
    far, beyond = cables.tap("zeth1"), Ether(src=A_MAC, dst="02:00:00:00:00:03") / IP(src=A4, dst="192.0.2.3")
    honest, back = tagged(udp(beyond)), tagged(udp(Ether(src=beyond.dst, dst=A_MAC) / IP(src="192.0.2.3", dst=A4)))
    cable.load()
    cable.tap.send(honest)
    assert cable.answers() and honest not in far.receive_all()

    cable.load(held=[1, 4], legacy={"arp": 100})
    asking = bytes(Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(psrc=A4, pdst="192.0.2.3"))
    cable.tap.send_all([udp(beyond), flipped(honest, -1), flipped(honest, cases.TAG + 8), honest, asking])
    assert far.receive_all(2) == [honest, asking]
    far.send(back)
    assert cable.tap.receive_all(1) == [back]
    assert cable.answers() and not far.receive_all()
    counts = cable.device.numbers()
    assert (counts["untagged"], counts["bad_tag"]) == (1, 2)
