import argparse
import json
import re
import sys
from pathlib import Path

from bench import BUILT, forwarding, hosts, plots, probes, tables, verifier
from bench.targets import Results, compare
from lab import boot
from lab.machine import Machine


def _say(text: str) -> None:
    print(f"{text}...", file=sys.stderr, flush=True)


def measure(machine: Machine, rounds: int) -> Results:
    cpus, rig = machine.call(probes.pin), verifier.Rig(machine)
    model = re.findall(r"model name\s*: (.*)", machine.root.read("/proc/cpuinfo").decode())
    kernel = re.findall(r"\d+\.\d+", machine.root.run("uname -r"))
    results: Results = {"format": 1, "machine": f"{model[0]}, {len(cpus)} cores, Linux {kernel[0]}", "rounds": rounds}
    results["tuned_is_estimate"] = not rig.module_loaded
    _say("Timing the verifier and the references")
    results["verifier"] = verifier.measure(rig, rounds)
    _say("Timing two cores")
    results["cores"] = verifier.measure_cores(rig, cpus, rounds)
    _say("Forwarding over veth")
    results["forwarding"] = forwarding.measure(rig, rounds)
    return results


def main() -> None:
    parser = argparse.ArgumentParser("make bench BENCH=", description="Needs root, AES-NI and a quiet machine.")
    parser.add_argument("--rounds", type=int, default=40, help="turns that each measurement gets (40)")
    parser.add_argument("--no-hosts", action="store_true", help="leave out the instruction counts, which need a guest")
    parser.add_argument("--output", type=Path, default=Path(BUILT, "results"), help="a folder (build/bench/results)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds is {arguments.rounds}; give 1 or more")
    if "aes" not in Path("/proc/cpuinfo").read_text().split():
        parser.error("this CPU has no AES instructions")
    arguments.output.mkdir(parents=True, exist_ok=True)

    with boot.native() as machine:
        results = measure(machine, arguments.rounds)
    results["hosts"] = []
    if not arguments.no_hosts:
        _say("Counting a host's instructions in a guest")
        results["hosts"] = hosts.measure()
    results["targets"] = [target._asdict() | {"met": target.met} for target in compare(results)]

    text = tables.render(results)
    (arguments.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (arguments.output / "results.md").write_text(text)
    plots.save(results, arguments.output)
    print(f"{text}\nThese tables, the JSON and the plots are in {arguments.output}.")


if __name__ == "__main__":
    main()
