"""A router with unmanaged hosts, and with networks below `enforce`."""

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6

from hopper.bundle import MAX_UNMANAGED, FlowRange
from support import A4, B4, B6, ETHER, SEALED, epoch, flow, packed, tagged, udp, unmanaged_cases


def test_it_admits_exactly_the_flows_of_unmanaged_hosts(router):
    flows, admitted, refused = unmanaged_cases.table()
    # These fill the table, on both sides of the others.
    more = [FlowRange(flow(A4, f"{8 + n % 2 * 200}.0.0.1", 17, n), n) for n in range(MAX_UNMANAGED - len(flows))]
    last = [udp(ETHER / IP(src=A4, dst=f"{8 + n % 2 * 200}.0.0.1"), dport=n) for n in (0, 1, 2047, len(more) - 1)]
    for unmanaged, extra in ((flows, []), (flows + more, last)):
        router.load(epoch(SEALED, held=[0]), unmanaged=unmanaged)
        verdicts = router.judge([*admitted, *extra, *refused, tagged(udp(), SEALED)])
        assert verdicts == ["legacy"] * len(admitted + extra) + ["untagged"] * len(refused) + ["passed"]


def test_a_whole_network_is_exempt(router):
    router.load(epoch(SEALED, held=[0]), exempt=list(map(packed, ["10.8.0.0/16", "10.9.0.1", "fd00:8::/48"])))
    inside, outside = ["10.8.0.0", "10.8.255.255", "10.9.0.1"], ["10.7.255.255", "10.9.0.0", "10.9.0.2"]
    frames = [udp(ETHER / IP(src=source, dst=B4)) for source in inside + outside]
    frames += [udp(ETHER / IPv6(src=B6, dst=target)) for target in ("fd00:8:1::", "fd00:8:0:ffff::1")]
    assert router.judge(frames) == ["spared untagged"] * 3 + ["untagged"] * 4 + ["spared untagged"]
