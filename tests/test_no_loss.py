"""Keys change under real traffic. The hosts run the module in a guest, and the router and the controller run here.

scada, historian ── near ── router ── far ── plc, sensor
"""

import contextlib
import itertools
import json
import signal
import socket
import time

import pytest

from hopper import store
from lab import boot, load
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until

HOSTS = {"scada": "10.0.1.10", "historian": "10.0.1.20", "plc": "10.0.2.21", "sensor": "10.0.2.31"}
POLICY = f"""\
version: 1
domain: plant
controller: {{host: admin, patience: 2m, drain: 0.05s}}
legacy: [arp]
hosts:
  admin: {{addresses: 10.0.9.5}}
{"".join(f"  {name}: {{addresses: {address}}}{chr(10)}" for name, address in HOSTS.items())}
forwarders:
  router: {{address: 10.0.9.1}}
flows:
  - {{from: scada, to: [plc, historian], services: [udp/any, tcp/502]}}
  - {{from: sensor, to: plc, services: [udp/any, tcp/502]}}
"""
IMPATIENT = POLICY.replace("2m", "4s")
DRAINING = POLICY.replace("0.05s", "1s")
ACROSS, NEAR, FAR = ("scada", "plc"), ("scada", "historian"), ("sensor", "plc")
CRYPTO = [
    "{}",
    "{suite: speck-blake3, macs: 4}",
    "{macs: 32, mac_bytes: 4}",
    "{suite: speck-blake3, macs: 3, mac_bytes: 7}",
]


@pytest.fixture(scope="module")
def machines(native_machine):
    with native_machine.scope(), contextlib.ExitStack() as stack:
        cables = native_machine.node("cables")
        guest = stack.enter_context(boot.guest("6.12", options="panic_on_warn=1", beside=cables, taps=["tap0", "tap1"]))
        guest.root.run("modprobe hopper")
        for node, port in ((guest.root, "eth"), (cables, "tap")):
            node.write("/proc/sys/net/ipv6/conf/all/disable_ipv6", b"1")
            for side in (0, 1):
                node.ip(
                    f"link add name switch{side} up type bridge", f"link set dev {port}{side} up master switch{side}"
                )
        yield native_machine, cables, guest


class Site(Fleet):
    def __init__(self, machines, folder, policy=POLICY):
        native, self.cables, self.guest = machines
        self.listeners, self.ports = {}, itertools.count(5000)
        admin, router = native.node("admin"), native.node("router")
        for node in (admin, router):
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        router.connect("admin", admin, "eth0")
        admin.ip("address add 10.0.9.5/24 dev eth0", "route add default via 10.0.9.1")
        router.run("ip address add 10.0.9.1/24 dev admin; echo 1 >/proc/sys/net/ipv4/ip_forward")
        for side, port in enumerate(("near", "far")):
            self.cables.connect(f"{port}{next(_NUMBERS)}", router, port, f"master switch{side}")
            router.ip(f"address add 10.0.{side + 1}.1/24 dev {port}")
        super().__init__(Domain(folder, policy), admin, {"router": router, **{name: self.host(name) for name in HOSTS}})
        self.start(CONTROLLER)
        for name in ("router", *HOSTS):
            self.enrol(name)
        assert wait_until(self.are_current)

    def host(self, name):
        node, network = self.guest.node(name), int(HOSTS[name].split(".")[2])
        node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        peer = f"peer name eth0 address 02:00:00:00:00:{HOSTS[name][-2:]} netns {node.namespace}"
        self.guest.root.run(f"ip link add port{next(_NUMBERS)} up master switch{network - 1} type veth {peer}")
        node.ip(
            "link set dev eth0 up", f"address add {HOSTS[name]}/24 dev eth0", f"route add default via 10.0.{network}.1"
        )
        return node

    def datagrams(self, sender, receiver, port=0):
        sink = self.nodes[receiver].socket(HOSTS[receiver], port=port)
        source = self.nodes[sender].socket(HOSTS[sender])
        source.connect(sink.getsockname())
        return source, sink

    def stream(self, sender, receiver):
        listener = self.listeners.get(receiver)
        if not listener:
            listener = self.listeners[receiver] = self.nodes[receiver].socket(HOSTS[receiver], socket.SOCK_STREAM, 502)
            listener.listen()
        source = self.nodes[sender].socket(HOSTS[sender], socket.SOCK_STREAM)
        source.connect((HOSTS[receiver], 502))
        return source, listener.accept()

    def delay(self, sender, receiver):
        """Packets on this path take 0.6 s, so that the sender's reports overtake them."""
        self.nodes[sender].run(
            "tc qdisc add dev eth0 root handle 1: prio; tc qdisc add dev eth0 parent 1:3 netem delay 600ms;"
            f"tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {HOSTS[receiver]} flowid 1:3"
        )

    @contextlib.contextmanager
    def losing_nothing(self, *paths):
        """UDP and TCP on each path, in messages that take two packets."""
        pairs = [pair for path in paths for pair in (self.datagrams(*path, port=next(self.ports)), self.stream(*path))]
        running = self.guest.call(load.start, [(a.handle, b.handle) for a, b in pairs], 0.02 * len(paths), 1600)
        try:
            yield
        finally:
            tallies = self.guest.call(load.stop, running)
        assert [tally.sent - tally.arrived for tally in tallies] == [0] * len(pairs), self.drops()
        assert min(tally.sent for tally in tallies) > 10

    def drops(self):
        nodes = {name: node for name, node in self.nodes.items() if name != CONTROLLER}
        return {(name, reason): count for name, node in nodes.items() for reason, count in node.drops().items()}

    def step(self):
        with store.transaction(self.domain.state) as state:
            return state.require().step


