"""What we aim for, and how a run compares."""

import itertools
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from bench.verifier import FORGED_POOL, Case
from bench.workloads import AES, SPECK

Results = dict[str, Any]


class Target(NamedTuple):
    name: str
    value: float
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


def time_of(results: Results, case: Case) -> float:
    (time,) = (row["ns"] for row in results["verifier"] if asdict(case).items() <= row.items())
    return float(time)


def label(results: Results, what: str, suite: str = AES) -> str:
    if what in ("paper", "floor", "empty"):
        return what
    return f"{what} {suite}" + (" (estimate)" if what == "tuned" and results["tuned_is_estimate"] else "")


def _verifier_targets(results: Results) -> list[Target]:
    targets = []
    for what, suite, macs, reference, limits in (
        ("portable", AES, 2, "paper", (1.6, 6.0)),
        ("portable", SPECK, 2, "paper", (1.0, 2.7)),
        ("tuned", AES, 2, "floor", (2.0, 1.15)),
        ("tuned", AES, 10, "paper", (0.2, 0.45)),
    ):
        for size, limit in zip((78, 1514), limits, strict=True):
            ratio = time_of(results, Case(what, suite, macs, size)) / time_of(results, Case(reference, AES, macs, size))
            targets.append(
                Target(f"{label(results, what, suite)}, {macs} MACs, {size} bytes, over {reference}", ratio, limit)
            )
    for what, suite, ipv6 in itertools.product(("portable", "tuned"), (AES, SPECK), (False, True)):
        honest = Case(what, suite, size=98 if ipv6 else 78, ipv6=ipv6)
        ratio = time_of(results, replace(honest, traffic="forged", flows=FORGED_POOL)) / time_of(results, honest)
        name = f"{label(results, what, suite)}, 2 MACs, smallest IPv{6 if ipv6 else 4} frame, forged over honest"
        targets.append(Target(name, ratio, 2.5))
    return targets


def compare(results: Results) -> list[Target]:
    targets = _verifier_targets(results)
    for name, gain in results["cores"].items():
        targets.append(Target(f"{name}, two cores over one", gain, 1.8, at_least=True))
    for row, part in itertools.product(results["delegate"], ("tagging", "checking")):
        name = f"delegate {part}, {row['what']} {row['suite']}, 10 MACs, {row['size']} bytes, over the verifier"
        targets.append(Target(name, row[part] / row["verifier"], 1.3))
    counts = {(row["what"], row["payload"]): row["instructions"] for row in results["hosts"]}
    for peer, size, limit in (("AH-SHA256", 64, 1.0), ("AH-SHA256", 1200, 1.0), ("WireGuard", 64, 0.6)):
        if counts:
            ratio = counts[f"HOPPER {AES}", size] / counts[peer, size]
            targets.append(Target(f"host {AES}, {size} bytes, instructions over {peer}", ratio, limit))
    return targets
