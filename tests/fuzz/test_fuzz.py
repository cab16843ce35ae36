"""Each parser under its fuzzer: briefly and from a fixed seed, or for HOPPER_FUZZ_SECONDS as `make fuzz` has it.

A long run keeps its corpus in build/fuzz. A finding lands there too, and the harness takes it as an argument.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from seeds import SEEDS

from lab import ROOT
from support import B_MAC, kernels

SECONDS = int(os.environ.get("HOPPER_FUZZ_SECONDS", 0))
BUILT = Path(ROOT, "build/fuzz")
SHORT_RUNS = {"packet": 200_000, "bundle": 20_000, "channel": 3000, "report": 10_000, "capture": 300}
SHORT_RUNS |= {"message": 30_000, "table": 200, "policy": 200, "relay": 1000, "join": 1500, "application": 500}
PACKET_PARSER = [
    f"{ROOT}/common/{name}.h" for name in ("packet", "plain", "legacy", "routing", "control", "fields", "secret")
]


def corpus_of(name, tmp_path):
    corpus = (BUILT if SECONDS else tmp_path) / f"{name}.corpus"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    return corpus


def options(name):
    length = [f"-max_total_time={SECONDS}"] if SECONDS else [f"-runs={SHORT_RUNS[name]}", "-seed=1"]
    return [*length, "-timeout=120", "-print_final_stats=1", f"-artifact_prefix={BUILT}/{name}."]


def tell(name, output):
    (done,) = re.findall(r"^#\d+\s+DONE.*", output, re.MULTILINE)
    print(f"{name}: {done}")
    assert re.search(r"ft: \d\d", done), "the fuzzer saw no coverage"


def branch_coverage(corpus, tmp_path):
    counted, counts = BUILT / "packet-coverage", tmp_path / "counts"
    subprocess.run([counted, "-runs=0", corpus], env={"LLVM_PROFILE_FILE": counts}, check=True, capture_output=True)
    subprocess.run(["llvm-profdata-19", "merge", counts, "-o", f"{counts}.merged"], check=True)
    export = ["llvm-cov-19", "export", "-summary-only", counted, f"-instr-profile={counts}.merged", *PACKET_PARSER]
    return json.loads(subprocess.check_output(export))["data"][0]["totals"]["branches"]


@pytest.mark.parametrize("name", SHORT_RUNS)
def test_no_input_breaks_it(name, tmp_path):
    harness = (
        [BUILT / name]
        if (BUILT / name).exists()
        else [sys.executable, "-B", Path(__file__).with_name("readers.py"), name]
    )
    corpus, before = corpus_of(name, tmp_path), os.times().children_user
    done = subprocess.run([*harness, *options(name), corpus], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    tell(f"{name}, in {os.times().children_user - before:.0f} s of processor time", done.stderr)
    if name == "packet":
        branches = branch_coverage(corpus, tmp_path)
        print(f"packet: {branches['covered']} of {branches['count']} branches")
        assert branches["percent"] > 95


@pytest.mark.skipif(not SECONDS, reason="the netlink fuzzer needs the debug kernel: run 'make fuzz'")
def test_no_netlink_request_breaks_it(tmp_path):
    corpus = corpus_of("netlink", tmp_path)
    with kernels.debugging(cpus=1, options="rcupdate.rcu_expedited=1") as machine:
        machine.root.run("modprobe hopper; cd /sys/kernel/debug/failslab; echo N >ignore-gfp-wait; echo 0 >verbose")
        node = machine.node("host")
        node.ip(f"link add name eth0 address {B_MAC} type veth peer name eth1")
        pid = node.start(shlex.join([str(BUILT / "netlink"), *options("netlink"), "-max_len=4096", str(corpus)]))
        while not re.search("stat::|ERROR", node.output_of(pid)):
            time.sleep(5)
        status, output = node.finish(pid)
        assert status == 0, output[-4000:]
        tell("netlink", output)
        # What the guest writes stays in its memory.
        for file in node.run(f"ls {corpus}").split():
            (corpus / file).write_bytes(node.read(f"{corpus}/{file}"))
