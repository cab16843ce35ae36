"""The sensor with `sleeps` in its policy."""

import json
import os
import re
import time

import pytest
from scapy.layers.l2 import ARP, Ether

from hopper import layer
from hopper.protocol import DATA_EPOCHS
from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support.sensor_plant import POLICY, SENSOR, Plant

SLEEPING = POLICY.replace("router: [10.0.2.1/24", "sleeps: 6h, router: [10.0.2.1/24").replace("0.5s", "0.1s")
# Longer than an ordinary node's report interval, and than the controller's pause between calls.
IDLE_SECONDS = 600 if os.environ.get("HOPPER_LONG") else 35


@pytest.fixture
def make_plant(native, cables, device, tmp_path):
    def make(policy=SLEEPING):
        plant = Plant(native, cables, device, tmp_path, policy).enrol_sensor("asleep")
        assert plant.ask(b"interval 0") == b"ok\n"
        return plant

    return make


@pytest.fixture
def plant(make_plant):
    return make_plant()


def settle(plant):
    """Until the sensor has stopped listening, and nothing is left on the tap."""
    time.sleep(1.5)
    plant.wire.receive_all()


def is_control(frame):
    return layer.Hopper in (parsed := Ether(frame)) and parsed[layer.Hopper].epoch >= DATA_EPOCHS


def sync(plant, seconds=0):
    return re.search(r"(not )?current.*", plant.device.shell(f"hopper sync {seconds}"))[0]


def rekey(plant, times=1, *options):
    return [plant.domain.run("rekey", "--wait", "30s", *options) for _ in range(times)][-1]


def test_idle_it_neither_sends_nor_is_sent_a_control_frame(plant):
    settle(plant)
    end = time.monotonic() + IDLE_SECONDS
    assert "Asleep, and so on earlier keys until they sync: sensor" in rekey(plant)
    plant.kill(CONTROLLER)
    plant.start(CONTROLLER)
    time.sleep(end - time.monotonic())
    assert not any(map(is_control, plant.wire.receive_all()))
    assert plant.status()["sensor"]["state"] == "asleep"
    assert "going on without" not in plant.said()
    assert sync(plant) == "current" and plant.ask(b"echo") == b"echo"


@pytest.mark.parametrize("power", ["on", "off"])
def test_it_wakes_after_ten_rekeys_with_under_4_kb_on_the_wire(plant, power):
    settle(plant)
    if power == "off":
        plant.device.cut_power()
    rekey(plant, 10)
    plant.wire.receive_all()
    if power == "off":
        plant.device.power_on()
        plant.await_sensor("asleep")
    else:
        assert sync(plant) == "current"
    time.sleep(2)
    frames = plant.wire.receive_all()
    # The rest is the sensor's own: its MQTT client, and what Zephyr says of its IPv6 addresses.
    sizes = [len(frame) for frame in frames if is_control(frame) or ARP in Ether(frame)]
    print(f"with the power {power}: {len(sizes)} frames, {sum(sizes)} bytes: {sizes}")
    assert sum(sizes) < 4000
    assert plant.status()["sensor"]["epochs"] == [11] and plant.ask(b"echo") == b"echo"


def test_it_refuses_a_packet_that_was_recorded_before_it_lost_power(plant):
    for cut in range(3):
        plant.wire.receive_all()
        for number in range(5):
            assert plant.ask(b"echo %d" % number) == b"echo %d" % number
        plant.device.cut_power()
        frames = [frame for frame in plant.wire.receive_all() if b"echo" in frame and Ether(frame).dst == plant.mac]
        assert len(frames) == 5
        if cut == 2:
            plant.kill(CONTROLLER)
        plant.device.power_on()
        plant.wire.send_all(frames)
        assert wait_until(lambda: plant.device.numbers()["replay"] == 5)
        assert plant.ask(b"echo fresh") == b"echo fresh"


def test_it_loses_no_reading_if_it_syncs_before_each(plant):
    assert plant.ask(b"battery on") == plant.ask(b"interval 4000") == b"ok\n"
    plant.readings[0].receive_all()
    numbers = []
    while len(numbers) < 5:
        rekey(plant)
        numbers += [json.loads(reading)["number"] for reading in plant.readings[0].receive_all()]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_while_it_stays_awake_it_follows_rekeys_and_loses_nothing(plant):
    assert sync(plant, 600) == "current"
    pings = plant.historian.start(f"ping -i 0.02 {SENSOR[0]}")
    rekey(plant, 3)
    plant.kill(CONTROLLER)
    plant.start(CONTROLLER)
    rekey(plant)
    assert plant.are_current("sensor") and plant.tag_drops() == {}
    assert "icmp_seq=20" in plant.historian.finish(pings, 2)[1]


def test_the_old_control_keys_wait_for_it(plant):
    settle(plant)
    assert "stay in force until these have woken: sensor" in rekey(plant, 1, "--control")
    rekey(plant, 2)
    with pytest.raises(RuntimeError, match="the only control keys that these sleepers have: sensor"):
        plant.domain.run("rekey", "--step")
    assert sync(plant) == "current"
    assert wait_until(lambda: plant.status()["router"]["control_epochs"] == [2])
    settle(plant)
    assert sync(plant) == "current" and plant.ask(b"echo") == b"echo"
    assert wait_until(lambda: plant.status()["sensor"]["control_epochs"] == [2])


def test_it_reports_by_itself_in_time_and_is_silent_once_it_does_not(make_plant):
    plant = make_plant(SLEEPING.replace("6h", "8s"))
    contacts = set()
    while len(contacts) < 3:
        row = plant.status()["sensor"]
        assert row["state"] == "asleep"
        contacts.add(round(row["last_contact"]))
        time.sleep(0.5)
    plant.device.cut_power()
    assert wait_until(lambda: plant.status()["sensor"]["state"] == "silent", 12)


def test_a_policy_can_put_it_to_sleep_and_end_that(plant):
    plant.domain.apply(POLICY, "--wait")
    assert sync(plant) == "current"
    rekey(plant)
    assert plant.are_current("sensor") and sync(plant) == "current"
    plant.domain.apply(SLEEPING, "--wait")
    plant.await_sensor("asleep")


def test_a_sync_that_fails_says_why_and_ends(plant):
    plant.kill(CONTROLLER)
    assert sync(plant) == "not current: the controller does not confirm it"
    settle(plant)
    assert not any(map(is_control, plant.wire.receive_all(1, 5)))
    assert plant.ask(b"echo") == b"echo"
    plant.device.shell("hopper forget --force")
    assert sync(plant) == "not current: the device is not enrolled"
