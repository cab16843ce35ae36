"""A repeated number would repeat a nonce. test_host_state.py reloads the module, and test_disks.py kills loads."""

import pytest
from scapy.layers.l2 import Ether

from hopper.layer import Hopper
from hopper.protocol import ENCRYPTED
from support import A4, B4, CRASH, SEALED, SERIES, epoch, flow, in_one_guest, lease_path, packed, store_lease
from support.control import Controller, control_epoch, controlled, enrolment
from support.leases import LEASE
from support.topology import Wire

FLOWS = [flow(B4, A4, 17, 9, ENCRYPTED)]


def number_sent(wire):
    wire.host.socket(B4).sendto(b"", (A4, 9))
    while not (headers := [one for frame in wire.sent(1) if (one := Ether(frame)[Hopper]).port == 9]):
        pass
    return headers[0].instance, headers[0].sequence


def test_numbers_go_on_through_bundles_a_flow_put_back_and_a_power_cut(wiring):
    wire = wiring()
    wire.load(SEALED, flows=FLOWS)
    instance, first = number_sent(wire)
    wire.load(SEALED, flows=FLOWS, serial=2)
    assert number_sent(wire) == (instance, first + 1)
    wire.load(SEALED, serial=3)
    wire.load(SEALED, flows=FLOWS, serial=4)
    assert number_sent(wire) == (instance, first + 2)
    # The second cut follows the load that took the lease, with no other load that stores it again.
    for _ in range(2):
        wire.keeper.run(CRASH)
        wire.load(SEALED, flows=FLOWS, serial=4)
        number = number_sent(wire)
        assert (instance, first + LEASE // 2) < number < (instance, first + 2 * LEASE)
        first = number[1]


@in_one_guest
def test_numbers_go_on_through_a_trial_that_is_undone(hosting):
    wire, settings = Wire(hosting), {"addresses": [packed(B4)], "control": [control_epoch(held=())]}
    wire.host.load(enrolment(**settings))
    wire.host.start("hopperd", ready="loaded")
    controller = Controller(wire.tap)
    controller.welcome()
    controller.offer(controlled(epoch(SEALED, addresses=[B4], flows=FLOWS), serial=2, **settings))
    instance, first = number_sent(wire)
    assert controller.offer(controlled(epoch(SEALED, addresses=[B4]), serial=3, **settings), trial=2).trial
    assert controller.report(lambda report: not report.trial).serial == 2
    assert number_sent(wire) == (instance, first + 1)


@pytest.mark.parametrize("hosting", SERIES[-1:], indirect=True)
def test_numbers_rise_from_the_module_to_bpf_and_back(hosting):
    wire, numbers, datapaths = Wire(hosting), [], []
    for options in ("", "--bpf", ""):
        wire.load(SEALED, flows=FLOWS, options=options)
        numbers.append(number_sent(wire))
        datapaths.append(wire.host.show()["host"]["datapath"])
        wire.host.run("hopperctl unload")
    assert (datapaths, len({instance for instance, _ in numbers})) == (["module", "bpf", "module"], 1)
    assert numbers[0] < numbers[1] < numbers[2]


@in_one_guest
def test_each_start_is_at_random_in_the_first_half_of_its_lease_and_a_new_instances_below_2_to_the_63(hosting):
    def first_numbers(prepare):
        for _ in range(6):
            wire.host.run("hopperctl unload")
            prepare()
            wire.load(SEALED, flows=FLOWS)
            yield number_sent(wire)

    wire = Wire(hosting)
    # As from six copies of one state folder.
    instances, clones = zip(*first_numbers(lambda: store_lease(wire.host, 7, 1000)), strict=True)
    assert (set(instances), len(set(clones))) == ({7}, 6)
    assert min(clones) >= 1000 and 2**36 < max(clones) < 1000 + LEASE // 2
    new = {number for _, number in first_numbers(lambda: wire.host.run(f"rm {lease_path()}"))}
    assert len({number // LEASE for number in new}) > 3 and 2**56 < max(new) < 2**63
