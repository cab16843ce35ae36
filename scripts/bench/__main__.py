import argparse
import json
import os
import re
import sys
from pathlib import Path

from bench import BUILT, delegate, forwarding, hosts, isolation, plots, probes, real_time, replays, tables, verifier
from bench.control import answers, channel, report, scale, stores
from bench.targets import Results, compare
from lab import boot
from lab.machine import Machine

_SCALE_ROUNDS = 3


def _say(text: str) -> None:
    print(f"{text}...", file=sys.stderr, flush=True)


def _describe_machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = re.findall(r"\d+\.\d+", os.uname().release)
    return f"{model[0]}, {len(os.sched_getaffinity(0))} cores, Linux {kernel[0]}"


def measure_packets(machine: Machine, rounds: int) -> Results:
    cpus, rig = machine.call(probes.pin), verifier.Rig(machine)
    results: Results = {}
    results["tuned_is_estimate"] = not rig.module_loaded
    _say("Timing the verifier and the references")
    results["verifier"] = verifier.measure(rig, rounds)
    _say("Timing the replay limit")
    results["replays"] = replays.measure(rig, rounds)
    _say("Timing two cores")
    results["cores"] = verifier.measure_cores(rig, cpus, rounds)
    _say("Forwarding over veth")
    results["forwarding"] = forwarding.measure(rig, rounds)
    _say("Timing the delegate")
    results["delegate"] = delegate.measure(rig, rounds)
    results["isolation"] = isolation.measure(rig, rounds)
    _say("Running iperf3 through two delegates")
    results["streams"] = delegate.measure_streams(rig, rounds)
    return results


def measure_control(machine: Machine, nodes: int, rounds: int) -> Results:
    _say("Timing the channel and TLS")
    results: Results = {"channel": channel.measure(rounds), "scale": []}
    rounds = min(rounds, _SCALE_ROUNDS)
    for store, size in ((stores.KINDS[0], nodes // 10), *((store, nodes) for store in stores.KINDS)):
        _say(f"Running a domain of {size:,} hosts on {store}")
        results["scale"].append(scale.measure(machine, store, size, rounds))
    _say(f"Asking about a domain of {10 * nodes:,} hosts")
    results["answers"] = [answers.measure(machine, store, 10 * nodes, rounds) for store in stores.KINDS]
    return results


def main() -> None:
    parser = argparse.ArgumentParser("make bench BENCH=", description="Needs root, AES-NI and a quiet machine.")
    parser.add_argument("--rounds", type=int, default=40, help="turns that each measurement gets (40)")
    parser.add_argument("--no-hosts", action="store_true", help="leave out the instruction counts, which need a guest")
    parser.add_argument(
        "--only",
        choices=("packets", "control", "real-time"),
        help="the packets' path, the control plane, or (only so) RT kernels",
    )
    parser.add_argument("--nodes", type=int, default=10_000, help="hosts in the largest domain that runs (10000)")
    parser.add_argument("--output", type=Path, default=Path(BUILT, "results"), help="a folder (build/bench/results)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}; give 1 or more")
    if not 10 * scale.MIN_HOSTS <= arguments.nodes <= scale.MAX_HOSTS:
        parser.error(f"--nodes is {arguments.nodes}; give {10 * scale.MIN_HOSTS} to {scale.MAX_HOSTS}")
    if arguments.only in (None, "packets") and "aes" not in Path("/proc/cpuinfo").read_text().split():
        parser.error("this CPU has no AES instructions")
    arguments.output.mkdir(parents=True, exist_ok=True)

    results: Results = {"format": 1, "machine": _describe_machine(), "rounds": arguments.rounds}
    parts, targets = [f"Machine: {results['machine']}.\n"], []
    if arguments.only in (None, "packets"):
        with boot.native() as machine:
            results |= measure_packets(machine, arguments.rounds)
        results["hosts"] = []
        if not arguments.no_hosts:
            _say("Counting a host's instructions in a guest")
            results["hosts"] = hosts.measure()
        plots.save(results, arguments.output)
        parts.append(tables.render(results))
        targets += compare(results)
    if arguments.only == "real-time":
        _say("Counting a real-time task's waits in guests")
        results["real_time"] = real_time.measure()
        parts.append(real_time.render(results["real_time"]))
    if arguments.only in (None, "control"):
        # A machine of its own, since the first one's agent is pinned to a core.
        with boot.native() as machine:
            results |= measure_control(machine, arguments.nodes, arguments.rounds)
        parts.append(report.render(results))
        targets += report.compare(results)
    results["targets"] = [target._asdict() | {"met": target.met} for target in targets]

    text = "\n".join(parts)
    (arguments.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (arguments.output / "results.md").write_text(text)
    print(f"{text}\nThese tables, the JSON and any plots are in {arguments.output}.")


if __name__ == "__main__":
    main()
