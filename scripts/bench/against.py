"""A packet's cost in this tree beside that in another, for a change that is too small to show between two runs.

Usage: python -m bench.against TREE, where TREE has been built with `make node build/kernels/6.12/module/hopper.ko`.
"""

import argparse
import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import delegate, hosts, isolation, probes
from bench.verifier import Rig
from bench.workloads import SEALED
from hopper.util import prose
from lab import ROOT, boot
from lab.machine import Machine

_MODULE = "build/kernels/6.12/module/hopper.ko"
# What was measured, and the figure for the other tree and for this one.
Row = tuple[str, float, float]


def _samplers(machine: Machine, tree: Path) -> Iterator[Callable[[], dict[str, float]]]:
    loader = f"{tree}/build/bin/hopperctl"
    line, cell = delegate.Line(Rig(machine), delegate.Kind(SEALED), loader), isolation.Cell(machine, loader)

    def through_line(size: int) -> dict[str, float]:
        return {f"{part} {size} bytes, ns": time for part, time in line.burst(size).items() if part != "verifier"}

    yield from (functools.partial(through_line, size) for size in (78, 1514))
    yield lambda: {f"isolating in {mode} mode, ns": cell.burst(mode) for mode in isolation.MODES}


def _delegates(trees: tuple[Path, Path], loads: int, rounds: int) -> Iterator[Row]:
    """Where a program and its tables lie in memory matters by some percent, so each is loaded several times."""
    others: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, list[float]] = defaultdict(list)
    with boot.native() as machine:
        machine.call(probes.pin)
        for _ in range(loads):
            with machine.scope():
                pairs = list(zip(*(_samplers(machine, tree) for tree in trees), strict=True))
                for sample_other, sample_own in pairs * rounds:
                    other, own = sample_other(), sample_own()
                    for what, time in other.items():
                        others[what].append(time)
                        ratios[what].append(own[what] / time)
    # Two bursts that follow each other meet the same load from other programs.
    yield from ((what, min(own), min(own) * statistics.median(ratios[what])) for what, own in others.items())


def _modules(trees: tuple[Path, Path]) -> Iterator[Row]:
    counts = []
    for tree in trees:
        with boot.guest("6.12", qemu=hosts.COUNT_INSTRUCTIONS) as machine:
            machine.root.run(f"modprobe hopper && rmmod hopper && insmod {tree / _MODULE}")
            counts.append(hosts.count(machine, hosts.PEERS[f"HOPPER {SEALED}"]))
    yield from ((f"module, {size} bytes, instructions", counts[0][size], counts[1][size]) for size in hosts.PAYLOADS)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.against", description="Needs root, and `make bench` built.")
    parser.add_argument("tree", type=Path, help="another checkout, with its node and its module for 6.12 built")
    parser.add_argument("--only", choices=("bpf", "module"))
    parser.add_argument("--loads", type=int, default=7, help="how often each tree's BPF programs are loaded (7)")
    parser.add_argument("--rounds", type=int, default=60, help="turns that each load gets (60)")
    arguments = parser.parse_args()
    trees = arguments.tree.resolve(), Path(ROOT)
    rows = [] if arguments.only == "module" else list(_delegates(trees, arguments.loads, arguments.rounds))
    rows += [] if arguments.only == "bpf" else _modules(trees)
    cells = [(what, f"{other:,.0f}", f"{own:,.0f}", f"{100 * (own / other - 1):+.1f} %") for what, other, own in rows]
    print(*prose.table(("", "other", "this", "change"), cells), sep="\n")


if __name__ == "__main__":
    main()
