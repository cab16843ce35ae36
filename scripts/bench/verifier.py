"""The time that one packet takes in the XDP program, and in the references."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from bench import BUILT, probes
from bench.workloads import AES, SEALED, SIZES, SPECK, SUITES, router_bundle, workload
from lab import XDP_OBJECT
from lab.machine import Machine, Node

MACS = (1, 2, 10)
FLOWS = (10, 100, 1_000, 10_000, 100_000, 1_000_000)
FORGED_POOL, COLD_POOL = 65_536, 5_000
XDP_DROP, XDP_PASS = 1, 2

WITH_FREE_BITS = "forged with free bits"
_FORGERIES = {"forged": probes.FORGED, WITH_FREE_BITS: probes.FORGED_NETWORKS}

Sampler = Callable[[], float]


@dataclass(frozen=True)
class Case:
    """`what` is paper, floor, portable or tuned; or hollow or crypto, the two parts of the tuned path."""

    what: str
    suite: str = AES
    macs: int = 2
    size: int = 78  # one of SIZES, whatever the suite
    traffic: str = "honest"  # or forged, forged with free bits, or cold
    flows: int = 1
    ipv6: bool = False


def _cases(what: str, suite: str) -> Iterator[Case]:
    base = Case(what, suite)
    yield from (replace(base, macs=macs, size=size) for macs in MACS for size in SIZES)
    yield replace(base, size=98, ipv6=True)
    if what in ("paper", "floor"):
        return
    for macs, size, ipv6 in ((2, 78, False), (2, 1514, False), (2, 98, True), (10, 78, False)):
        yield replace(base, macs=macs, size=size, ipv6=ipv6, traffic="forged", flows=FORGED_POOL)
    yield from (replace(base, size=size, traffic="cold", flows=COLD_POOL) for size in (78, 1514))
    if suite == SEALED:
        yield replace(base, traffic=WITH_FREE_BITS, flows=FORGED_POOL)
        yield replace(base, size=98, ipv6=True, traffic=WITH_FREE_BITS, flows=FORGED_POOL)
    if what in ("portable", "tuned"):
        yield from (replace(base, flows=flows) for flows in FLOWS)


class Rig:
    """A router for each program and set of keys, and a pool for each kind of traffic, made when first needed."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self._serials = machine, itertools.count(2)
        self.module_loaded = not machine.root.attempt("test -e /sys/kernel/btf/hopper")[0]
        self.router = functools.cache(self.fresh_router)
        self.pool = functools.cache(self._make_pool)

    def object_of(self, what: str) -> str:
        shipped = "tuned" if self.module_loaded else "portable"
        return XDP_OBJECT if what == shipped else f"{BUILT}/{what}.bpf.o"

    def fresh_router(self, what: str, suite: str = AES, macs: int = 0, limits: bool = False) -> tuple[Node, int]:
        node = self.machine.node(what)
        node.ip("link add name port type veth", f"link set dev port xdp obj {self.object_of(what)} sec xdp")
        if macs:
            node.load(router_bundle(suite, macs, limits))
        return node, self.machine.call(probes.program_on, node.key, "port")

    def _make_pool(self, suite: str, size: int, ipv6: bool, kind: int, flows: int) -> int:
        return self.machine.call(probes.make_pool, workload(suite, 0, size, ipv6), kind, flows)

    def native(self, case: Case) -> Sampler:
        function = "time_tuned_crypto" if case.what == "crypto" else "time_reference"
        derives = case.what == "paper" or case.traffic != "honest"
        work = workload(case.suite, case.macs, case.size, case.ipv6)
        return lambda: self.machine.call(probes.time_native, function, work, derives, 1500)

    def driven(self, case: Case) -> tuple[Sampler, Sampler]:
        """The program behind the driver, and an empty program behind the same driver."""
        forged = case.traffic in _FORGERIES
        kind = _FORGERIES.get(case.traffic, probes.ZERO_TAGS if case.what == "hollow" else probes.HONEST)
        pool = self.pool(case.suite, case.size, case.ipv6, kind, case.flows)
        node, program = self.router(case.what, case.suite, case.macs)
        work = workload(case.suite, case.macs, case.size, case.ipv6)

        # About three milliseconds, beside which the first packets on a cold processor do not count.
        repeat = 20_000 if case.suite == SEALED else max(5000 * (case.flows > 1), 800_000 // (case.size + 120))

        def run(target: int, repeat: int) -> float:
            verdict = XDP_DROP if forged and target == program else XDP_PASS
            return self.machine.call(probes.time_driven, pool, target, work, repeat, verdict)

        def sample() -> float:
            if case.traffic == "cold":
                node.load(router_bundle(case.suite, case.macs, serial=next(self._serials)))
                return run(program, case.flows)
            if not forged and case.flows > 1:
                # Other pools have been through this cache since. Past its size, more warming changes nothing.
                run(program, min(case.flows, 100_000))
            return run(program, repeat)

        dropped = sum(node.drops().values())
        run(program, min(case.flows, 100_000))
        if sum(node.drops().values()) - dropped != (case.flows if forged else 0):
            raise RuntimeError(f"wrong verdicts in {case}")
        return sample, lambda: run(self.router("empty")[1], 20_000)


def best_in_turns(samplers: dict[Any, Sampler], rounds: int, rarely: Container[Any] = ()) -> dict[Any, float]:
    """A neighbour can halve a virtual machine's speed for a while, so all take turns and each keeps its best."""
    best = dict.fromkeys(samplers, math.inf)
    for turn in range(rounds):
        for key, sample in samplers.items():
            if key not in rarely or turn % 4 == 0:
                best[key] = min(best[key], sample())
    return best


def measure(rig: Rig, rounds: int) -> list[dict[str, Any]]:
    cases = [case for suite in SUITES for case in _cases("portable", suite)]
    # A router takes nothing from the module for the sealed suite.
    for what in ["tuned"] if rig.module_loaded else ["hollow", "crypto"]:
        cases += [*_cases(what, AES), *_cases(what, SPECK)]
    cases += [*_cases("paper", AES), *_cases("floor", AES)]
    samplers: dict[Any, Sampler] = {}
    for case in cases:
        if case.what in ("paper", "floor", "crypto"):
            samplers[case] = rig.native(case)
        else:
            samplers[case], samplers[case, "driver"] = rig.driven(case)
    slow = {case for case in cases if case.traffic == "honest" and case.flows > 10_000}
    best = best_in_turns(samplers, rounds, slow)

    times = {case: best[case] - best.get((case, "driver"), 0) for case in cases}
    for case in cases:
        if case.what == "hollow":
            times[replace(case, what="tuned")] = times[case] + times[replace(case, what="crypto")]
    return [asdict(case) | {"ns": round(time, 1)} for case, time in times.items()]


def measure_cores(rig: Rig, cpus: list[int], rounds: int) -> dict[str, float]:
    """How many times one CPU's rate two of them give, on one flow."""
    if len(cpus) < 2:
        return {}
    programs = {f"portable {suite}": (suite, rig.router("portable", suite, 2)[1]) for suite in SUITES}
    if rig.module_loaded:
        programs[f"tuned {AES}"] = AES, rig.router("tuned", AES, 2)[1]
    samplers: dict[Any, Sampler] = {
        (name, count): functools.partial(
            rig.machine.call, probes.time_on_cpus, program, workload(suite, 2, 78), 20_000, cpus[-count:]
        )
        for name, (suite, program) in programs.items()
        for count in (1, 2)
    }
    best = best_in_turns(samplers, 4 * rounds)
    return {name: round(best[name, 1] / best[name, 2], 2) for name in programs}
