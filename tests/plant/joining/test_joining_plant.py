"""Real machines join through two enforcing routers."""

import random
import signal
import socket

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from nacl.bindings import crypto_scalarmult_base

from lab.machine import wait_until
from support.joining import JOIN_TYPE, POLICY, REQUEST, Certified, Works, join_frame

SUBJECT = "CN=drive-7,O=Acme\\, Inc."
BY_CERTIFICATE = "joining:\n  drive: {ca: acme, subject: 'O=Acme\\, Inc., CN=drive-7'}\n"


def join_with(works, node, certified, options="--for 60s"):
    node.write("/var/lib/maker.pem", certified.key_pem + certified.pem)
    return node.attempt(
        f"hopperctl join {works.key} --certificate /var/lib/maker.pem --key /var/lib/maker.pem {options}"
    )


def admit(works, name, address, policy=POLICY):
    node = works.plug(name, address)
    works.domain.apply(policy + f"joining:\n  {name}: {node.run('hopperctl fingerprint')}", "--wait")
    node.run(f"hopperctl join {works.key} --for 60s")
    works.start(name)
    assert works.reaches(address)
    return node


def test_hosts_join_by_fingerprint_and_by_certificate_and_a_revoked_one_cannot(native, tmp_path):
    maker = Certified("CN=Acme Root")
    policy = POLICY + maker.as_authority() + BY_CERTIFICATE
    works = Works(native, tmp_path, policy)
    plc, drive = works.plug("plc", "10.0.2.21"), works.plug("drive", "10.0.2.22", "address 02:00:00:00:02:22")

    waiting = plc.start(f"hopperctl join {works.key}", "the policy does not name it")
    status, output = join_with(works, drive, Certified(SUBJECT, maker))
    assert not status and 'joined as "drive", installation 1' in output
    works.start("drive")
    assert plc.run("hopperctl fingerprint").strip() in (line := works.line_to_add("plc"))
    works.domain.apply(policy + line)
    assert not plc.finish(waiting)[0]
    works.start("plc")
    assert works.reaches("10.0.2.21") and works.reaches("10.0.2.22")
    assert wait_until(lambda: not works.knocking()) and "at edge down" in works.domain.run("log")
    assert "already joined" in drive.run("hopperctl join --for 60s")
    assert "with another key" in drive.attempt(f"hopperctl join {works.key[::-1]}")[1] and not works.knocking()
    for node in (works.nodes["edge"], drive, plc):
        assert f"{JOIN_TYPE:#x}" not in node.run("hopperctl drops")

    works.domain.run("revoke", "plc")
    status, output = plc.attempt("hopperctl join --for 60s")
    assert status == 1 and "refused: its key was revoked or replaced" in output


@pytest.mark.long
def test_wrong_certificates_and_a_false_controller_are_refused(native, tmp_path):
    maker, other = Certified("CN=Acme Root"), Certified("CN=Acme Root")
    withdrawn = Certified(SUBJECT, maker)
    works = Works(native, tmp_path, POLICY + maker.as_authority(crl=maker.crl(withdrawn)) + BY_CERTIFICATE)
    drive = works.plug("drive", "10.0.2.22", "address 02:00:00:00:02:22")
    for certified, cause in (
        (Certified(SUBJECT, other), "not from the authority"),
        (Certified(SUBJECT, maker, days=(-2, -1)), "has expired"),
        (withdrawn, "is revoked"),
    ):
        status, output = join_with(works, drive, certified)
        assert status == 1 and cause in output.splitlines()[-1]
    status, output = join_with(works, drive, Certified("CN=drive-8", maker), "--for 3s")
    assert status == 1 and "not joined in time: the policy does not name it" in output

    # To a node that knows another controller's key, this controller is the false one.
    true_key, works.key = works.key, crypto_scalarmult_base(random.randbytes(32)).hex()
    status, output = join_with(works, drive, Certified(SUBJECT, maker), "--for 4s")
    assert status == 1 and "does not have the key that this node was given" in output
    assert works.status()["drive"]["state"] == "not enrolled" and "bundle" not in drive.run("ls /var/lib/hopper")

    works.key = true_key
    for key in (rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()):
        assert "joined as" in join_with(works, drive, Certified(SUBJECT, maker, key))[1]
        works.domain.run("replace", "drive")
        drive.run("hopperctl unload")


@pytest.mark.long
def test_a_node_that_has_missed_the_control_keys_joins_again_by_itself(native, tmp_path):
    works = Works(native, tmp_path)
    plc = admit(works, "plc", "10.0.2.21")
    plc.ip("link set dev eth0 down")
    works.domain.run("rekey", "--control", "--wait")
    plc.ip("link set dev eth0 up", "route add default via 10.0.2.1")
    assert wait_until(lambda: works.status()["plc"]["installation"] == 2 and works.are_current("plc"), 120)
    assert works.reaches("10.0.2.21")

    # One that only lacks a route keeps its installation.
    plc.ip("route add blackhole 10.0.0.1")
    assert wait_until(lambda: "check its route to the controller" in works.domain.run("status"), 120)
    assert works.status()["plc"]["installation"] == 2

    plc.ip("route del blackhole 10.0.0.1")
    works.domain.run("revoke", "plc", "--wait")
    assert wait_until(lambda: "cannot join again yet: its key was revoked" in works.said("plc"), 120)
    works.domain.run("replace", "plc")
    assert "its key was revoked or replaced" in plc.attempt("hopperctl join --for 60s")[1]


