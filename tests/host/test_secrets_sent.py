"""What an encrypted flow permits leaves encrypted or not at all: from the module, a host in BPF, and a delegate."""

import contextlib
import socket
import time

import pytest
from scapy.layers.inet import IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import Dot3, Ether

from hopper import layer
from hopper.protocol import ANY_PORT, ENCRYPTED
from support import A4, A6, A_MAC, B4, B6, B_MAC, SEALED, SERIES, V4, epoch, flow, keys_of, packed, tagged
from support.leases import use_up_lease

SECRET, CLEAR, PROFINET = 4789, 9, 0x8892
WORDS = b"the recipe, in full"
# Nothing to these is encrypted.
OTHER4, OTHER6, OTHER_MAC = "192.0.2.7", "2001:db8::7", "02:00:00:00:00:07"
FLOWS = [flow(ours, peer, 17, SECRET, ENCRYPTED) for ours, peer in ((B4, A4), (B6, A6))] + [flow(B4, A4, 17, CLEAR)]
FLOWS += [flow(B_MAC, A_MAC, 0, port, ENCRYPTED) for port in (PROFINET, 0)] + [flow(B_MAC, OTHER_MAC, 0, PROFINET)]
BACK = Ether(src=B_MAC, dst=A_MAC)
in_bpf = pytest.mark.parametrize("wiring", ["bpf", "bpf-delegate"], indirect=True)
behind_a_delegate = pytest.mark.parametrize("wiring", ["bpf-delegate"], indirect=True)


class Sender:
    def __init__(self, wire):
        self.wire, self.frames = wire, wire.host.tap("eth0", 0)
        wire.addresses.append(B_MAC)
        wire.host.ip(*(f"neighbour add {at} lladdr {A_MAC} dev eth0" for at in (OTHER4, OTHER6)))
        self.raw = {at: wire.host.socket(at, socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) for at in (B4, B6)}

    def load(self, stage, **settings):
        self.wire.load(
            SEALED,
            flows=FLOWS,
            legacy={f"udp/{SECRET}": 100, "ether/0x8892": 100},
            settings={"stage": stage} | settings,
        )

    def fate(self, packet):
        """How an IP packet or a frame leaves. Only the module tells the program that it does not."""
        self.wire.tap.receive_all()
        with contextlib.suppress(OSError):
            if isinstance(packet, IP | IPv6):
                self.raw[B4 if isinstance(packet, IP) else B6].sendto(bytes(packet), (f"{packet.dst}", 0))
            else:
                self.frames.send(bytes(packet))
        for frame in self.wire.tap.receive_all():
            is_tagged = frame[12:14] == b"\x88\xb5" or frame[23 if frame[12] == 8 else 20] == 253
            if WORDS in frame:
                return "tagged" if is_tagged else "bare"
            if is_tagged:
                return "encrypted"
        return None


@pytest.fixture
def sender(wiring):
    return Sender(wiring())


def datagram(port=SECRET, to=A4, **fields):
    return (IPv6(src=B6, dst=to) if ":" in to else IP(src=B4, dst=to, **fields)) / UDP(dport=port) / WORDS


def cyclic(size=46, to=A_MAC):
    return Ether(src=B_MAC, dst=to, type=PROFINET) / WORDS.ljust(size)


def test_encrypted_flows_come_first_in_both_epochs(wiring):
    wire, exact, loose = wiring(), flow(B4, A4, 17, 9), flow(B4, A4, 17, 0, ENCRYPTED | ANY_PORT)
    secret, out = exact._replace(flags=ENCRYPTED), wire.host.socket(B4)
    for sending, other, expected in [
        ([exact], [exact, loose], (6, loose)),
        ([exact, loose], [secret], (5, loose)),
        ([exact, secret, loose], [secret], (5, secret)),
    ]:
        wire.install(
            epoch(SEALED, addresses=[B4], flows=sending), epoch(SEALED, 6, send=False, addresses=[B4], flows=other)
        )
        out.sendto(WORDS, (A4, 9))
        (frame,) = wire.sent(1)
        assert layer.claim_of(frame) == expected
        assert WORDS not in frame and layer.decrypt(frame, SEALED, keys_of(SEALED, expected[1])).endswith(WORDS)


def test_no_stage_unready_receiver_bypass_or_legacy_rule_lets_it_leave_in_the_clear(sender):
    def fates():
        return [sender.fate(packet) for packet in (datagram(), datagram(to=A6), cyclic(), datagram(CLEAR))]

    unready = [packed(at) for at in (A4, A6, A_MAC)]
    for stage in ("observe", "accept", "tag"):
        sender.load(stage, unready=unready)
        assert fates() == ["encrypted"] * 3 + ["bare"], stage
    sender.load("enforce", unready=unready)
    assert fates() == ["encrypted"] * 3 + ["tagged"]
    sender.wire.keeper.run("hopperctl bypass --for 1m")
    assert fates() == ["encrypted"] * 3 + ["bare"]


