"""How long a SCHED_FIFO task waits on a real-time kernel, in instructions, while a normal task sends through HOPPER."""

from collections.abc import Iterator
from typing import Any

from bench.hosts import COUNT_INSTRUCTIONS
from bench.workloads import AES, SEALED
from lab import boot
from lab.machine import Machine
from lab.rivals import Rivals

KERNELS = ("rt", "rt-6.12")
# The size of a send, and of the segments into which the kernel cuts it.
SENDS = {"1,400 bytes": (1400, 0), "64 KB, one datagram": (64_000, 0), "64 KB, segmented": (64_000, 1400)}


def _waits(machine: Machine, what: str, rivals: Rivals) -> Iterator[dict[str, Any]]:
    for send, sizes in SENDS.items():
        wake, own_send, arrived = rivals.wait(*sizes)
        if not arrived:
            raise RuntimeError(f"nothing arrived through {what}")
        yield {
            "release": machine.root.run("uname -r").strip(),
            "what": what,
            "send": send,
            "wake": wake,
            "own_send": own_send,
        }


def _protected(machine: Machine, what: str, options: str) -> Iterator[dict[str, Any]]:
    with machine.scope():
        rivals = Rivals(machine)
        for suite in (SEALED, AES):
            rivals.load(suite, options)
            yield from _waits(machine, f"{what}, {suite}", rivals)


def measure() -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    for kernel in KERNELS:
        with boot.guest(kernel, qemu=COUNT_INSTRUCTIONS) as machine:
            # Otherwise a task that has been kept waiting by a throttle would count.
            machine.root.write("/proc/sys/kernel/sched_rt_runtime_us", b"-1")
            with machine.scope():
                results += _waits(machine, "no HOPPER", Rivals(machine))
            results += _protected(machine, "BPF", "--bpf")
            machine.root.run("modprobe hopper")
            results += _protected(machine, "module", "")
    return results


def render(results: list[dict[str, Any]]) -> str:
    rows: dict[tuple[str, str], list[str]] = {}
    for one in results:
        rows.setdefault((one["release"], one["what"]), []).append(f"{one['wake']:,} / {one['own_send']:,}")
    lines = [["kernel", "hosts", *SENDS], ["---"] * (2 + len(SENDS)), *([*key, *row] for key, row in rows.items())]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"Instructions for which a real-time task waited at most, to wake / for a send of its own:\n\n{table}"
