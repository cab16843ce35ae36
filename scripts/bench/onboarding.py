"""What each way into a domain costs the sensor. docs/joining.md explains the measurement."""

import argparse
import os
import re
import tempfile
import textwrap
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bench.firmware import flash_and_ram, print_row
from bench.sensor import COUNT_INSTRUCTIONS, INSTRUCTIONS_PER_CYCLE
from hopper.control import kiss
from hopper.protocol import DATA_EPOCHS, HEADER_SIZE, IP_PROTOCOL
from lab import boot
from lab.domain import Domain
from lab.firmware import QEMU, Firmware, board_of
from lab.fleet import CONTROLLER, Fleet
from lab.machine import Machine, Node, wait_until

# An image has this for a controller's key, since the domain is made only when it runs.
PLACEHOLDER = b"7" * 64
WAYS = {"file": "An enrolment file", "key": "Joining by a key", "certificate": "Joining by a certificate"}
# On a busy machine both sides repeat messages, so the run with the fewest counts.
RUNS = 3
JOIN_TYPE = b"\x88\xb7"
POLICY = """\
version: 1
domain: bench
controller: admin
legacy: [arp]
hosts:
  admin: {addresses: 10.0.9.5}
  sensor: {addresses: 10.0.2.31, router: 10.0.2.1/24}
forwarders:
  router: {address: 10.0.9.1}
flows:
  - {from: sensor, to: admin, services: [udp/4001]}
greeters: {router: field}
"""


def make_certificates() -> tuple[str, bytes]:
    """The policy's words for a maker, and the sensor's key and certificate. All are of P-256."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("maker", "sensor")}
    now, made = datetime.now(UTC), {}
    for name, key in keys.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={one},O=Acme") for one in ("maker", name))
        life = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *life)
        builder = builder.add_extension(x509.BasicConstraints(name == "maker", None), critical=True)
        made[name] = builder.sign(keys["maker"], hashes.SHA256())
    pem = textwrap.indent(made["maker"].public_bytes(Encoding.PEM).decode(), " " * 6)
    words = f"authorities:\n  maker:\n    certificate: |\n{pem}"
    words += "joining: {sensor: {ca: maker, subject: 'CN=sensor,O=Acme'}}"
    secret = keys["sensor"].private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return words, secret + made["sensor"].public_bytes(Encoding.DER)


def start_plant(machine: Machine, folder: Path) -> tuple[Fleet, Node]:
    """admin ── router ── switch, and the node that has the switch."""
    admin, router, cables = map(machine.node, ("admin", "router", "cables"))
    cables.ip("link add name switch up type bridge mcast_snooping 0")
    cables.connect("uplink", router, "field", "master switch")
    router.connect("up", admin, "eth0")
    router.ip("address add 10.0.2.1/24 dev field", "address add 10.0.9.1/24 dev up")
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
    admin.ip("address add 10.0.9.5/24 dev eth0", "route add default via 10.0.9.1")
    fleet = Fleet(Domain(folder, POLICY), admin, {"router": router})
    fleet.start(CONTROLLER)
    fleet.enrol("router")
    return fleet, cables


def is_control(frame: bytes) -> bool:
    """But for calls and invitations, of which the controller sends more the later the device is switched on."""
    if frame[12:14] != b"\x08\x00" or frame[23] != IP_PROTOCOL or frame[35] < DATA_EPOCHS:
        return False
    return frame[34 + HEADER_SIZE + frame[37] + 8 + 1] not in (kiss.CALL, kiss.INVITATION)


def instructions(device: Firmware) -> int:
    """Of HOPPER's two threads, since the start."""
    threads = re.findall(r"(?ms)^[ *]0x\w+ (\S+).*?execution cycles: (\d+)", device.shell("kernel thread list"))
    if not threads:
        raise RuntimeError("the image does not show its threads' cycles: build it with follow.conf")
    return INSTRUCTIONS_PER_CYCLE * sum(int(cycles) for name, cycles in threads if name.startswith("hopper"))


def bring_in(fleet: Fleet, cables: Node, device: Firmware, way: str) -> None:
    """Starts the device for the first time. It gets its cable once the policy knows it."""
    words = ""
    if way == "file":
        device.flash(fleet.domain.enrolment("sensor"))
    elif way == "certificate":
        words, file = make_certificates()
        device.flash(file)
    else:
        device.power_on()
        words = f"joining: {{sensor: {re.findall('[0-9a-f]{32}', device.shell('hopper fingerprint'))[0]}}}"
    fleet.domain.apply(POLICY + words, "--wait")
    cables.ip("link set dev zeth0 master switch")
    if way != "key":
        # Linux takes up one change of carrier a second, and the first hellos would be repeated meanwhile.
        time.sleep(2)
        device.power_on()


def measure(machine: Machine, folder: Path, way: str, image: Path) -> list[int]:
    """Frames and bytes of joining, the same of the control channel, and instructions."""
    fleet, cables = start_plant(machine, folder)
    if way != "file" and PLACEHOLDER not in image.read_bytes():
        raise RuntimeError(f"build {image} with CONFIG_HOPPER_CONTROLLER_KEY set to 64 sevens")
    key = fleet.domain.json("keys")["controller_key"].encode()
    (folder / "zephyr.elf").write_bytes(image.read_bytes().replace(PLACEHOLDER, key))
    device = Firmware(folder / "zephyr.elf", cables, folder, COUNT_INSTRUCTIONS)
    try:
        wire = cables.tap("uplink")
        bring_in(fleet, cables, device, way)
        if not wait_until(lambda: fleet.are_current("sensor"), 60):
            raise RuntimeError(f"the sensor has not become current:\n{device.shell('hopper show')}")
        time.sleep(0.5)
        spent, frames = instructions(device), wire.receive_all()
    finally:
        device.cut_power()
    kinds = [one for one in frames if one[12:14] == JOIN_TYPE], list(filter(is_control, frames))
    return [*(figure for some in kinds for figure in (len(some), sum(map(len, some)))), spent]


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.onboarding", description=f"Takes zephyr.elf of {QEMU}. Needs root."
    )
    for way, words in WAYS.items():
        parser.add_argument(f"--{way}", type=Path, metavar="IMAGE", help=words.lower())
    images = {way: image.resolve() for way, image in vars(parser.parse_args()).items() if image}
    if not images or os.geteuid():
        parser.error("give at least one image, and run as root")
    for image in images.values():
        if not image.is_file() or image.suffix != ".elf" or board_of(image) != QEMU:
            parser.error(f"{image} is no zephyr.elf of {QEMU}")
    traffic = (f"{unit} {what}" for what in ("to join", "until current") for unit in ("messages", "bytes"))
    print_row("way", *traffic, "instructions", "flash", "RAM")
    print("|---" + "|--:" * 7 + "|")
    with boot.native() as machine:
        for way, image in images.items():
            runs = []
            for _ in range(RUNS):
                with machine.scope(), tempfile.TemporaryDirectory() as folder:
                    runs.append(measure(machine, Path(folder), way, image))
            print_row(WAYS[way], *min(runs), *flash_and_ram(image))


if __name__ == "__main__":
    main()
