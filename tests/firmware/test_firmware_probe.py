"""Other interfaces, errors of sockets, faulty crypto hardware and fragments, with the application in probe/."""

import re

import pytest
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ENCRYPTED
from lab.machine import wait_until
from support import A4, A6, A_MAC, B4, B6, B_MAC, SEALED, encode, epoch, flow, packed, tagged, udp

pytestmark = pytest.mark.application("probe")

PORT, EAPOL = 4000, 0x888E
# QEMU's, for a port that is given none.
MAC = "52:54:00:12:34:56"
TO_PORT = Ether(src=A_MAC, dst=MAC) / IP(src=A4, dst=B4)


def load(device, *flows, stage="enforce", legacy=None, **share):
    neighbours = dict.fromkeys(map(packed, (A4, A6)), packed(A_MAC))
    first = epoch(addresses=[B4, B6, MAC], flows=flows, **share)
    settings = {"addresses": [packed(B4), packed(B6)], "routers": {packed(A4): 24}, "neighbours": neighbours}
    assert device.paste(encode(first, stage=stage, legacy=legacy, **settings)) == "loaded"


def result(device, command):
    return re.findall(r"result: (\w+)", device.shell(f"probe {command}"))[0]


def hears(device, text):
    return wait_until(lambda: device.shell("kernel uptime") and f"heard {text}" in device.log, 10)


def to_everyone(text):
    return IPv6(src="fe80::1", dst="ff02::1") / UDP(dport=PORT) / text


def test_the_devicetree_chooses_the_port_and_every_interface_is_shown(device, cables):
    shown = re.findall(r"interface \d: (.*)", device.shell("hopper show"))
    assert shown == [
        "ethernet (decoy), closed",
        "port (eth@40200000), carries the frames of hopper",
        "hopper (hopper), tagged and checked",
        "loopback (lo), stays within the device",
        "ieee802154 (radio), OPEN, so nothing on it is checked",
        "other (serial), closed",
        "wifi (wlan), closed; EAPOL passes",
    ]
    load(device)
    cables.tap("zeth0").send(tagged(udp(TO_PORT, b"tagged", dport=PORT)))
    assert hears(device, "tagged")


def test_closed_interfaces_pass_nothing_in_any_stage_and_an_open_one_passes_ip(device):
    load(device, stage="observe")
    frame = bytes(Ether(src=A_MAC, dst="33:33:00:00:00:01") / to_everyone(b"closed"))
    for name, sent in (("decoy", frame), ("wlan", frame), ("serial", frame[14:])):
        device.shell(f"probe take {name} {sent.hex()}")
        assert result(device, f"frame {name} 88b6") == "EPERM"
    # A broadcast from an extended address, and 6LoWPAN's mark for an uncompressed packet.
    by_radio = bytes.fromhex("41d8 00 ffff ffff 0100000000000002 41") + bytes(to_everyone(b"radio"))
    device.shell(f"probe take radio {by_radio.hex()}")
    assert hears(device, "radio")
    assert "heard closed" not in device.log and "left " not in device.log
    counts = device.numbers()
    assert counts["untagged"] == 3 and counts["no_flow"] >= 3 and counts["ieee802154 (open)"] >= 1
    assert all(counts[f"{kind} (closed)"] >= 2 for kind in ("ethernet", "wifi", "other"))


def test_eapol_passes_on_wifi_alone_and_brings_no_ip_with_it(device):
    header = Ether(src=A_MAC, dst=B_MAC, type=EAPOL)
    assert (result(device, "frame wlan 888e"), result(device, "frame decoy 888e")) == ("done", "EPERM")
    for contents in (bytes(to_everyone(b"smuggled")), b"key"):
        device.shell(f"probe take wlan {bytes(header / contents).hex()}")
    assert hears(device, "key") and "left wlan" in device.log and "heard smuggled" not in device.log
    assert device.numbers()["eapol"] == 3


@pytest.mark.parametrize(("ours", "theirs", "written"), [(B4, A4, A4), (B6, A6, f"[{A6}]")], ids=["ipv4", "ipv6"])
def test_a_socket_is_told_that_it_has_no_flow(device, ours, theirs, written):
    load(device, flow(ours, theirs, 17, 7), flow(MAC, A_MAC, 0, 0x88B6), legacy={"dhcp": 10})
    before = device.numbers()["no_flow"]
    wanted = {
        f"udp {written}:7": "done",
        f"udp {written}:8": "EPERM",
        f"tcp {written}:7": "ECONNREFUSED",
        "frame hopper 88b6": "done",
        "frame hopper 88b8": "EPERM",
        f"udp {written.replace(theirs, ours)}:{PORT}": "done",
        f"udp 127.0.0.1:{PORT}": "done",
    }
    assert {command: result(device, command) for command in wanted} == wanted
    assert device.numbers()["no_flow"] >= before + 3 and device.numbers()["sent"] == 2
    assert hears(device, "hello")
    load(device, stage="tag")
    assert result(device, f"udp {written}:8") == "done"


@pytest.mark.parametrize(("fault", "name"), [("aes", "AES"), ("sha256", "SHA-256")])
def test_crypto_hardware_that_computes_wrongly_is_not_used(device, cables, fault, name):
    load(device, flow(B4, A4, 17, 7))
    assert "crypto: passed its test" in device.shell("hopper show")
    device.shell(f"probe fault {fault}")
    device.reboot()
    assert f"crypto: {name} failed its test" in device.shell("hopper show")
    device.shell("probe fault none")
    cables.tap("zeth0").send(tagged(udp(TO_PORT, dport=PORT)))
    result(device, f"udp {A4}:7")
    assert wait_until(lambda: device.numbers()["bad_tag"] == 1, 10)
    assert device.numbers()["sent"] == 0


def test_no_datagram_is_parted_by_a_change_of_suite_and_encryption(device, cables):
    def kinds():
        headers.extend(frame[layer.Hopper] for frame in map(Ether, tap.receive_all()) if layer.Hopper in frame)
        return [(header.epoch, int(header.flags)) for header in headers]

    tap, headers = cables.tap("zeth0"), []
    halves = fragment(IP(src=B4, dst=A4) / UDP(dport=7) / bytes(8), 8)
    load(device, flow(B4, A4, 17, 7))
    device.shell("probe split " + " ".join(bytes(Ether(src=MAC, dst=A_MAC) / half).hex() for half in halves))
    assert wait_until(kinds, 10)
    load(device, flow(B4, A4, 17, 7, ENCRYPTED), parameters=SEALED, number=6)
    assert wait_until(lambda: kinds()[-2:] == [(6, ENCRYPTED)] * 2, 10)
    assert kinds().count((5, 0)) % 2 == 0