def test_what_is_too_big_or_cannot_be_read_stays_in_even_below_enforce(sender):
    def awkward(ipv4, ipv6, mac):
        return {
            "IPv4 options": datagram(to=ipv4, options=[IPOption_NOP()] * 4),
            "IPv6 options": IPv6(src=B6, dst=ipv6) / IPv6ExtHdrDestOpt() / UDP(dport=SECRET) / WORDS,
            "a later fragment": IP(src=B4, dst=ipv4, proto=17, frag=100) / WORDS,
            "a later IPv6 fragment": IPv6(src=B6, dst=ipv6) / IPv6ExtHdrFragment(nh=17, offset=100) / WORDS,
            "a short TCP header": IP(src=B4, dst=ipv4, proto=6) / WORDS,
            "an 802.3 length past the end": Dot3(src=B_MAC, dst=mac, len=200) / WORDS,
            "a full frame": cyclic(1500, mac),
        }

    sender.load("tag")
    for ends, expected in (((A4, A6, A_MAC), None), ((OTHER4, OTHER6, OTHER_MAC), "bare")):
        fates = {name: sender.fate(packet) for name, packet in awkward(*ends).items()}
        assert fates == dict.fromkeys(fates, expected)
    assert sender.wire.keeper.drops()["too_big"] == 1

    # No piece fits this link.
    (sender.wire.keeper).ip(f"link set dev {'eth0' if sender.wire.keeper is sender.wire.host else 'outside'} mtu 100")
    sender.load("tag")
    assert [sender.fate(datagram(port)) for port in (SECRET, CLEAR)] == [None, "bare"]


def test_it_stays_in_when_the_lease_has_ended(sender):
    packets = datagram(), cyclic(), datagram(CLEAR)
    sender.load("tag")
    assert [sender.fate(packet) for packet in packets] == ["encrypted", "encrypted", "tagged"]
    use_up_lease(sender.wire.keeper)
    assert [sender.fate(packet) for packet in packets * 2][3:] == [None, None, "bare"]


@in_bpf
def test_a_fragment_that_overtakes_its_first_does_not_leave_on_an_earlier_datagrams_flow(sender):
    def halves(port):
        return fragment(datagram(port, id=7) / (WORDS * 20), 200)

    sender.load("tag")
    assert [sender.fate(half) for half in halves(CLEAR)[:2]] == ["tagged"] * 2
    time.sleep(2.1)  # for the identification to come round
    first, second, *_ = halves(SECRET)
    assert [sender.fate(half) for half in (second, first, second)] == [None, "encrypted", "encrypted"]


@behind_a_delegate
def test_a_false_claim_that_a_stage_spares_takes_no_secret_out(sender):
    stranger = Ether(src="02:00:00:00:00:66", dst=A_MAC)
    sender.load("tag")
    assert [sender.fate(stranger / datagram(port)) for port in (SECRET, CLEAR)] == [None, "bare"]


@behind_a_delegate
def test_an_encrypted_flow_in_ethernet_mode_comes_before_a_clear_one_for_ip(sender):
    sender.wire.load(SEALED, flows=[flow(B4, A4, 17, CLEAR), flow(B_MAC, A_MAC, 0, 0x0800, ENCRYPTED)])
    assert [sender.fate(link / datagram(CLEAR)) for link in (BACK, Ether(src=B_MAC, dst=OTHER_MAC))] == [
        "encrypted",
        "tagged",
    ]


@pytest.mark.parametrize("wiring", [*SERIES, "bpf"], indirect=True)
def test_encrypting_leaves_alone_what_tcp_keeps_to_send_again(wiring):
    """Kernel 6.1 keeps the data of a fast-open SYN in the very buffer that it sends."""
    wire, secret = wiring(), flow(B4, A4, 6, 502, ENCRYPTED)
    wire.load(SEALED, flows=[secret])
    wire.host.write("/proc/sys/net/ipv4/tcp_fastopen", b"5")
    client = wire.host.socket(B4, socket.SOCK_STREAM)
    assert client.sendto(WORDS, socket.MSG_FASTOPEN, (A4, 502)) == len(WORDS)

    def segments():
        return [Ether(layer.decrypt(frame, SEALED, keys_of(SEALED, secret)))[TCP] for frame in wire.sent(1)]

    syn = segments()[0]
    # This accepts the connection, but not the data.
    wire.tap.send(tagged(bytes(V4 / TCP(sport=502, dport=syn.sport, flags="SA", ack=syn.seq + 1)), SEALED, 5))
    again = next(one for _ in range(5) for one in segments() if one.payload and not one.flags.S)
    assert bytes(syn.payload) == bytes(again.payload) == WORDS


@pytest.mark.parametrize("wiring", [SERIES[-1], "bpf"], indirect=True)
def test_a_route_through_another_interface_gives_no_secret_away(sender):
    host = sender.wire.host
    host.connect("eth1", sender.wire.peer, "eth1")
    host.ip(*(f"route add {at} dev eth1" for at in (A4, A6, OTHER4)))
    host.ip(*(f"neighbour add {at} lladdr {A_MAC} dev eth1" for at in (A4, A6, OTHER4)))
    sender.wire.tap = sender.wire.peer.tap("eth1")
    sender.load("tag")
    assert {sender.fate(datagram(to=to)) for to in (A4, A6)} <= {"encrypted", None}
    assert sender.fate(datagram(to=OTHER4)) == "bare"