_NUMBERS = itertools.count()


@pytest.fixture
def site(machines, tmp_path):
    with machines[0].scope(), machines[2].scope():
        yield Site(machines, tmp_path)


def test_a_hundred_rekeys_with_changes_crashes_and_upgrades(site):
    crashes = list(itertools.product((CONTROLLER, "router", "scada", "plc"), ("learn", "switch", None)))
    programs = set()
    with site.losing_nothing(ACROSS):
        for number in range(100):
            if number % 10 == 5:
                policy = POLICY if number < 50 else POLICY.replace("udp/any", "udp/5000-5002")
                site.domain.apply(f"{policy}crypto: {CRYPTO[(number // 10 + 1) % len(CRYPTO)]}")
            else:
                site.domain.run("rekey")
            if number % 8 == 0 and crashes:
                name, step = crashes.pop()
                deadline = time.monotonic() + 30
                while site.step() != step and time.monotonic() < deadline:
                    time.sleep(0.002)
                site.kill(name)
                site.start(name)
                programs.add(json.loads(site.nodes["router"].run("ip -j link show far"))[0]["xdp"]["prog"]["id"])
            site.domain.run("status", "--wait", "3m")
    # While the controller is dead, its kernel answers the nodes with ICMP errors.
    assert (site.drops().keys() - {("router", "untagged")}, len(programs)) == (set(), 4)
    assert site.nodes["plc"].show()["epochs"][0]["epoch"] == 101


def test_a_slow_node_and_a_lossy_channel(site):
    for hook in ("input", "output"):
        chain = f"chain lossy_{hook} {{ type filter hook {hook} priority 0; numgen random mod 100 < 30 drop; }}"
        site.nodes[CONTROLLER].run(f"nft 'table inet faults {{ {chain}; }}'")
    with site.losing_nothing(ACROSS, FAR):
        for crypto in CRYPTO[1:]:
            site.domain.apply(f"{POLICY}crypto: {crypto}")
            while site.step():
                site.signal("plc", signal.SIGSTOP)
                time.sleep(1.5)
                site.signal("plc", signal.SIGCONT)
                time.sleep(0.2)
        site.domain.run("status", "--wait")
    assert site.drops() == {}


def test_packets_on_their_way_outlast_a_rekey_a_narrowed_flow_and_the_stages(site):
    # Stages would wait for admin, which is not enrolled.
    narrowed = DRAINING.replace("udp/any", "udp/5000-5002").replace("10.0.9.5}", "10.0.9.5, stage: enforce}")
    site.domain.apply(DRAINING, "--wait")
    site.delay(*ACROSS)
    with site.losing_nothing(ACROSS):
        site.domain.run("rekey", "--wait")
        for stage in ("enforce", "accept", "enforce"):
            site.domain.apply(f"{narrowed}stage: {stage}", "--wait", "1m")
    assert site.drops() == {}


