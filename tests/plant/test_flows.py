"""`hopper flows` against the packets that were sent.

far ── edge ── switch ── cell ── plc, drive
     admin, scada, ups ┘
"""

import contextlib
import json
import signal
import socket
import struct
from collections import Counter

import pytest
from scapy.layers.l2 import Ether

from hopper.state import state_at
from hopper.state.flows import counters, ledger
from hopper.state.flows.ledger import Count
from lab import boot
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support import SERIES
from support.cells import mac_of
from support.outskirts import Outskirts
from support.topology import without_ipv6

GROUP, PROFINET, UDP_SEGMENT = "239.192.1.1", 0x8892, 103
NODES = "scada", "cell", "edge"
POLICY = f"""\
controller: {{host: admin, drain: 0.05s}}
legacy: [arp, igmp, nd, mld]
delegates:
  cell: {{inside: "to-*", outside: outside, address: 10.0.0.2, isolate: true}}
  edge: {{inside: wan0, outside: outside}}
hosts:
  admin: {{addresses: 10.0.0.5}}
  edge: {{addresses: 10.0.0.254}}
  scada: {{addresses: [10.0.0.1, "fd00::1"], mac: "{mac_of("scada")}"}}
  plc: {{addresses: [10.0.0.21, "fd00::21"], mac: "{mac_of("plc")}", via: cell, port: to-plc}}
  drive: {{addresses: 10.0.0.22, mac: "{mac_of("drive")}", via: cell, port: to-drive}}
  ups: {{addresses: 10.0.0.40, unmanaged: true}}
networks:
  office: {{prefixes: [10.8.0.0/16], via: edge}}
multicast:
  io: {{address: {GROUP}, members: [plc, drive]}}
flows:
  - {{from: scada, to: plc, services: [udp/5000-5001], reason: replies}}
  - {{from: plc, to: scada, services: [udp/6000], reply: false, encrypt: true, reason: pieces}}
  - {{from: scada, to: drive, services: [udp/any], reply: false, reason: segments}}
  - {{from: scada, to: io, services: [udp/2222], reply: false, reason: group}}
  - {{from: scada, to: plc, services: [profinet], reason: frames}}
  - {{from: plc, to: drive, services: [udp/7000], reason: inside}}
  - {{from: drive, to: plc, services: [ethercat], reply: false, reason: frames inside}}
  - {{from: [scada, plc], to: ups, services: [udp/160-161], reason: unmanaged}}
  - {{from: office, to: scada, services: [udp/4840], reply: false, reason: network}}
  - {{from: edge, to: scada, services: [udp/4840], reply: false, reason: masqueraded}}
  - {{from: scada, to: plc, services: [tcp/502], reason: idle}}
"""


