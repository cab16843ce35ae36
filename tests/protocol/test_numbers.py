"""Builds with another IP protocol number and EtherType, and the doctor's search for others that use ours."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from hopper.util import numbers
from hopper.util.errors import HopperError
from lab import ROOT
from lab.machine import wait_until
from support import A4, A6, A_MAC, B4, B6, B_MAC, encode, tagged, tagged_frame, udp
from support.builds import build_node
from support.doctor import doctor
from support.hopperd import HELD, start
from support.topology import Wire, bridge

OTHERS = "HOPPER_IP_PROTOCOL=200 HOPPER_ETHERTYPE=0x88b7"
POLICY = f"""
version: 1
domain: plant
controller: {{host: admin}}
legacy: [arp]
hosts:
  admin: {{addresses: [{A4}], mac: "{A_MAC}"}}
  plc: {{addresses: [{B4}], mac: "{B_MAC}"}}
forwarders:
  middle: {{interfaces: {{near: {{addresses: [192.0.2.9/24]}}, far: }}}}
flows:
  - {{from: admin, to: plc, services: [udp/502, goose]}}
"""


@pytest.mark.long
def test_a_plant_works_with_other_numbers_and_refuses_bundles_for_ours(native, tmp_path):
    tools = build_node(tmp_path, "".join(f"CONFIG_{option}\n" for option in OTHERS.split()))
    files = tmp_path / "file"
    (tmp_path / "policy.yaml").write_text(POLICY)
    middle, near, far = bridge(native, attach=False)
    admin, plc, wire = near.node, far.node, middle.tap("near")
    for node, mac, address in ((admin, A_MAC, A4), (plc, B_MAC, B4)):
        node.ip(f"link set eth0 address {mac}", f"address add {address}/24 dev eth0")

    def hopper(command, variables=OTHERS):
        return admin.run(f"{variables} hopper {command} --state {tmp_path}/state")

    hopper(f"apply {tmp_path}/policy.yaml")
    hopper(f"bundle middle -o {files}.default", variables="")
    for name in ("admin", "middle"):
        hopper(f"bundle {name} -o {files}.{name}")
    refusal = "it is for other numbers than this build's IP protocol"
    assert f"{refusal} 200 and EtherType 0x88b7" in middle.attempt(f"{tools}/hopperctl load {files}.default")[1]
    assert f"{refusal} 253 and EtherType 0x88b5" in middle.attempt(f"hopperctl load {files}.middle")[1]

    for name, node in (("admin", admin), ("middle", middle)):
        start(node, options=f"--bpf --bundle {files}.{name}", program=f"{tools}/hopperd")
    hopper(f"enrol plc -o {files}.plc")
    admin.start(f"env {OTHERS} hopper controller --state {tmp_path}/state")
    start(plc, options=f"--bpf --bundle {files}.plc", program=f"{tools}/hopperd")
    assert wait_until(lambda: "sending" in plc.run(f"{tools}/hopperctl show").partition("control epoch")[0], 30)

    sink, frames = plc.socket(B4, port=502), plc.tap("eth0", 0x88B8)
    admin.socket(A4).sendto(b"in IP", (B4, 502))
    near.send_all([goose := bytes(Ether(src=A_MAC, dst=B_MAC, type=0x88B8) / bytes(60))])
    assert (sink.receive_all(1), frames.receive_all(1)) == ([b"in IP"], [goose])
    seen = {frame[23] if frame[12:14] == b"\x08\x00" else frame[12:14].hex() for frame in wire.receive_all(1)}
    assert seen == {200, "88b7", "0806"}

    middle.run("nft 'table bridge filter { chain forward { type filter hook forward priority 0; policy drop; }; }'")
    report = middle.attempt(f"{tools}/hopperctl doctor --for 0s")[1]
    assert set(re.findall(r"(?:protocol|l4proto) (\d+)", report)) == {"200"} and "(protocol 200)" in report
    assert "nothing else was found to use IP protocol 200" in admin.attempt(f"{tools}/hopperctl doctor --for 0s")[1]


TAKEN = [int(text, 16) for text in re.findall(r"HOPPER_TAKEN\((0x\w+)", Path(ROOT, "common/numbers.h").read_text())]


def test_c_and_python_refuse_the_same_numbers(tmp_path, monkeypatch):
    good = [(148, 0x0600), (254, 0xFFFE), numbers.DEFAULTS]
    bad = [(number, 0x88B5) for number in (0, 17, 147, 255)] + [(253, kind) for kind in (0x05FF, 0xFFFF, *TAKEN)]
    (tmp_path / "hopper_config.h").touch()
    for protocol, kind in good + bad:
        values = {"HOPPER_IP_PROTOCOL": str(protocol), "HOPPER_ETHERTYPE": hex(kind)}
        command = [
            "cc",
            "-fsyntax-only",
            f"-I{tmp_path}",
            *(f"-DCONFIG_{name}={text}" for name, text in values.items()),
        ]
        built = subprocess.run([*command, f"{ROOT}/common/numbers.h"], capture_output=True, text=True)
        for name, text in values.items():
            monkeypatch.setenv(name, text)
        if (protocol, kind) in good:
            assert (built.returncode, numbers.configured()) == (0, (protocol, kind))
        else:
            assert built.returncode and " must " in built.stderr
            with pytest.raises(HopperError, match=" must be from "):
                numbers.configured()


def test_the_command_names_a_wrong_variable():
    command = [f"{ROOT}/build/bin/hopper", "schema"]
    ran = subprocess.run(command, env=os.environ | {"HOPPER_ETHERTYPE": "88b7"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.count("\n"), "with its 0x" in ran.stderr) == (2, 1, True)


@pytest.mark.parametrize("kind", ["raw IPv4", "raw IPv6", "packet"])
def test_the_doctor_names_a_program_with_a_socket_for_our_number(native, kind):
    node = Wire(native).host
    start(node, encode(HELD))
    node.tap("eth0", 0x88B8), node.socket(B4, socket.SOCK_RAW, protocol=254)
    assert doctor(node)["numbers"]["status"] == "ok"
    if kind == "packet":
        node.tap("eth0", 0x88B5)
    else:
        node.socket(B4 if kind == "raw IPv4" else B6, socket.SOCK_RAW, protocol=253)
    found = doctor(node)["numbers"]
    assert found["status"] == "warning" and re.match(rf"python3 \(process \d+\) has a {kind} socket", found["message"])


def test_the_doctor_reads_the_kernels_handlers_and_its_log(native):
    node = native.node("node")
    node.write(
        "/var/lib/ptype", b"Type Device      Function\n88b5 eth0     packet_rcv\n88b5          other_rcv [other]\n"
    )
    script = "mount -t tmpfs proc /proc; mkdir /proc/net; cp /var/lib/ptype /proc/net; hopperctl doctor --for 0s"
    report = node.attempt(f"unshare --mount sh -c '{script}'")[1]
    assert re.findall("the kernel hands EtherType 0x88b5.* to (.*)", report) == ["other_rcv [other]"]
    node.write("/var/lib/dmesg", b"#!/bin/sh\necho '[ 3.1] hopper: another module handles IP protocol 253'\n")
    status, report = node.attempt("chmod +x /var/lib/dmesg; PATH=/var/lib:$PATH hopperctl doctor --for 0s")
    assert (status, "since another one handles IP protocol 253" in report) == (1, True)


ETHER = Ether(src=A_MAC, dst=B_MAC)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (
            ETHER / IP(src=A4, dst=B4, proto=253) / b"hello",
            f"IP protocol 253 but not HOPPER's form, such as one from {A4}",
        ),
        (ETHER / Dot1Q(vlan=7) / IPv6(src=A6, dst=B6, nh=253) / bytes(80), f"from {A6} on eth0"),
        (
            Ether(src=A_MAC, dst=B_MAC, type=0x88B5) / bytes(60),
            f"EtherType 0x88b5 but not HOPPER's form, such as one from {A_MAC}",
        ),
        (b"", "nothing else was found"),
    ],
    ids=["ipv4", "ipv6", "ethernet", "only ours"],
)
def test_the_doctor_hears_others_traffic_before_any_keys(native, frame, words):
    wire = Wire(native)
    frames = [tagged(udp()), tagged_frame(bytes(ETHER)[:12] + b"\x88\xb8" + bytes(50)), udp(), bytes(frame) or udp()]
    examination = wire.host.start("hopperctl doctor --for 2s")
    assert wait_until(lambda: wire.tap.send_all(frames) or "\n\n" in wire.host.output_of(examination))
    assert words in wire.host.output_of(examination)