def test_a_node_sleeps_through_ten_rekeys_and_wakes_in_1970(site):
    site.domain.apply(IMPATIENT, "--wait")
    site.kill("sensor")
    # A power cut leaves the files, and nothing in the kernel.
    site.nodes["sensor"].run("cd /var/lib; cp -a hopper kept; hopperctl unload; rm -r hopper; mv kept hopper")
    with site.losing_nothing(ACROSS):
        for _ in range(10):
            site.domain.run("rekey", "--wait")
        site.guest.root.run("date -s @1000")
        site.start("sensor")
        assert wait_until(site.are_current)
    site.guest.root.run(f"date -s @{time.time():.0f}")
    source, sink = site.datagrams("sensor", "plc")
    source.send(b"awake")
    assert sink.recv(9) == b"awake"


def test_both_halves_of_a_partition_keep_working_and_rejoin(site):
    site.domain.apply(IMPATIENT, "--wait")
    site.delay(*FAR)
    with site.losing_nothing(NEAR, FAR):
        # The cut comes in the middle of a rekey, which plc has heard of and sensor has not.
        site.kill("sensor")
        site.domain.run("rekey")
        assert wait_until(lambda: len(site.nodes["plc"].show()["epochs"]) == 2)
        site.cables.ip("link set dev tap1 nomaster")
        site.start("sensor")
        site.domain.run("status", "--wait")
        for _ in range(2):
            site.domain.run("rekey", "--wait")
        assert [site.nodes[name].show()["epochs"][0]["epoch"] for name in HOSTS] == [4, 4, 1, 1]
        site.domain.apply(DRAINING, "--wait")
        site.cables.ip("link set dev tap1 master switch1")
        assert wait_until(site.are_current)
    with site.losing_nothing(ACROSS):
        site.domain.run("rekey", "--wait")


def test_a_revoked_host_is_refused_by_its_receivers_and_then_at_the_first_hop(site):
    source, sink = site.datagrams(*ACROSS)

    def dies(node, reason):
        before = site.nodes[node].drops().get(reason, 0)
        source.send(b"stolen keys")
        return wait_until(lambda: site.nodes[node].drops().get(reason, 0) > before, 0.3)

    with site.losing_nothing(FAR):
        site.signal("historian", signal.SIGSTOP)  # holds the rekey at its first step
        assert "flow keys to plc: tcp/502, udp/any" in site.domain.run("revoke", "scada")
        assert wait_until(lambda: dies("plc", "revoked"))
        site.signal("historian", signal.SIGCONT)
        site.domain.run("status", "--wait")
        sink.receive_all()
        assert dies("router", "unknown_epoch")
    assert not sink.receive_all()
    assert site.status()["plc"]["control_epochs"] == [2]


def test_a_spare_takes_over_with_no_controller_and_hands_back(site):
    site.nodes["spare"] = spare = site.host("sensor")
    regular, enrolment = site.nodes["sensor"], site.domain.enrolment("sensor", command="spare")
    site.kill(CONTROLLER)
    spare.ip("link set dev eth0 down")
    site.enrol("spare", enrolment)
    sink = site.nodes["plc"].socket(HOSTS["plc"], port=5000)
    for active, idle in ((regular, spare), (spare, regular), (regular, spare), (spare, regular)):
        idle.ip("link set dev eth0 down")
        active.ip("link set dev eth0 up", "route replace default via 10.0.2.1")
        active.socket(HOSTS["sensor"]).send_all([b"reading"] * 20, (HOSTS["plc"], 5000))
        assert len(sink.receive_all(20)) == 20
    assert "replay" not in site.nodes["plc"].drops()
    site.start(CONTROLLER)
    assert wait_until(
        lambda: any(row["spare"] and row["state"] == "current" for row in site.domain.json("status")["nodes"])
    )


def test_a_node_asks_for_a_flow_and_the_policy_answers(site):
    source, sink = site.datagrams("historian", "plc", port=161)
    with pytest.raises(PermissionError):
        source.send(b"may I")
    denied = ("historian", "no_flow", "historian (10.0.1.20) -> plc (10.0.2.21) udp/161")
    assert wait_until(
        lambda: denied in [(one["node"], one["reason"], one["flow"]) for one in site.domain.json("status")["drops"]]
    )
    site.domain.apply(POLICY + "  - {from: historian, to: plc, services: udp/161}", "--wait")
    source.send(b"now")
    assert sink.recv(9) == b"now"
