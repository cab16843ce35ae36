"""BIRD on two routers, whose link is down while the keys change.

admin ── r1 ── r2 ── cell
"""

import socket

import pytest

from hopper.bundle import UNLIMITED
from hopper.protocol import ANY_PORT, ENCRYPTED
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import A4, B4, SEALED, flow, packed
from support.topology import without_ipv6

POLICY = """\
version: 1
domain: plant
controller: {{host: admin, patience: 1s, drain: 0.05s}}
hosts:
  admin: {{addresses: 10.0.9.5}}
  r1: {{addresses: [10.0.5.1, "fd00:5::1"]}}
  r2: {{addresses: [10.0.5.2, "fd00:5::2"]}}
  cell: {{addresses: 10.0.2.21}}
forwarders: {{r1: {{}}, r2: {{}}}}
multicast:
  spf: {{address: 224.0.0.5, members: [r1, r2]}}
flows:
  - {{from: cell, to: r1, services: [udp/5000]}}
  - {{from: [r1, r2], to: [r1, r2, spf], services: [ip/ospf]}}
legacy: [arp, nd, igmp, mld, {rules}]
"""
RULES = ", ".join(f'{{kind: {kind}, from: [r1, r2, "fe80::1", "fe80::2"]}}' for kind in ("ospf", "bgp", "bfd", "rip"))

# Only OSPFv2 gives the kernel routes. Each of the others has a table of its own, and one route to tell of.
OSPF = """\
router id 10.0.5.{own};
protocol device {{ scan time 1; }}
protocol kernel {{ ipv4 {{ export where source = RTS_OSPF; }}; }}
protocol ospf v2 {{ area 0 {{
    interface "wan" {{ type ptp; hello 1; dead 3; retransmit 2; }}; interface "lan" {{ stub; }};
}}; }}
"""
SOON = "connect delay time 1; connect retry time 1; error wait time 1, 1;"
OTHERS = """\
protocol bfd {{
    interface "wan" {{ interval 200 ms; }}; multihop {{ interval 200 ms; }};
    neighbor 10.0.5.{other} dev "wan"; neighbor fd00:5::{other} local fd00:5::{own} multihop;
}}
""" + "".join(
    f"""\
{family} table by_{name};
protocol static {{{{ {family} {{{{ table by_{name}; }}}}; route {route} blackhole; }}}}
protocol {kind} {{{{ {family} {{{{ table by_{name}; import all; export all; }}}}; {settings} }}}}
"""
    for family, route, peer in (("ipv4", "10.7.{own}.0/24", "10.0.5."), ("ipv6", "fd07:{own}::/64", "fd00:5::"))
    for name, kind, settings in [
        (f"bgp_{family}", "bgp", f"local as 6500{{own}}; neighbor {peer}{{other}} as 6500{{other}}; {SOON}"),
        (f"rip_{family}", "rip ng" if family == "ipv6" else "rip", 'interface "wan" {{ update time 1; }};'),
        *[("ospf_ipv6", "ospf v3", 'area 0 {{ interface "wan" {{ type ptp; hello 1; }}; }};')] * (family == "ipv6"),
    ]
)
TABLES = ["by_bgp_ipv4", "by_bgp_ipv6", "by_rip_ipv4", "by_rip_ipv6", "by_ospf_ipv6"]
CONTROL = "-s /var/lib/bird.ctl"