class Site(Outskirts):
    """`sent` has what has been sent, by the rule's reason."""

    def __init__(self, machine, folder, stack, series):
        super().__init__(machine, folder, POLICY)
        self.sent, self._sockets = Counter(), {}
        self.delegate("cell").ip("address add 10.0.0.2/24 dev bridge")
        self.host("admin", "10.0.0.5")
        self.host("ups", "10.0.0.40")
        self.host("plc", "10.0.0.21", "fd00::21", behind="cell")
        self.host("drive", "10.0.0.22", behind="cell")
        self.masquerade("outside")
        if series:
            self._put_scada_in(stack.enter_context(boot.guest(series, cpus=2, beside=self.switch, taps=["guest"])))
        else:
            self.host("scada", "10.0.0.1", "fd00::1")
        self.fleet = Fleet(self.domain, self.nodes["admin"], self.nodes)
        self.fleet.start(CONTROLLER)
        for name in NODES:
            self.fleet.enrol(name)
        assert wait_until(self.fleet.are_current)
        assert self.nodes["scada"].show()["host"]["datapath"] == ("module" if series else "bpf")

    def _put_scada_in(self, guest):
        scada = self.nodes["scada"] = guest.node("scada")
        self.addresses["scada"] = "10.0.0.1", "fd00::1"
        self.switch.ip("link set dev guest up master bridge")
        without_ipv6(guest.root).run("modprobe hopper")
        guest.root.ip("link add name uplink up type bridge mcast_snooping 0", "link set dev eth0 up master uplink")
        guest.root.connect("scada", scada, "eth0", "master uplink", f"address {mac_of('scada')}")
        scada.ip("address add 10.0.0.1/24 dev eth0", "address add fd00::1/64 dev eth0")

    def _socket(self, name, address, port=0):
        if (name, address, port) not in self._sockets:
            self._sockets[name, address, port] = self.nodes[name].socket(address, port=port)
        return self._sockets[name, address, port]

    def _note(self, reason, *sizes):
        self.sent.update({(reason, "packets"): len(sizes), (reason, "bytes"): sum(sizes)})

    def _datagrams(self, reason, source, sink, sizes, answered=False):
        for size in sizes:
            source.sendto(bytes(size), sink.getsockname())
            payload, origin = sink.recvfrom(1 << 16)
            self._note(reason, 8 + len(payload))
            if answered:
                sink.sendto(b"done", origin)
                self._note(reason, 8 + len(source.recv(99)))

    def _frames(self, reason, sender, receiver, ether_type, count):
        near, far = (self.nodes[name].tap("eth0", ether_type) for name in (sender, receiver))
        near.send_all([bytes(Ether(src=mac_of(sender), dst=mac_of(receiver), type=ether_type)) + bytes(50)] * count)
        assert len(far.receive_all(count)) == count
        self._note(reason, *[50] * count)

    def talk(self):
        def at(name, port=0, family=0):
            return self._socket(name, self.addresses[name][family], port)

        self._datagrams("replies", at("scada"), at("plc", 5000), [10, 3000], answered=True)
        self._datagrams("replies", at("scada", 0, 1), at("plc", 5001, 1), [0, 4000], answered=True)
        self._datagrams("pieces", at("plc"), at("scada", 6000), [1472, 9000, 7])
        self._datagrams("inside", at("plc"), at("drive", 7000), [30, 2500], answered=True)
        self._datagrams("unmanaged", at("scada"), at("ups", 161), [40, 41], answered=True)
        self._datagrams("unmanaged", at("plc"), at("ups", 160), [42], answered=True)
        for source in ("10.8.1.1", "10.8.2.2"):
            self._datagrams("network", self._socket("far", source), at("scada", 4840), [60])
            self._note("masqueraded", 68)
        self._frames("frames", "scada", "plc", PROFINET, 3)
        self._frames("frames", "plc", "scada", PROFINET, 2)
        self._frames("frames inside", "drive", "plc", 0x88A4, 4)
        for reason, name, port in (("segments", "drive", 999), ("unmanaged", "ups", 160)):
            sink, option = at(name, port), (socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", 1000))
            at("scada").sendmsg([bytes(4500)], [option], 0, sink.getsockname())
            self._note(reason, *(8 + len(one) for one in sink.receive_all(5)))
        members = [self.nodes[name].socket(GROUP, port=2222) for name in ("plc", "drive")]
        for member in members:
            member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(GROUP) + bytes(4))
        at("scada").send_all([b"cyclic"] * 6, (GROUP, 2222))
        for member in members:
            assert len(member.receive_all(6)) == 6
            member.close()
        self._note("group", *[14] * 6)

    def shown(self):
        rules = self.domain.json("flows")["rules"]
        return +Counter({(rule["reason"], unit): rule[unit] for rule in rules for unit in ("packets", "bytes")})

    def disagreements(self):
        """The flows whose counters differ, between the two ends or between a delegate's inside and outside."""
        with contextlib.closing(state_at(str(self.domain.state)).board()) as board:
            ledgers = list(map(ledger.decode, board.read(ledger.KIND).values()))
        views = {}
        for one in ledgers:
            for name, count in one.counts.items():
                flow, way = counters.read_name(name)
                views.setdefault(flow, {})[one.node, way] = Count.unpack(count)[:2]
        return {flow: seen for flow, seen in views.items() if len(set(seen.values())) > 1}


@pytest.mark.parametrize("series", [None, pytest.param(SERIES[-1], marks=pytest.mark.long)], ids=["bpf", "module"])
def test_flows_agrees_with_what_was_sent_through_rekeys_and_restarts(native, tmp_path, series):
    with contextlib.ExitStack() as stack:
        site = Site(native, tmp_path, stack, series)
        fleet, admin = site.fleet, site.nodes["admin"]
        follower = admin.start(f"hopper flows --follow --json --host ups --state {site.domain.state}", "rules")
        site.talk()
        site.domain.run("rekey", "--wait")
        site.talk()
        assert wait_until(lambda: site.shown() == site.sent, 30), (site.shown(), site.sent)

        fleet.kill(CONTROLLER)
        fleet.kill(restarted := "scada" if series else "cell")
        site.talk()
        fleet.start(restarted)
        fleet.start(CONTROLLER)
        assert wait_until(lambda: site.shown() == site.sent and not site.disagreements(), 30), site.disagreements()
        assert site.shown() == site.sent

        answer = site.domain.json("flows", "--unused", "0.5s", "--service", "tcp/any")
        assert ([rule["reason"] for rule in answer["rules"]], answer["undecided"]) == (["idle"], [])
        assert site.domain.json("flows", "--unused", "30d")["rules"] == []
        wanted = f'"packets": {site.sent["unmanaged", "packets"]},'
        assert wait_until(lambda: wanted in admin.output_of(follower), 30)
        lines = admin.finish(follower, signal.SIGTERM)[1].splitlines()
        assert {rule["reason"] for line in lines for rule in json.loads(line)["rules"]} == {"unmanaged"}
