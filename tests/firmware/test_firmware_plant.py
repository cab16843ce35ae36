"""The sensor in a domain.

admin, historian ── router ── switch ── sensor
                                 └───── intruder
"""

import collections
import itertools
import json
import socket
import time

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import REPLY
from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support import flipped
from support.sensor_plant import ENCRYPTING, HISTORIAN, POLICY, ROUTER_MAC, SEALED, SENSOR, Plant


@pytest.fixture
def plant(native, cables, device, tmp_path):
    return Plant(native, cables, device, tmp_path).enrol_sensor()


def numbers(readings):
    return [json.loads(reading)["number"] for reading in readings]


def is_unbroken(series):
    return len(series) > 10 and series == list(range(series[0], series[0] + len(series)))


@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
def test_it_enrols_and_talks_udp_tcp_icmp_and_mqtt_through_the_router(plant, family):
    assert plant.enrolment[16:48] not in plant.device.flash_contents()[-0x4000:]
    assert "controller: reached" in plant.device.shell("hopper show")
    assert plant.ask(f"collector {HISTORIAN[family]}".encode(), family) == b"ok\n"
    assert plant.ask(b"interval 50", family) == b"ok\n"
    assert is_unbroken(numbers(plant.readings[family].receive_all(12)))
    plant.historian.run(f"ping -c 2 -i 0.2 -w 20 {SENSOR[family]}")
    full = 1500 - 36 - 8 - (20, 40)[family]
    for size in (*range(full - 4, full + 5), 4000):
        message = b"echo".ljust(size, b"%d" % (size % 10))
        assert plant.ask(message, family) == message

    connection = plant.historian.socket(HISTORIAN[family], socket.SOCK_STREAM)
    connection.connect((SENSOR[family], 4000))
    connection.send(b"read\n")
    assert "uptime" in json.loads(connection.recv(99))

    subscriber, name = plant.start_broker(), plant.mac.replace(":", "")
    plant.historian.run(f"mosquitto_pub -h 127.0.0.1 -t sensors/{name}/command -m 'echo over MQTT'")
    assert wait_until(lambda: f"sensors/{name}/answer echo over MQTT" in plant.historian.output_of(subscriber))
    assert plant.tag_drops() == {}
    assert plant.router.show()["passed"] > 50


def test_rekeys_through_every_suite_other_tag_lengths_and_encryption_lose_nothing(plant):
    plant.ask(b"interval 20")
    subscriber = plant.start_broker()
    plant.readings[0].receive_all()
    pings = plant.historian.start(f"ping -i 0.05 -s 1400 {SENSOR[0]}")
    for crypto in ("{suite: speck-blake3}", "{macs: 16, mac_bytes: 8}", "{suite: speck-blake3, macs: 3, mac_bytes: 7}"):
        plant.domain.apply(f"{POLICY}crypto: {crypto}", "--wait")
    for policy in (SEALED, ENCRYPTING, SEALED, ENCRYPTING):
        plant.domain.apply(policy, "--wait")
    for options in ((), ("--control",), ()):
        plant.domain.run("rekey", "--wait", *options)
    answered = [
        int(line.split("icmp_seq=")[1].split()[0])
        for line in plant.historian.finish(pings, 2)[1].splitlines()
        if "icmp_seq=" in line
    ]
    published = [line.split(maxsplit=1)[1] for line in plant.historian.output_of(subscriber).splitlines()]
    assert is_unbroken(answered) and is_unbroken(numbers(published))
    assert is_unbroken(numbers(plant.readings[0].receive_all()))
    assert plant.tag_drops() == {}
    assert plant.status()["sensor"]["epochs"] == plant.status()["router"]["epochs"] == [11]


@pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])
def test_encrypted_flows_are_unreadable_and_a_changed_byte_raises_an_alarm(plant, family):
    plant.domain.apply(ENCRYPTING, "--wait")
    plant.domain.run("rekey", "--control", "--wait")
    assert plant.device.shell("hopper show").count("siphash-chacha20") == 2
    plant.wire.receive_all()
    full = 1500 - 56 - 8 - (20, 40)[family]
    for size in (50, full, full + 1, 4000):
        message = b"echo".ljust(size, b"s")
        assert plant.ask(message, family) == message
    frames = plant.wire.receive_all()
    assert not any(b"s" * 16 in frame for frame in frames)
    assert plant.tag_drops() == {}

    command = next(
        frame for frame in frames if layer.Hopper in Ether(frame) and Ether(frame)[layer.Hopper].port == 4000
    )
    plant.wire.send(flipped(command, -1))
    assert wait_until(lambda: "alarm: bad_seal at sensor on port0" in plant.said())


def test_the_controller_refuses_a_replay_limit_for_it(plant):
    limited = POLICY.replace("forwarders:", "forwarders:\n  sensor: {replay: limit}")
    with pytest.raises(RuntimeError, match=r"sensor \(release .*\) cannot read 'replay: limit'"):
        plant.domain.apply(limited)
    assert plant.are_current("sensor")


