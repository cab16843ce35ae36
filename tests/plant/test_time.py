"""Flows that expire with no controller, clocks that jump, and states that go back."""

import shutil
import time
import zlib

import pytest

from hopper.bundle import decode, encode
from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support.segment import BY_HAND, POLICY, Segment, expiring
from support.upgrading import install, needs_the_release

DAY = 86400
HOSTS = "scada", "laptop"
SEALED = "crypto: {suite: siphash-chacha20}\n"


def soon(condition):
    return wait_until(condition, 15)


def serial(segment, name="scada"):
    return segment.nodes[name].show()["serial"]


def drops(segment, name):
    """But for the switch's own IGMP."""
    return {reason: count for reason, count in segment.nodes[name].drops().items() if reason != "untagged"}


def alarms(segment, reason):
    return [one["flow"] for one in segment.domain.json("status")["alarms"] if one["reason"] == reason]


def test_senders_and_receivers_each_end_a_flow_while_the_controller_is_down(native, tmp_path):
    segment = Segment(native, tmp_path).follow()
    lines = expiring(5) + expiring(5, "from: plc, to: scada, services: udp/5004")
    segment.domain.apply(POLICY + lines + expiring(DAY, "from: laptop, to: plc, services: udp/5003"), "--wait")
    segment.kill(CONTROLLER)
    # Its keys stay in force, as those of a thief would.
    segment.kill("laptop")
    paths = ("laptop", "scada", 5001), ("laptop", "plc", 5002), ("plc", "scada", 5004)
    assert all(segment.passes(*path) for path in paths)
    assert soon(lambda: all("have expired" in segment.said(name) for name in ("scada", "cell")))
    assert not any(segment.passes(*path) for path in paths)
    assert drops(segment, "scada") == {"revoked": 1}
    assert drops(segment, "cell") == {"revoked": 1, "no_flow": 1}
    assert segment.passes("laptop", "scada", 5000) and segment.passes("laptop", "plc", 5003)
    segment.start("laptop")
    assert not segment.passes("laptop", "scada", 5001) and drops(segment, "laptop") == {"no_flow": 1}
    assert segment.said("scada").count("from the controller") == 2


@pytest.mark.parametrize("hosting", ["6.12", "bpf"], indirect=True)
def test_bundles_carried_by_hand_expire_and_neither_a_reload_nor_a_reboot_revives_a_flow(
    hosting, native_machine, tmp_path
):
    segment = Segment(hosting, tmp_path, SEALED + BY_HAND, HOSTS)
    for name in HOSTS:
        segment.nodes[name].load(segment.domain.bundle(name))
        segment.start(name)
    # Under emulation, trying the flows out takes longer.
    seconds = 4 if hosting is native_machine else 10
    secret = expiring(seconds, "from: laptop, to: scada, services: udp/5004, encrypt: true")
    lasting = expiring(3000 * DAY, "from: laptop, to: scada, services: udp/5005")
    segment.domain.apply(SEALED + BY_HAND + expiring(seconds) + secret + lasting)
    bundles = {name: segment.domain.bundle(name) for name in HOSTS}
    segment.kill("laptop")
    for name in reversed(HOSTS):
        segment.nodes[name].load(bundles[name])

    def passing():
        return [port for port in (5000, 5001, 5004, 5005) if segment.passes("laptop", "scada", port)]

    assert passing() == [5000, 5001, 5004, 5005]
    assert soon(lambda: "have expired" in segment.said("scada"))
    scada = segment.nodes["scada"]
    scada.load(bundles["scada"])
    assert passing() == [5000, 5005] and drops(segment, "scada") == {"revoked": 2}

    # After a reboot, the stored time has another boot's identifier.
    segment.kill("scada")
    path = scada.run("ls /var/lib/hopper/*.time").strip()
    record = scada.read(path)[:8] + b"0" * 36 + scada.read(path)[44:-4]
    scada.write(path, record + zlib.crc32(record).to_bytes(4))
    segment.start("scada")
    segment.nodes["laptop"].load(bundles["laptop"])
    assert passing() == [5000, 5005] and drops(segment, "laptop") == {"no_flow": 2}


def test_a_receiver_with_no_room_to_revoke_what_has_expired_still_loads_its_bundle(native, tmp_path):
    ports = ", ".join(f"udp/{first}-{first + 999}" for first in range(10000, 50000, 1000))
    flow = f"from: laptop, to: plc, services: [{ports}], reply: false"
    segment = Segment(native, tmp_path, SEALED + BY_HAND, ["cell"])
    assert "cell needs" in str(segment.domain.apply(SEALED + BY_HAND + expiring(DAY, flow), "--json"))
    late = decode(segment.domain.bundle("cell"))
    late.issued += 2000 * DAY
    assert "only their senders end them" in segment.nodes["cell"].load(encode(late))
    assert serial(segment, "cell") == 2


@needs_the_release
def test_the_last_release_loads_a_bundle_with_flows_that_expire(native, tmp_path):
    segment = Segment(native, tmp_path, BY_HAND + expiring(DAY), HOSTS)
    install(segment.nodes["scada"], released=True)
    for name in HOSTS:
        segment.nodes[name].load(segment.domain.bundle(name))
    assert decode(segment.domain.bundle("scada")).expiries and segment.passes("laptop", "scada", 5001)


