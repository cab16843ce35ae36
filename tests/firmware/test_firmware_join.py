"""The sensor joins through two enforcing routers, with no file carried to it."""

import random
import re

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from nacl.bindings import crypto_scalarmult_base

from lab.firmware import Firmware
from lab.machine import wait_until
from support.joining import JOIN_TYPE, POLICY, Certified, Works

PLC, SUBJECT = "10.0.2.21", "CN=sensor-7,O=Acme"


class Field(Works):
    """The sensor is to be the node `plc`."""

    def __init__(self, native, folder, image):
        super().__init__(native, folder)
        self.device = Firmware(image, self.switch, folder)
        self.switch.ip("link set dev zeth0 master bridge")

    def fingerprint(self, options=""):
        return re.search(r"\b[0-9a-f]{32}\b", self.device.shell(f"hopper fingerprint {options}"))[0]

    def shows(self, words, seconds=120):
        assert wait_until(lambda: words in self.device.shell("hopper show"), seconds), self.device.shell("hopper show")

    def admit(self, policy=POLICY):
        self.domain.apply(f"{policy}joining: {{plc: {self.fingerprint()}}}", "--wait")
        self.device.shell(f"hopper join {self.key}")
        self.shows("reached, as installation 1")
        assert self.reaches(PLC)

    def start_with(self, certified, *intermediate):
        self.device.cut_power()
        key = certified.key.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        self.device.flash(key + b"".join(one.der for one in (certified, *intermediate)))
        self.device.power_on()

    def miss_the_control_keys(self, *more):
        self.device.cut_power()
        self.domain.run("rekey", "--control", "--wait")
        if more:
            self.domain.run(*more)
        self.device.power_on()


@pytest.fixture
def field(native, image, tmp_path):
    made = Field(native, tmp_path, image)
    try:
        made.device.power_on()
        yield made
    finally:
        made.device.cut_power()
        print(made.device.log[-6000:])


def test_it_knocks_and_joins_once_the_policy_has_its_fingerprint(field):
    device, fingerprint = field.device, field.fingerprint()
    assert f"fingerprint is {fingerprint}" in device.log
    field.shows("it lacks the controller's key")
    assert "64 digits" in device.shell(f"hopper join {field.key[:-1]}")
    device.shell(f"hopper join {field.key.upper()}")
    field.shows("joining: the policy does not name it")
    assert fingerprint in (line := field.line_to_add("plc"))

    field.domain.apply(f"{POLICY}joining:\n{line}")
    device.reboot()
    assert "current" in device.shell("hopper sync").split()
    assert field.fingerprint() == fingerprint and field.reaches(PLC)
    field.domain.run("rekey", "--control", "--wait")
    tap = field.switch.tap("zeth0")
    device.reboot()
    field.shows("reached, as installation 1")
    assert field.reaches(PLC) and not any(frame[12:14] == JOIN_TYPE.to_bytes(2) for frame in tap.receive_all())


def test_it_joins_by_a_makers_certificate_and_by_no_wrong_one(field):
    root = Certified("CN=Acme Root")
    maker = Certified("CN=Acme Devices", root, is_ca=True)
    withdrawn = Certified(SUBJECT, root)
    joining = f"joining: {{plc: {{ca: acme, subject: '{SUBJECT}'}}}}"
    field.domain.apply(POLICY + root.as_authority(crl=root.crl(withdrawn)) + joining, "--wait")
    field.device.shell(f"hopper join {field.key}")
    for certified, cause in (
        (Certified(SUBJECT, Certified("CN=Acme Root")), "not from the authority"),
        (Certified(SUBJECT, root, days=(-2, -1)), "has expired"),
        (withdrawn, "is revoked"),
        (Certified("CN=sensor-8", root), "does not name it"),
    ):
        field.start_with(certified)
        field.shows(cause)
    assert field.status()["plc"]["state"] == "not enrolled"
    field.start_with(Certified(SUBJECT, maker), maker)
    assert field.reaches(PLC)


def test_it_refuses_a_false_controller(field):
    """To a device that knows another controller's key, this controller is the false one."""
    field.domain.apply(f"{POLICY}joining: {{plc: {field.fingerprint()}}}", "--wait")
    field.device.shell(f"hopper join {crypto_scalarmult_base(random.randbytes(32)).hex()}")
    field.shows("does not have the key that this node was given")
    field.shows("keys: none")
    assert field.status()["plc"]["state"] == "not enrolled" and not field.knocking()


def test_it_joins_again_by_itself_but_not_once_it_is_revoked(field):
    field.admit()
    field.miss_the_control_keys()
    field.shows("reached, as installation 2")
    assert field.reaches(PLC)

    field.domain.run("revoke", "plc", "--wait")
    field.device.reboot()
    field.shows("joining: its key was revoked")
    revoked = field.fingerprint()
    field.domain.run("replace", "plc")
    assert field.fingerprint("--new-key") != revoked
    field.domain.apply(f"{POLICY}joining: {{plc: {field.fingerprint()}}}")
    assert field.reaches(PLC)


def test_a_sleeper_that_has_lost_the_control_keys_joins_again_when_it_syncs(field):
    field.admit(POLICY.replace("10.0.2.21,", "10.0.2.21, sleeps: 6h,"))
    field.miss_the_control_keys("rekey", "--step", "--control", "--wait")
    assert wait_until(lambda: "not current" not in field.device.shell("hopper sync"), 180)
    field.shows("reached, as installation 2")
    assert field.reaches(PLC)