def test_power_cuts_repeat_no_sequence_number_and_need_no_controller(plant):
    plant.ask(b"interval 20")
    frames = []
    for cut in range(6):
        assert len(plant.readings[0].receive_all(3)) >= 3
        if cut < 4:
            plant.domain.run("rekey")
            time.sleep(0.15 * cut)
        elif cut == 4:
            plant.domain.run("status", "--wait")
            plant.kill(CONTROLLER)
        plant.device.cut_power()
        plant.readings[0].receive_all()
        frames += plant.from_sensor()
        plant.device.power_on()
    assert plant.ask(b"echo") == b"echo"

    flows = collections.defaultdict(list)
    for frame in frames + plant.from_sensor():
        header = frame[layer.Hopper]
        flows[frame.payload.dst, header.next_protocol, header.port, header.instance].append(header.sequence)
    assert len({instance for *_, instance in flows}) == 1
    assert all(a < b for series in flows.values() for a, b in itertools.pairwise(series))
    assert len({number >> 44 for series in flows.values() for number in series}) == 7
    assert "replay" not in plant.historian.drops()


def test_it_refuses_untagged_forged_replayed_and_unsolicited_packets(plant):
    def command(text, **header):
        return plant.tagged(UDP(sport=plant.asking[0].getsockname()[1], dport=4000) / text, instance=9, **header)

    assert plant.ask(b"echo first") == b"echo first"
    honest = command(b"echo once", sequence=1)
    attempts = {
        "passed": honest,
        "replay": honest,
        "untagged": layer.untag(command(b"echo untagged", sequence=2)),
        "bad_tag": flipped(command(b"echo forged", sequence=3), -1),
        "unsolicited": plant.tagged(UDP(sport=4001, dport=4000) / b"echo unsolicited", REPLY),
    }
    for verdict, frame in attempts.items():
        before = plant.device.numbers()[verdict]
        plant.wire.send(frame)
        assert wait_until(lambda: plant.device.numbers()[verdict] > before, 10), verdict  # noqa: B023
    assert plant.ask(b"echo last") == b"echo once"
    assert plant.asking[0].receive_all(1) == [b"echo last"]
    assert wait_until(lambda: "alarm: bad_tag at sensor on port0" in plant.said())


def test_it_undoes_a_trial_that_has_cut_it_off_and_honours_a_revocation(plant):
    plant.domain.apply(POLICY.replace("udp/4000, ", ""), "--confirm-within", "8s")
    assert wait_until(lambda: "on trial" in plant.device.shell("hopper show"))
    plant.kill(CONTROLLER)
    plant.wire.send(plant.tagged(UDP(dport=4000) / b"echo"))
    assert wait_until(lambda: plant.device.numbers()["revoked"] == 1)
    assert wait_until(lambda: "on trial" not in plant.device.shell("hopper show"))
    plant.wire.send(plant.tagged(UDP(sport=plant.asking[0].getsockname()[1], dport=4000) / b"echo", sequence=2))
    assert wait_until(lambda: any(frame[layer.Hopper].port == 4000 for frame in plant.from_sensor()))
    assert plant.device.numbers()["revoked"] == 1


def test_a_pasted_enrolment_replaces_the_old_one_and_a_wrong_one_changes_nothing(plant):
    assert "another node" in plant.device.paste(plant.domain.enrolment("historian", command="spare"))
    assert "checksum" in plant.device.paste(flipped(plant.enrolment, 200))
    assert plant.device.paste(plant.enrolment) == "loaded"
    assert plant.ask(b"echo") == b"echo"
    assert plant.device.paste(plant.domain.enrolment("sensor", "--again")) == "loaded"
    assert wait_until(lambda: "reached, as installation 2" in plant.device.shell("hopper show"))
    plant.domain.run("rekey", "--wait")
    assert plant.are_current("sensor") and plant.ask(b"echo") == b"echo"


def test_it_needs_neither_arp_nor_nd(plant):
    field = f'{{addresses: [10.0.2.1/24, "fd00:2::1/64"], mac: "{ROUTER_MAC}"}}'
    policy = POLICY.replace("10.0.9.1}", f"10.0.9.1, interfaces: {{field: {field}, admin: , historian: }}}}")
    serial = plant.device.numbers("hopper show")["serial"]
    for family in (0, 1):
        assert plant.ask(b"echo", family) == b"echo"
    # The policy does not give the MAC addresses between these two.
    for node, port in ((plant.router, "historian"), (plant.historian, "eth0")):
        known = [
            line.split()[:3] for line in node.run(f"ip neighbour show dev {port}").splitlines() if "lladdr" in line
        ]
        node.ip(*(f"neighbour replace {' '.join(words)} dev {port} nud permanent" for words in known))
    plant.domain.apply(policy.replace("[arp, nd, mld]", "[]").replace("router: [", f'mac: "{plant.mac}", router: ['))
    assert wait_until(lambda: plant.device.numbers("hopper show")["serial"] > serial)
    plant.device.reboot()
    assert wait_until(lambda: "fd00:2::31 manual preferred" in plant.device.shell("net iface"), 10)
    plant.wire.receive_all()
    for family, asking in enumerate(plant.asking):
        asking.sendto(b"echo", (SENSOR[family], 4000))
        assert asking.receive_all(1, 5) == [b"echo"], family
    assert all(layer.Hopper in frame for frame in map(Ether, plant.wire.receive_all()) if frame.src == plant.mac)
