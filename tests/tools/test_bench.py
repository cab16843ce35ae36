"""The benchmark runs and reports. No time is judged here."""

import json
import os
import subprocess
import sys

import pytest

from lab import ROOT


def run(folder, *options):
    if os.geteuid():
        pytest.skip("the benchmark needs root")
    command = [sys.executable, "-B", "-m", "bench", "--rounds", "1", "--output", folder, *options]
    subprocess.run(command, cwd=f"{ROOT}/scripts", check=True)
    return json.loads((folder / "results.json").read_text())


@pytest.mark.long
def test_one_round_gives_tables_json_and_plots(tmp_path):
    results = run(tmp_path, "--only", "packets", "--no-hosts")
    assert {row["what"] for row in results["verifier"]} >= {"paper", "floor", "portable", "tuned"}
    assert max(row["flows"] for row in results["verifier"]) == 1_000_000
    assert ("(estimate)" in (tmp_path / "results.md").read_text()) == results["tuned_is_estimate"]
    for name in ("throughput", "flows", "latency"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_simulated_nodes_start_rekey_and_hear_of_a_revocation(tmp_path):
    results = run(tmp_path, "--only", "control", "--nodes", "110")
    small, large, in_database = results["scale"]
    assert in_database["receivers"] == large["receivers"]
    assert [one["hosts"] for one in results["answers"] if one["enrolled"]["grant_seconds"]] == [1100, 1100]
    assert (small["hosts"], large["hosts"], large["flows"]) == (11, 110, 1100)
    # Among eleven hosts, each sends to all the others.
    assert small["receivers"] == 10 and large["receivers"] >= 10
    assert small["router_bundle_bytes"] == large["router_bundle_bytes"]
    sizes = {(row["what"], row["length"]): row["bytes"] for row in results["channel"]}
    assert sizes["HOPPER", 64] == sizes["HOPPER, in Python", 64] == 98
    assert sizes["TLS 1.3, PSK, ChaCha20-Poly1305", 0] < sizes["TLS 1.3, certificates, ChaCha20-Poly1305", 0]
    assert "hopper rekey" in (tmp_path / "results.md").read_text()