@pytest.mark.long
def test_a_router_joins_and_after_it_is_unloaded_joins_again(native, tmp_path):
    works = Works(native, tmp_path)
    outpost = works.plug("outpost", "10.0.2.2")
    policy = POLICY.replace("flows:", "  outpost: {class: b, address: 10.0.2.2}\nflows:")
    works.domain.apply(policy + f"joining:\n  outpost: {outpost.run('hopperctl fingerprint')}", "--wait")
    for number in (1, 2):
        assert f"installation {number}" in outpost.run(f"hopperctl join {works.key} --for 150s")
        works.start("outpost")
        assert wait_until(lambda: works.are_current("outpost"))
        works.kill("outpost", signal.SIGTERM)
        outpost.run("hopperctl unload")


@pytest.mark.long
def test_a_router_greets_on_the_bridge_that_is_its_lan(native, tmp_path):
    works = Works(native, tmp_path)
    edge = works.nodes["edge"]
    edge.ip("link add name lan up type bridge", "address flush dev down", "link set dev down master lan")
    edge.ip("address add 10.0.2.1/24 dev lan")
    admit(works, "plc", "10.0.2.21", POLICY.replace("{edge: down}", "{edge: lan}"))


@pytest.mark.long
@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_a_host_with_the_module_joins(guest, tmp_path):
    maker = Certified("CN=Acme Root")
    works = Works(guest, tmp_path, POLICY + maker.as_authority() + BY_CERTIFICATE, is_guest=True)
    drive = works.plug("drive", "10.0.2.22", "address 02:00:00:00:02:22")
    assert "joined as" in join_with(works, drive, Certified(SUBJECT, maker))[1]
    works.start("drive")
    assert works.reaches("10.0.2.22") and not works.status()["drive"]["bpf"]
    assert "already joined" in drive.run("hopperctl join --for 60s")


FLOOD = """
import random, socket, sys, time
first = bytes.fromhex(sys.argv[1])
out = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
out.bind(("eth0", 0))
print("flooding", flush=True)
while True:
    for _ in range(50):
        out.send(first[:6] + b"\\2" + random.randbytes(5) + first[12:21] + random.randbytes(8) + first[29:])
    time.sleep(0.01)
"""


@pytest.mark.long
def test_a_flood_of_joins_harms_no_traffic_and_no_honest_join(native, tmp_path):
    """Some thousands a second, each from another MAC address, and each a first message that the controller opens."""
    works = Works(native, tmp_path)
    laptop, drive = works.plug("laptop"), works.plug("drive", "10.0.2.22", "address 02:00:00:00:02:22")
    tap = works.switch.tap("up")
    plc = admit(works, "plc", "10.0.2.21")
    first = next(one for one in tap.receive_all() if one[12:14] == JOIN_TYPE.to_bytes(2) and one[20] == REQUEST)
    tap.close()
    assert first[14:] == join_frame(REQUEST, first[21:29], body=first[37:])
    keys = (f"  {name}: {node.run('hopperctl fingerprint')}" for name, node in (("plc", plc), ("drive", drive)))
    works.domain.apply(POLICY + "joining:\n" + "".join(keys), "--wait")
    sender, receiver = works.nodes["scada"].socket("10.0.7.7"), plc.socket("10.0.2.21", socket.SOCK_DGRAM, 4000)
    laptop.write("/var/lib/flood.py", FLOOD.encode())
    admitted = works.nodes["edge"].show()["admitted"]
    flood = laptop.start(f"python3 /var/lib/flood.py {first.hex()}", "flooding")

    sent = []

    def go_on(condition):
        sender.send_all(batch := [b"%d" % (len(sent) + at) for at in range(20)], ("10.0.2.21", 4000))
        sent.extend(batch)
        return condition()

    assert wait_until(lambda: go_on(lambda: works.nodes["edge"].show()["admitted"] > admitted + 20_000))
    joining = drive.start(f"hopperctl join {works.key} --for 80s")
    works.domain.run("rekey")
    assert wait_until(lambda: go_on(lambda: "joined as" in drive.output_of(joining)))
    assert wait_until(lambda: go_on(lambda: works.status()["edge"]["epochs"] == [2] and works.are_current()))
    laptop.finish(flood, signal.SIGTERM)
    assert sorted(receiver.receive_all(len(sent))) == sorted(sent)
    assert not works.domain.json("status")["controller"]["dropped"] and works.said("edge").count("associated") == 1
