"""What `replay: limit` costs honest traffic, and how much of a flood it lets through."""

import functools
from typing import Any

from bench import probes
from bench.verifier import XDP_PASS, Rig, Sampler, best_in_turns
from bench.workloads import SEALED, SUITES, workload

RECORDED = 10_000
# More than the forwarder can remember, so that each is a first copy whenever its turn comes.
FRESH = 400_000
# The first eight copies of each always pass, so the share depends on the length. This is two seconds of 10 Gbit/s.
CYCLES = 2000


def _cost(rig: Rig, suite: str, rounds: int) -> dict[str, Any]:
    work, pool = workload(suite, 2, 78), rig.pool(suite, 78, False, probes.ONE_FLOW, FRESH)
    programs = {"off": rig.router("portable", suite, 2), "limit": rig.router("portable", suite, 2, True)}
    programs["driver"] = rig.router("empty")
    samplers: dict[str, Sampler] = {
        name: functools.partial(rig.machine.call, probes.time_driven, pool, program, work, 10_000, XDP_PASS)
        for name, (_, program) in programs.items()
    }
    # A table that traffic has filled, as far as the processor's caches go.
    rig.machine.call(probes.time_driven, pool, programs["limit"][1], work, FRESH // 4, XDP_PASS)
    best = best_in_turns(samplers, rounds)
    if programs["limit"][0].drops():
        raise RuntimeError("the replay limit dropped a first copy")
    return {"suite": suite, **{name: round(best[name] - best["driver"], 1) for name in ("off", "limit")}}


def _flood(rig: Rig) -> dict[str, int]:
    node, program = rig.fresh_router("portable", SEALED, 2, True)
    pool, sent = rig.pool(SEALED, 78, False, probes.ONE_FLOW, RECORDED), RECORDED * CYCLES
    rig.machine.call(probes.time_driven, pool, program, workload(SEALED, 2, 78), sent, probes.ANY_VERDICT)
    passed = node.show()["passed"]
    if node.drops() != {"replay": sent - passed}:
        raise RuntimeError(f"a flood of {sent} got {node.drops()}")
    return {"recorded": RECORDED, "sent": sent, "passed": passed}


def measure(rig: Rig, rounds: int) -> dict[str, Any]:
    return {"cost": [_cost(rig, suite, rounds) for suite in SUITES], "flood": _flood(rig)}