def build_site(machine, folder, rules, protocols):
    admin, r1, r2, cell = (without_ipv6(machine.node(name)) for name in ("admin", "r1", "r2", "cell"))
    r1.connect("wan", r2, "wan")
    for own, router, host, network, last in ((1, r1, admin, "10.0.9", 5), (2, r2, cell, "10.0.2", 21)):
        router.connect("lan", host, "eth0")
        host.ip(f"address add {network}.{last}/24 dev eth0", f"route add default via {network}.1")
        for setting in ("addr_gen_mode=1", "keep_addr_on_down=1", "disable_ipv6=0"):
            name, value = setting.split("=")
            router.write(f"/proc/sys/net/ipv6/conf/wan/{name}", value.encode())
        router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        router.ip(
            f"address add {network}.1/24 dev lan",
            *(f"address add {one} dev wan" for one in (f"10.0.5.{own}/24", f"fd00:5::{own}/64", f"fe80::{own}/64")),
        )
        router.write("/var/lib/bird.conf", protocols.format(own=own, other=3 - own).encode())
        router.start(f"bird -f -c /var/lib/bird.conf {CONTROL}")
    site = Fleet(Domain(folder, POLICY.format(rules=rules)), admin, {"r1": r1, "r2": r2, "cell": cell})
    site.start(CONTROLLER)
    assert wait_until(lambda: has_route(r1, "10.0.2.0") and has_route(r2, "10.0.9.0"), 30)
    for name in ("r1", "r2", "cell"):
        site.enrol(name)
    assert wait_until(site.are_current, 30)
    return site


def has_route(router, network):
    return network in router.run("ip route")


def miss_a_rekey(site):
    r1, r2 = site.nodes["r1"], site.nodes["r2"]
    r1.ip("link set dev wan down")
    assert wait_until(lambda: not has_route(r2, "10.0.9.0"))
    site.domain.run("rekey")
    assert wait_until(lambda: [epoch["epoch"] for epoch in r1.show()["epochs"]] == [2], 30)
    assert [epoch["epoch"] for epoch in r2.show()["epochs"]] == [1]
    r1.ip("link set dev wan up", "address replace fe80::1/64 dev wan")


def learnt(router, other):
    """The tables that have the other router's route, and how many sessions of BFD are up."""
    routes = {table: router.run(f"birdc {CONTROL} show route table {table}") for table in TABLES}
    known = [table for table in TABLES if f"10.7.{other}.0" in routes[table] or f"fd07:{other}::" in routes[table]]
    return known, router.run(f"birdc {CONTROL} show bfd sessions").count(" Up ")


def test_a_site_that_has_missed_a_rekey_comes_back_by_itself(native, tmp_path):
    site = build_site(native, tmp_path, RULES, OSPF + OTHERS)
    r1, r2, cell = (site.nodes[name] for name in ("r1", "r2", "cell"))
    miss_a_rekey(site)
    assert wait_until(site.are_current, 60), site.status()
    sink = r1.socket("10.0.5.1", port=5000)
    cell.socket("10.0.2.21").sendto(b"back", ("10.0.5.1", 5000))
    assert sink.receive_all(1) == [b"back"]
    assert wait_until(lambda: learnt(r1, 2) == learnt(r2, 1) == (TABLES, 2), 30), (learnt(r1, 2), learnt(r2, 1))


@pytest.mark.parametrize(("flags", "sender", "copies"), [(0, B4, 1), (0, A4, 0), (ENCRYPTED, B4, 0)])
def test_routing_that_a_clear_flow_permits_too_leaves_both_ways(wiring, flags, sender, copies):
    wire, bfd = wiring(), b"\x20\xc0\3\x18" + bytes(20)
    wire.load(
        SEALED,
        flows=[flow(B4, A4, 17, 0, ANY_PORT | flags)],
        legacy={"bfd": UNLIMITED, "udp/4789": UNLIMITED},
        settings={"legacy_senders": {"bfd": [packed(sender)]}},
    )
    source = wire.host.socket(B4, socket.SOCK_DGRAM)
    for port in (4784, 4789):
        source.sendto(bfd, (A4, port))
    frames = [frame for frame in wire.tap.receive_all(2 + copies) if frame[12:14] == b"\x08\0"]
    assert [frame[23] for frame in frames] == [17] * copies + [253] * 2
    assert all(frame.endswith(bfd) for frame in frames[:copies])
