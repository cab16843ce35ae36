"""The flow cache, judged by its memory and not by a clock."""

import os
import random

import pytest

from hopper.protocol import Parameters
from lab import bpf
from support import Router, cases, epoch, tagged, udp

LINE = 64
FLOWS = [tagged(udp(dport=port)) for port in range(500)]


@pytest.fixture
def router(native):
    made = Router(native)
    made.load(epoch(held=[0, 1]))
    return made


def lines_written(router, cpu, frames, passing):
    machine, node = router.node.machine, router.node.key
    before = machine.call(bpf.router_memory, node)
    assert {passed for passed, _ in machine.call(bpf.judge_on, cpu, node, "plain", frames)} == {passing}
    after = machine.call(bpf.router_memory, node)
    assert len(before) == len(after) < 16 << 20  # two exist while one replaces the other
    return {at for at in range(0, len(after), LINE) if before[at : at + LINE] != after[at : at + LINE]}


def test_a_forged_flood_evicts_nothing(router):
    cpu, chance = min(os.sched_getaffinity(0)), random.Random(6)
    assert len(lines_written(router, cpu, FLOWS, True)) > len(FLOWS)
    flood = [cases.changed(chance.choice(FLOWS), 26, *chance.randbytes(8)) for _ in range(20000)]
    # Only the place where keys are derived, which is ahead of the slots.
    assert len(lines_written(router, cpu, flood, False)) <= 2


def test_cores_write_no_line_in_common(router):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("this machine has one CPU")
    first, second = (lines_written(router, cpu, FLOWS, True) for cpu in cpus[:2])
    assert max(first) < min(second)


def test_more_flows_than_the_cache_has_places_for_all_pass(native):
    router, parameters, chance = Router(native), Parameters(macs=2, mac_bytes=4), random.Random(4)
    # A second epoch with every key makes the slots large, and so few.
    router.load(epoch(parameters, held=[0, 1]), epoch(Parameters(macs=32), 6, send=False, held=range(32)))
    frames = [tagged(udp(dport=port), parameters) for port in chance.sample(range(65536), 9000)]
    assert set(router.judge(frames * 2)) == {"passed"}
