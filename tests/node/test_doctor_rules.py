"""The doctor's reading of firewalls, held to what the kernel does with a packet of protocol 253."""

import socket

import pytest

from support.doctor import doctor
from support.topology import without_ipv6

DOCKER = (
    "-P FORWARD DROP; -N DOCKER-USER; -A DOCKER-USER -j RETURN; -A FORWARD -j DOCKER-USER;"
    "-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT;"
    "-A FORWARD -i docker0 ! -o docker0 -j ACCEPT"
)
DOCKER_NAT = (
    "-t nat -N DOCKER; -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER;"
    "-t nat -A DOCKER ! -i docker0 -p tcp --dport 80 -j DNAT --to-destination 172.17.0.2:80;"
    "-t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE"
)


def forward(rules, policy="accept", other="", table="inet t"):
    chain = f"chain f {{ type filter hook forward priority 0; policy {policy}; {rules}; }}"
    return f"nft 'table {table} {{ chain other {{ {other}; }}; {chain}; }}'"


def nat(rules, hook="postrouting"):
    return f"nft 'table ip n {{ chain c {{ type nat hook {hook} priority 0; {rules}; }}; }}'"


def iptables(tool, rules):
    return "; ".join(f"{tool} {rule}" for rule in rules.split(";"))


def both(rules):
    return [iptables(tool, rules) for tool in ("iptables-nft", "iptables-legacy")]


class Path:
    """near ── a router with no keys, and Docker's bridge ── far"""

    def __init__(self, machine):
        self.router, near, far = (without_ipv6(machine.node(name)) for name in ("router", "near", "far"))
        for number, (name, end) in enumerate((("near", near), ("far", far)), 1):
            self.router.connect(name, end, "eth0")
            self.router.ip(f"address add 10.0.{number}.1/24 dev {name}")
            end.ip(f"address add 10.0.{number}.2/24 dev eth0", f"route add default via 10.0.{number}.1")
        self.router.ip("link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0")
        self.router.write("/proc/sys/net/ipv4/ip_forward", b"1")
        self.source = near.socket("10.0.1.2", socket.SOCK_RAW, protocol=253)
        self.sink = far.socket("10.0.2.2", socket.SOCK_RAW, protocol=253)

    def carries(self, patience):
        self.source.sendto(bytes(40), ("10.0.2.2", 0))
        return [packet[12:16] for packet in self.sink.receive_all(1, patience)] == [bytes([10, 0, 1, 2])]

    def complaints(self):
        found = doctor(self.router)
        return [found[check] for check in ("firewall", "nat") if found[check]["status"] != "ok"]


@pytest.mark.parametrize(
    "rules",
    [
        forward('ip protocol 253 counter log prefix "accept it" drop'),
        forward("meta l4proto != { tcp, udp, icmp } reject"),
        forward('ct state established,related accept; tcp dport 502 accept comment "or accept"; iif lo accept', "drop"),
        forward("ct state vmap { established : accept, invalid : drop }; ct status dnat accept", "drop"),
        forward("iifname vmap { near : goto other }", other="udp dport 53 accept; reject"),
        forward("jump other", "drop", other="meta l4proto 250-255 return; accept"),
        forward("ip6 nexthdr 253 accept", "drop"),
        forward("drop") + "; nft 'add table ip last { flags dormant; }'",
        nat("ip saddr 10.0.1.0/24 snat to 10.0.2.1"),
        nat("ip daddr 10.0.2.2 dnat to 10.0.2.9", "prerouting"),
        nat("masquerade") + ";" + forward("ct state new,established accept", "drop"),
        *both(DOCKER),
        *both("-A FORWARD -p 253 -m comment --comment 'no -j ACCEPT' -j REJECT"),
        *both("-t nat -A POSTROUTING -o f+ -j MASQUERADE"),
    ],
)
def test_what_stops_the_packet_is_a_problem_with_a_fix_that_works(native, rules):
    path = Path(native)
    path.router.run(rules)
    assert not path.carries(0.05)
    (finding,) = path.complaints()
    assert finding["status"] == "problem"
    path.router.run(finding["fix"])
    assert path.carries(10)
    assert not path.complaints()


@pytest.mark.parametrize(
    "rules",
    [
        forward("meta l4proto { tcp, 253 } accept", "drop"),
        forward(
            "ct state invalid drop; tcp dport 23 drop; ip saddr 10.0.1.66 drop; meta mark 7 drop; iif docker0 drop"
        ),
        forward("iifname near oifname far accept; ct state established accept", "drop"),
        forward("jump other; drop", other="ct state new accept"),
        forward("jump other", other="meta mark 0 return; drop"),
        forward("iifname docker0 jump { drop; }"),
        forward("drop", table="ip6 t"),
        forward("drop") + "; nft 'add table inet t { flags dormant; }'",
        nat("oifname wan masquerade; meta l4proto tcp masquerade; ip protocol 253 return; masquerade"),
        *both(DOCKER_NAT),
    ],
)
def test_what_lets_it_pass_raises_no_alarm(native, rules):
    path = Path(native)
    path.router.run(rules)
    assert path.carries(10)
    assert not path.complaints()


def test_what_it_cannot_judge_is_a_warning(native):
    path = Path(native)
    path.router.run(forward("meta mark 7 accept", "drop") + ";" + nat("ip saddr 10.9.0.0/16 masquerade"))
    firewall, translation = path.complaints()
    assert (firewall["status"], translation["status"]) == ("warning", "warning")
    assert "unless 'meta mark 0x00000007 accept' takes them first" in firewall["message"]
    path.router.run('mount --bind /dev/null "$(command -v nft)"')
    assert ["cannot look" in finding["message"] for finding in path.complaints()] == [True, True]


def test_an_extension_that_cannot_be_listed_is_a_warning(native):
    path = Path(native)
    path.router.run("iptables-nft -A FORWARD -m conntrack --ctstate NEW -j DROP")
    path.router.run('mount --bind /dev/null "$(command -v iptables-nft)"')
    assert not path.carries(0.05)
    assert "iptables-nft is missing, or failed" in path.complaints()[0]["message"]


@pytest.mark.parametrize("comment", ["Kühl -5".encode(), "Kühl -5".encode("latin-1")])
def test_a_rule_is_quoted_byte_for_byte(native, comment):
    router = Path(native).router
    chain = b'chain f { type filter hook forward priority 0; drop comment "%s"; }' % comment
    router.write("/var/lib/rules", b"table inet t { %s; }\n" % chain)
    router.run("nft -f /var/lib/rules")
    report = bytes.fromhex(router.run("hopperctl doctor --json --for 0s | od -An -v -tx1"))
    assert b"'drop comment \\\"%s\\\"' in chain f" % comment in report
