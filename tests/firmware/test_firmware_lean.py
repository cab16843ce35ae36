"""The sensor with CONFIG_HOPPER_LEAN, which has no shell and takes its bundle from flash."""

from functools import partial

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import ARP, Ether

from hopper import layer
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY
from lab.machine import wait_until
from support import A4, A_MAC, B4, SEALED, encode, epoch, flipped, flow, keys_of, packed, tagged, udp

pytestmark = pytest.mark.application("lean")

# QEMU's, for a port that is given none.
MAC = "52:54:00:12:34:56"
TO_DEVICE = Ether(src=A_MAC, dst=MAC) / IP(src=A4, dst=B4)
ANSWERS, ICMP_OUT = flow(B4, A4, 17, 4000, REPLY | ENCRYPTED), flow(B4, A4, 1, 0)


def flash(device, **share):
    first = epoch(SEALED, addresses=[B4], flows=[ANSWERS, ICMP_OUT], **share)
    device.cut_power()
    device.flash(encode(first, legacy={"arp": 100}, addresses=[packed(B4)], neighbours={packed(A4): packed(A_MAC)}))
    device.power_on()


def command(text, sequence, port=4000):
    return tagged(udp(TO_DEVICE, text, dport=port), SEALED, ENCRYPTED | ANY_PORT, sequence=sequence)


def test_it_answers_honest_packets_and_arp_alone_and_quotes_no_secret(device, cables):
    flash(device)
    tap, honest = cables.tap("zeth0"), command(b"echo honest", 1)
    hostile = [honest, flipped(command(b"echo forged", 2), -1), udp(TO_DEVICE, b"echo bare", dport=4000)]
    asking = bytes(Ether(src=A_MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=A_MAC, psrc=A4, pdst=B4))
    ping, answers = tagged(bytes(TO_DEVICE / ICMP() / b"ping"), SEALED), []

    def has_answers(count):
        """Leaves out the ARP requests for its collector."""
        answers.extend(frame for frame in tap.receive_all() if not frame.startswith(b"\xff"))
        return len(answers) >= count

    last = [*hostile, command(b"to a closed port", 3, 9), command(b"echo last", 4)]
    for count, frames in enumerate(([asking], [honest], last, [ping]), 1):
        tap.send_all(frames)
        assert wait_until(partial(has_answers, count), 10)
    arp, *echoes, pong = answers
    assert Ether(arp)[ARP].psrc == B4 and pong.endswith(b"ping")
    assert [layer.decrypt(frame, SEALED, keys_of(SEALED, ANSWERS)).partition(b"echo ")[2] for frame in echoes] == [
        b"honest",
        b"last",
    ]


@pytest.mark.parametrize("share", [{"groups": {"239.1.1.1": [0]}}, {"networks": [("10.8.0.0", 16)]}])
def test_it_refuses_a_bundle_with_what_it_leaves_out(device, cables, share):
    flash(device, **share)
    tap = cables.tap("zeth0")
    tap.send(command(b"echo", 1))
    assert tap.receive_all(1, 2) == []