def test_the_controller_corrects_the_count_of_a_node_that_was_off(native, tmp_path):
    end = time.time() + DAY
    segment = Segment(native, tmp_path, POLICY + expiring(DAY), HOSTS).follow()
    segment.kill("scada")
    segment.kill(CONTROLLER)
    # The node's count misses nearly a whole day, as if it had been off.
    (segment.domain.state / "status.db").unlink()
    segment.start("scada")
    segment.clock.set(end - 9 - time.time())
    segment.start(CONTROLLER)
    assert soon(lambda: segment.status()["scada"]["last_contact"])
    segment.kill(CONTROLLER)
    assert soon(lambda: "have expired" in segment.said("scada"))
    assert serial(segment) == 1 and not segment.passes("laptop", "scada", 5001)


def test_a_trial_ends_on_time_when_the_clock_steps_back(native, tmp_path):
    segment = Segment(native, tmp_path, names=HOSTS).follow()
    segment.domain.apply(POLICY.replace("5000", "5001"), "--confirm-within", "3s", "--wait")
    segment.clock.set(-3600)
    segment.kill(CONTROLLER)
    segment.start(CONTROLLER)
    assert soon(lambda: not segment.domain.json("status")["trial"] and segment.are_current())
    assert segment.passes("laptop", "scada", 5000) and not segment.passes("laptop", "scada", 5001)
    assert soon(lambda: alarms(segment, "clock") == ["the clock jumped 1h back"])


def test_a_short_jump_ahead_is_named_and_changes_nothing(native, tmp_path, monkeypatch):
    policy = POLICY.replace("patience", "rekey_every: 30d, patience") + expiring(30 * DAY)
    segment = Segment(native, tmp_path, policy, HOSTS).follow()
    monkeypatch.setattr(time, "time", segment.clock.time)
    segment.clock.set(400 * DAY)
    time.sleep(1.5)
    assert "unchanged" in segment.domain.apply(policy) and segment.are_current()
    time.sleep(1.5)
    segment.clock.set(0)
    assert soon(lambda: "the clock is right again" in segment.said())
    assert "alarm: clock at the controller: the clock jumped 400d ahead" in segment.said()
    assert alarms(segment, "clock") == ["the clock jumped 400d ahead"]
    assert serial(segment) == 1 and segment.are_current() and segment.passes("laptop", "scada", 5001)
    answer = segment.domain.json("why", "laptop", "scada", "udp/5001")
    assert answer["allowed"] and not answer["findings"]


@pytest.mark.parametrize("how", ["stopped", "running"])
def test_a_state_that_is_rolled_back_past_a_revocation_catches_up(native, tmp_path, how):
    segment = Segment(native, tmp_path).follow()
    domain = segment.domain
    segment.kill(CONTROLLER, 15)
    shutil.copytree(domain.state, tmp_path / "snapshot")
    segment.start(CONTROLLER)
    domain.run("revoke", "laptop", "--wait")
    before = serial(segment)
    if how == "stopped":
        segment.kill(CONTROLLER)
    domain.state.rename(tmp_path / "lost")
    (tmp_path / "snapshot").rename(domain.state)
    if how == "stopped":
        segment.start(CONTROLLER)
    # A node that cannot hear the old control keys looks for the controller only after a minute, or when it starts.
    for name in ("scada", "cell") * (how == "stopped"):
        segment.kill(name)
        segment.start(name)
    assert soon(lambda: serial(segment) > before and segment.are_current("scada", "cell"))
    assert segment.status()["laptop"]["state"] == "revoked" and alarms(segment, "rollback")
    assert not segment.passes("laptop", "scada", 5000)


def test_after_a_restore_the_same_meaning_is_enough_and_a_blocked_wait_fails(native, tmp_path):
    segment = Segment(native, tmp_path, names=HOSTS).follow()
    domain, secret = segment.domain, ("--passphrase-file", "passphrase")
    (tmp_path / "passphrase").write_text("correct horse battery\n")
    domain.run("backup", "-o", "backup", *secret)
    later = POLICY + expiring(DAY)
    domain.apply(later, "--wait")
    segment.kill(CONTROLLER)
    shutil.rmtree(domain.state)
    domain.run("restore", "backup", *secret)
    segment.start(CONTROLLER)
    assert soon(lambda: [text[:10] for text in domain.json("status")["waiting_for"]] == ["the policy"])
    with pytest.raises(RuntimeError, match="issues nothing while it waits for the policy"):
        domain.apply(POLICY + expiring(2 * DAY), "--wait")
    domain.apply("# One more comment.\n" + later.replace("[scada, plc]", "[plc, scada]"), "--wait", "20s")
    assert serial(segment) > 1000 and segment.passes("laptop", "scada", 5001)


def test_a_wait_fails_when_no_node_answers_or_the_trial_runs_out(native, tmp_path):
    segment = Segment(native, tmp_path, POLICY.replace("3s", "1s"), ["scada"]).follow()
    segment.kill("scada")
    with pytest.raises(RuntimeError, match="the trial was undone"):
        segment.domain.apply(POLICY.replace("3s", "1s").replace("5000", "5001"), "--confirm-within", "0.3s", "--wait")
    with pytest.raises(RuntimeError, match="no node has answered: scada"):
        segment.domain.run("rekey", "--wait")
