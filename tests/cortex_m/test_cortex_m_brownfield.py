"""The firmware's core with networks and unmanaged hosts."""

import pytest
from scapy.layers.inet import IP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper.bundle import FlowRange
from hopper.protocol import ENCRYPTED, REPLY
from support import A4, A_MAC, B4, B6, B_MAC, ETHER, SEALED, encode, epoch, flow, packed, tagged, udp, unmanaged_cases
from support.cortex_m import Board, bridge, header_of

BACK = Ether(src=B_MAC, dst=A_MAC)


@pytest.mark.parametrize("flags", [0, ENCRYPTED])
@pytest.mark.parametrize(
    ("layer", "own", "network", "free_bits", "client", "outsider"),
    [
        (IP, B4, "10.8.0.0/16", 16, "10.8.{}.7", "10.9.0.1"),
        (IPv6, B6, "fd00:8::/48", 80, "fd00:8:0:{}::7", "fd00:8:1::1"),
    ],
)
def test_it_talks_with_a_16_and_a_48(flags, layer, own, network, free_bits, client, outsider):
    board = Board().load(SEALED, flows=[flow(own, network, 17, 5683, flags | way) for way in (0, REPLY)])
    numbers = set()
    for number in range(1, 40):
        peer = client.format(number)
        request = udp(ETHER / layer(src=peer, dst=own))
        assert (
            board.receive(tagged(request, SEALED, flags, free_bits=(0, free_bits), sequence=number)).counted == "passed"
        )
        for way, ports in ((REPLY, (5683, 40000)), (0, (40000, 5683))):
            frame = udp(BACK / layer(src=own, dst=peer), b"reading", *ports)
            (sent,) = board.sent(frame)
            header = header_of(sent)
            fields = {"instance": header.instance, "sequence": header.sequence}
            assert sent == tagged(frame, SEALED, flags | way, free_bits=(free_bits, 0), **fields)
            numbers.add((way, header.sequence))
    assert len(numbers) == 2 * 39
    assert board.send(udp(BACK / layer(src=own, dst=outsider))).counted == "no_flow"


def test_a_network_can_be_unready_or_exempt():
    flows, request = [flow(B4, "10.8.0.0/16", 17, 5683)], udp(BACK / IP(src=B4, dst="10.8.1.1"))
    board = Board().load(SEALED, flows=flows, settings={"stage": "tag", "unready": [packed("10.8.0.0/16")]})
    assert board.sent(request) == [request]
    frames = [udp(ETHER / IP(src=source, dst=B4)) for source in ("10.8.255.255", "10.9.0.0")]
    board = bridge(SEALED, settings={"exempt": [packed("10.8.0.0/16")]})
    assert board.transit_verdicts(frames) == ["spared untagged", "untagged"]


def test_a_bridge_admits_exactly_the_flows_of_unmanaged_hosts():
    flows, admitted, refused = unmanaged_cases.table()
    verdicts = bridge(SEALED, settings={"unmanaged": flows}).transit_verdicts(admitted + refused)
    assert verdicts == ["legacy"] * len(admitted) + ["untagged"] * len(refused)


def test_a_host_keeps_reply_state_for_an_unmanaged_one():
    flows = [FlowRange(flow(B4, A4, 17, 161), 161), FlowRange(flow(A4, B4, 17, 161, REPLY), 161)]
    board = Board().load(settings={"unmanaged": flows})
    request, reply = udp(BACK / IP(src=B4, dst=A4), dport=161), udp(sport=161, dport=40000)
    assert board.verdicts([reply, udp(dport=161)]) == ["unsolicited", "untagged"]
    assert board.sent(request) == [request] and not board.sent(udp(BACK / IP(src=B4, dst=A4), dport=162))
    large = [bytes(one) for one in fragment(Ether(udp(payload=bytes(2000), sport=161, dport=40000)))]
    assert board.verdicts([reply, *large, udp(sport=161, dport=9)]) == ["legacy"] * 3 + ["unsolicited"]


def test_it_cannot_share_an_address():
    assert "cannot read" in Board().take_file(encode(epoch(addresses=[B4]), shared=[packed(B4)]))
