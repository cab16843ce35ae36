"""hopperd tags its own datagrams, with libraries whose code for 32-bit ARM is their own."""

import pytest

from hopper.protocol import Parameters
from lab import boot
from support import ALL_SUITES, B4, epoch, packed
from support.control import Controller, control_epoch, controlled, enrolment
from support.hopperd import start
from support.topology import Wire


@pytest.mark.platforms
def test_a_host_fetches_its_bundle_in_each_suite():
    with boot.guest("armhf", options="panic_on_warn=1") as machine:
        machine.root.run("modprobe hopper")
        for parameters in map(Parameters, ALL_SUITES):
            with machine.scope():
                wire = Wire(machine)
                control = [control_epoch(held=(), parameters=parameters)]
                settings = {"addresses": [packed(B4)], "control": control}
                start(wire.host, enrolment(**settings))
                controller = Controller(wire.tap, parameters=parameters)
                controller.welcome()
                assert controller.offer(controlled(epoch(addresses=[B4]), **settings)).data == ((5,), 5)
