"""The plant's machines and cables, with no HOPPER.

office ─┬ edge ── r1 ── r2 ── field ─┬ services
cloud ──┘         │                  └ cell ── plc-1, plc-2, hvac, laptop
               control ── admin, scada-a, scada-b, ups, historian ── container
"""

import json

from lab.machine import wait_until
from support.topology import without_ipv6

FLOATING, CONTAINER, EDGE_WAN = "10.0.1.12", "172.17.0.2", "203.0.113.2"
POOL, BROADCAST = ("10.0.2.100", "10.0.2.150"), "10.0.2.255"
PUBLISHED_PORT = 1883
# What each machine is plugged into, and its address. The laptop has none until it asks.
MACHINES = {
    "admin": ("control", "10.0.1.5"),
    "scada-a": ("control", "10.0.1.10"),
    "scada-b": ("control", "10.0.1.11"),
    "historian": ("control", "10.0.1.20"),
    "ups": ("control", "10.0.1.40"),
    "services": ("field", "10.0.2.53"),
    "plc-1": ("cell", "10.0.2.21"),
    "plc-2": ("cell", "10.0.2.22"),
    "hvac": ("cell", "10.0.2.23"),
    "laptop": ("cell", None),
    "office": ("edge", "10.8.77.7"),
    "cloud": ("edge", "203.0.113.7"),
    "container": ("historian", CONTAINER),
}
AT = {name: address for name, (_, address) in MACHINES.items()}
SWITCHES = ("control", "field")
_ROUTERS = ("r1", "r2", "edge")
_GATEWAYS = {"office": "10.8.77.1", "cloud": EDGE_WAN, "container": "172.17.0.1"}

_BIRD = """\
router id 10.0.5.{number};
protocol device {{ scan time 1; }}
protocol kernel {{ ipv4 {{ export all; }}; }}
protocol direct {{ ipv4; interface "lo"; }}
protocol static {{ ipv4; {static} }}
protocol ospf v2 {{
    ipv4 {{ export all; }};
    area 0 {{
        interface "trunk" {{ type ptp; hello 1; dead 10; retransmit 2; }};
        interface "lan", "edge" {{ stub; }};
    }};
}}
"""
_NAT = """\
table ip nat {{
    chain in {{ type nat hook prerouting priority -100; {inward} }}
    chain out {{ type nat hook postrouting priority 100; {outward} masquerade; }}
}}
"""


class Plant(dict):
    """The nodes, by name."""

    def __init__(self, machine):
        for name in (*SWITCHES, *_ROUTERS, "cell", *MACHINES):
            self[name] = without_ipv6(machine.node(name))
            self[name].ip("link set dev lo up")
            # A scan would use up the errors that traceroute needs next.
            self[name].write("/proc/sys/net/ipv4/icmp_ratelimit", b"0")
        for name in (*SWITCHES, "cell"):
            self[name].ip("link add name bridge up type bridge mcast_snooping 0")
        for name in (*_ROUTERS, "historian"):
            self[name].write("/proc/sys/net/ipv4/ip_forward", b"1")
        self._lay_backbone()
        for name, (uplink, address) in MACHINES.items():
            self._plug_in(name, uplink, address)
        publish = f"ip daddr {AT['historian']} tcp dport {PUBLISHED_PORT} dnat to {CONTAINER};"
        self._translate("historian", f"ip saddr {CONTAINER} oifname != to-container", publish)
        self._translate("edge", "oifname to-cloud")

    def _lay_backbone(self):
        r1, r2, edge, cell = (self[name] for name in (*_ROUTERS, "cell"))
        self["control"].connect("r1", r1, "lan", "master bridge")
        self["field"].connect("r2", r2, "lan", "master bridge")
        self["field"].connect("cell", cell, "outside", "master bridge")
        r1.connect("trunk", r2, "trunk")
        r1.connect("edge", edge, "outside")
        r1.ip(*(f"address add 10.0.{net}.1/24 dev {port}" for net, port in ((1, "lan"), (5, "trunk"), (9, "edge"))))
        r2.ip("address add 10.0.2.1/24 dev lan", "address add 10.0.5.2/24 dev trunk")
        edge.ip("address add 10.0.9.2/24 dev outside", "route add 10.0.0.0/16 via 10.0.9.1")
        cell.ip("link set dev outside master bridge", "address add 10.0.2.2/24 dev bridge")
        cell.ip("route add default via 10.0.2.1")
        for number, router, static in ((1, r1, "route 0.0.0.0/0 via 10.0.9.2;"), (2, r2, "")):
            router.write("/var/lib/bird.conf", _BIRD.format(number=number, static=static).encode())
            router.start("bird -f -c /var/lib/bird.conf -s /var/lib/bird.ctl")

    def _plug_in(self, name, uplink, address):
        gateway = _GATEWAYS.get(name)
        self[uplink].connect(f"to-{name}", self[name], "eth0", "" if gateway else "master bridge")
        if gateway:
            self[uplink].ip(f"address add {gateway}/24 dev to-{name}")
        if address:
            gateway = gateway or f"{address.rpartition('.')[0]}.1"
            self[name].ip(f"address add {address}/24 broadcast + dev eth0", f"route add default via {gateway}")

    def _translate(self, name, outward, inward=""):
        self[name].write("/var/lib/nat.nft", _NAT.format(inward=inward, outward=outward).encode())
        self[name].run("nft -f /var/lib/nat.nft")

    def wait_for_routes(self):
        assert wait_until(lambda: self.has_route("r1", "10.0.2.0/24") and self.has_route("r2", "default"))

    def has_route(self, name, prefix):
        return f"{prefix} via" in self[name].run("ip route")

    def addresses(self, name):
        """Those that it has on its cables now."""
        ports = json.loads(self[name].run("ip -j -4 address"))
        return [one["local"] for port in ports if port["ifname"] != "lo" for one in port["addr_info"]]

    def active_half(self):
        """The name of the one that has the floating address, unless both or neither have."""
        halves = [name for name in ("scada-a", "scada-b") if FLOATING in self.addresses(name)]
        return halves[0] if len(halves) == 1 else None
