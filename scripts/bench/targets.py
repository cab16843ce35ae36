"""What we aim for, and how a run compares."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from bench.verifier import COLD_POOL, FORGED_POOL, WITH_FREE_BITS, Case
from bench.workloads import AES, SEALED, SPECK, frame_size

Results = dict[str, Any]
WIRE_OVERHEAD = 24  # checksum, preamble and gap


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


def gigabits(results: Results, case: Case) -> float:
    """On the wire, for one core that does nothing else."""
    return (frame_size(case.suite, case.size) + WIRE_OVERHEAD) * 8 / time_of(results, case)


def _verifier_targets(results: Results) -> Iterator[Target]:
    sealed = Case("portable", SEALED)
    for case, reference, limits in (
        (sealed, "paper", (0.4, 0.13)),
        (replace(sealed, traffic="forged", flows=FORGED_POOL), "paper", (0.9, 0.3)),
        (replace(sealed, traffic="cold", flows=COLD_POOL), "paper", (0.9, 0.3)),
        (Case("portable", AES), "paper", (1.6, 5.0)),
        (Case("portable", SPECK), "paper", (1.0, 2.7)),
        (Case("tuned", AES), "floor", (2.0, 1.15)),
        (Case("tuned", AES, 10), "paper", (0.2, 0.45)),
    ):
        for size, limit in zip((78, 1514), limits, strict=True):
            ratio = time_of(results, replace(case, size=size)) / time_of(results, Case(reference, AES, case.macs, size))
            name = f"{label(results, case.what, case.suite)}, {case.macs} MACs, {case.traffic}, {size} bytes"
            yield Target(f"{name}, over {reference}", ratio, limit)
    for size, ipv6 in ((78, False), (98, True)):
        worst = time_of(results, replace(sealed, size=size, ipv6=ipv6, traffic=WITH_FREE_BITS, flows=FORGED_POOL))
        name = f"portable {SEALED}, 2 MACs, {WITH_FREE_BITS}, smallest IPv{6 if ipv6 else 4} frame, over paper"
        yield Target(name, worst / time_of(results, Case("paper", size=size, ipv6=ipv6)), 0.9)
        for what, suite in itertools.product(("portable", "tuned"), (AES, SPECK)):
            honest = Case(what, suite, size=size, ipv6=ipv6)
            ratio = time_of(results, replace(honest, traffic="forged", flows=FORGED_POOL)) / time_of(results, honest)
            name = f"{label(results, what, suite)}, 2 MACs, smallest IPv{6 if ipv6 else 4} frame, forged over honest"
            yield Target(name, ratio, 2.5)
    for name, gain in results["cores"].items():
        yield Target(f"{name}, two cores over one", gain, 1.8, at_least=True)
    if gain := results["cores"].get(f"portable {SEALED}"):
        yield Target(f"{SEALED}, smallest frame, Gbit/s on two cores", gain * gigabits(results, sealed), 10, True)
    yield Target(f"{SEALED}, full size, Gbit/s on one core", gigabits(results, replace(sealed, size=1514)), 40, True)


def _replay_targets(results: Results) -> Iterator[Target]:
    for row in results["replays"]["cost"]:
        yield Target(f"replay limit, {row['suite']}, on over off", row["limit"] / row["off"], 1.5)
    flood = results["replays"]["flood"]
    name = f"replay limit, per cent passed of {flood['sent']:,} copies of {flood['recorded']:,} packets"
    yield Target(name, 100 * flood["passed"] / flood["sent"], 1)


def _delegate_targets(results: Results) -> Iterator[Target]:
    rows = {(row["suite"], row["encrypted"]): row for row in results["delegate"] if row["size"] == 1514}
    for encrypted, limit in ((False, 0.35), (True, 0.8)):
        for part in ("tagging", "checking"):
            ours = f"{rows[AES, False]['what']} {SEALED}{', encrypted' * encrypted}"
            name = f"delegate {part}, {ours}, 1514 bytes, over {AES}"
            yield Target(name, rows[SEALED, encrypted][part] / rows[AES, False][part], limit)
    for row in results["delegate"]:
        if row["suite"] != SEALED:
            name = f"delegate, {row['what']} {row['suite']}, {row['size']} bytes, the slower way, over the verifier"
            yield Target(name, max(row["tagging"], row["checking"]) / row["verifier"], 1.3)
    usual = min(row[part] for row in results["delegate"] for part in ("tagging", "checking"))
    for row in results["isolation"]:
        yield Target(f"isolation, {row['mode']} mode, over a delegate's cheapest packet", row["nanoseconds"] / usual, 1)


def _host_targets(results: Results) -> Iterator[Target]:
    counts = {(row["what"], row["payload"]): row["instructions"] for row in results["hosts"]}
    for ours, peer, size, limit in (
        (SEALED, "ESP-GCM", 64, 1.0),
        (SEALED, "WireGuard", 1200, 0.6),
        (f"{SEALED}, encrypted", "WireGuard", 64, 0.8),
        (f"{SEALED}, encrypted", "WireGuard", 1200, 0.8),
        (AES, "AH-SHA256", 64, 1.0),
        (AES, "AH-SHA256", 1200, 1.0),
        (AES, "WireGuard", 64, 0.6),
    ):
        if counts:
            ratio = counts[f"HOPPER {ours}", size] / counts[peer, size]
            yield Target(f"host {ours}, {size} bytes, instructions over {peer}", ratio, limit)


def compare(results: Results) -> list[Target]:
    kinds = _verifier_targets, _replay_targets, _delegate_targets, _host_targets
    return [target for kind in kinds for target in kind(results)]
