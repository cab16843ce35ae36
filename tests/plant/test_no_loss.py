"""Keys change under real traffic."""

import itertools
import json
import signal
import time

import pytest

from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support import CRASH
from support.sites import ACROSS, CRYPTO, FAR, HOSTS, NEAR, POLICY, Site, cabled

IMPATIENT = POLICY.replace("2m", "4s")
ENCRYPTING = IMPATIENT.replace("502]", "502], encrypt: true") + "crypto: {suite: siphash-chacha20}"
DRAINING = POLICY.replace("0.05s", "1s")


@pytest.fixture(scope="module")
def machines(native_machine):
    with cabled(native_machine) as made:
        yield made


@pytest.fixture
def site(machines, tmp_path):
    with machines[0].scope(), machines[2].scope():
        yield Site(machines, tmp_path)


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
def test_a_node_sleeps_through_ten_rekeys_and_wakes_in_1970(site):
    site.domain.apply(IMPATIENT, "--wait")
    site.kill("sensor")
    site.nodes["sensor"].run(CRASH)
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


@pytest.mark.long
def test_both_halves_of_a_partition_keep_working_and_rejoin(site):
    """The far half also misses the end of encryption, and of its suite."""
    site.domain.apply(ENCRYPTING, "--wait")
    site.delay(*FAR)
    with site.losing_nothing(NEAR, FAR):
        # The cut comes in the middle of a rekey, which plc has heard of and sensor has not.
        site.kill("sensor")
        site.domain.run("rekey")
        assert wait_until(lambda: len(site.nodes["plc"].show()["epochs"]) == 2)
        site.cables.ip("link set dev tap1 nomaster")
        site.start("sensor")
        site.domain.run("status", "--wait")
        site.domain.apply(IMPATIENT, "--wait")
        site.domain.run("rekey", "--wait")
        assert [site.nodes[name].show()["epochs"][0]["epoch"] for name in HOSTS] == [5, 5, 2, 2]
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
