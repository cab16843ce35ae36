"""Set-ups in which frames could go around the verifier, jumbo frames, and a pair of VRRP routers."""

import socket

import pytest

from lab.domain import Domain
from lab.machine import wait_until
from support import SERIES, flipped, tagged, udp
from support.control import controlled
from support.hopperd import HELD, Site, attached, soon, start
from support.topology import bridge, without_ipv6

JUMBO = tagged(udp(payload=bytes(9000 + 14 - len(tagged(udp(payload=b""))))))


@pytest.mark.parametrize("raised_later", [False, True])
def test_jumbo_frames_are_checked_to_the_last_byte(native, raised_later):
    node, near, far = bridge(native, attach=False)
    if raised_later:
        # A veth with a native program caps its peer's MTU for good.
        node.attach("near", mode="xdpgeneric")
        daemon = start(node, controlled(HELD, interfaces=["near"]))
    for end, name in ((near.node, "eth0"), (far.node, "eth0"), (node, "near"), (node, "far")):
        end.ip(f"link set {name} mtu 9000")
    if raised_later:
        assert soon(lambda: "changed to xdp.frags on near" in node.output_of(daemon))
        assert "detached" not in node.output_of(daemon)
    else:
        assert "attached to near in native mode" in node.output_of(start(node, controlled(HELD)))
    near.send_all([flipped(JUMBO, -1), JUMBO])
    assert (len(JUMBO), far.receive_all(1), node.drops()) == (9014, [JUMBO], {"bad_tag": 1})


def test_a_bridge_means_its_ports_and_an_unchecked_one_is_reported(native):
    site = Site(native)
    site.node.ip("link add br0 type bridge", *(f"link add a{n} master br0 type veth peer b{n}" for n in (0, 1)))
    assert (site.offer(HELD, interfaces=["eth0", "br0"]).problem, attached(site.node)) == ("", {"eth0", "a0", "a1"})
    site.node.ip("link add a2 master br0 type veth peer b2")
    assert soon(lambda: "a2" in attached(site.node))
    problem = site.offer(HELD, interfaces=["eth0", "a[01]"]).problem
    assert problem == "the bridge br0 is checked at a1, but frames enter it unchecked at a2"
    site.node.ip("link set a2 nomaster")
    site.controller.report(lambda report: not report.problem)


def test_vlan_stripping_is_turned_off_and_stays_off(native):
    node = bridge(native, attach=False)[0]

    def stripping(name):
        return [line for line in node.run(f"ethtool -k {name}").splitlines() if "rx-vlan" in line and ": on" in line]

    start(node, controlled(HELD, interfaces=["near"]))
    assert (len(stripping("near")), len(stripping("far"))) == (0, 2)
    node.attempt("ethtool -K near rxvlan on")
    assert soon(lambda: not stripping("near"))


def test_ports_that_carry_no_tags_never_get_the_verifier(native):
    node = native.node("delegate")
    node.ip("link add hopper0 type veth peer hopper1", "link add cell type veth peer other")
    node.attach("cell")
    start(node, controlled(HELD, interfaces=["*"], inside=["cell"]))
    assert attached(node) == {"other"}


def test_vlans_and_bonds_are_checked_where_frames_enter(booted):
    with booted(SERIES[-1])[0].scope() as guest:
        node = guest.node("router")
        node.ip(
            *(f"link add bond{n} type bond" for n in (0, 1)),
            *(f"link add a{n} master bond{n // 2} type veth peer b{n}" for n in range(4)),
            "link add br0 type bridge",
            "link add link bond0 name vlan7 master br0 type vlan id 7",
        )
        start(node, controlled(HELD, interfaces=["br0", "a2"]))
        assert attached(node) == {"a0", "a1", "a2", "a3"}


KEEPALIVED = """
vrrp_instance {name} {{
    interface {name}
    version 3
    virtual_router_id {number}
    priority {priority}
    advert_int 0.2
    virtual_ipaddress {{
        10.0.{number}.1/24
    }}
}}
"""
PLANT = """\
version: 1
domain: plant
legacy: [arp, vrrp]
hosts:
  scada: {addresses: 10.0.1.10}
  plc: {addresses: 10.0.2.10}
forwarders:
  first: {}
  second: {}
flows:
  - {from: scada, to: plc, services: tcp/502}
"""


def test_a_connection_survives_the_failover_of_a_vrrp_router(native, tmp_path):
    domain = Domain(tmp_path, PLANT)
    switch, scada, plc, first, second = (
        without_ipv6(native.node(name)) for name in ("switch", "scada", "plc", "first", "second")
    )
    for number, (name, host) in enumerate((("scada", scada), ("plc", plc)), 1):
        switch.ip(f"link add lan{number} up type bridge mcast_snooping 0")
        switch.connect(name, host, "eth0", f"master lan{number}")
        host.ip(f"address add 10.0.{number}.10/24 dev eth0", f"route add default via 10.0.{number}.1")
        start(host, domain.bundle(name))
    for place, (name, router) in enumerate((("first", first), ("second", second))):
        settings = ""
        for number in (1, 2):
            switch.connect(f"{name}{number}", router, f"lan{number}", f"master lan{number}")
            router.ip(f"address add 10.0.{number}.{2 + place}/24 dev lan{number}")
            settings += KEEPALIVED.format(name=f"lan{number}", number=number, priority=200 - place * 100)
        router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        router.write("/var/lib/keepalived.conf", settings.encode())
        start(router, domain.bundle(name))
        # Its own PID namespace takes keepalived's child along when the node goes.
        router.start(
            "unshare --pid --kill-child keepalived -nlGP -f /var/lib/keepalived.conf"
            " -p /var/lib/main.pid -r /var/lib/vrrp.pid",
            ready="Entering",
        )

    def addresses_of(router):
        return router.run("ip -o address").count(".1/24")

    # The second stays a backup only if the first's advertisements pass its verifier.
    assert wait_until(
        lambda: second.show()["admitted"] > 30 and (addresses_of(first), addresses_of(second)) == (2, 0), 30
    )
    listener = plc.socket("10.0.2.10", socket.SOCK_STREAM, 502)
    listener.listen()
    client = scada.socket("10.0.1.10", socket.SOCK_STREAM)
    client.connect(("10.0.2.10", 502))
    server = listener.accept()
    assert client.stream_to(server, 20000)
    assert first.show()["passed"] > 15
    switch.ip("link set first1 nomaster", "link set first2 nomaster")
    assert client.stream_to(server, 20000)
    assert server.stream_to(client, 20000)
    assert (addresses_of(second), second.show()["passed"] > 30) == (2, True)
