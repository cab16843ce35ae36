"""The benchmark runs and reports. No time is judged here."""

import json
import os
import subprocess
import sys

import pytest

from lab import ROOT


def test_one_round_gives_tables_json_and_plots(tmp_path):
    if os.geteuid():
        pytest.skip("the benchmark needs root")
    command = [sys.executable, "-B", "-m", "bench", "--rounds", "1", "--no-hosts", "--output", tmp_path]
    subprocess.run(command, cwd=f"{ROOT}/scripts", check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert {row["what"] for row in results["verifier"]} >= {"paper", "floor", "portable", "tuned"}
    assert max(row["flows"] for row in results["verifier"]) == 1_000_000
    assert ("(estimate)" in (tmp_path / "results.md").read_text()) == results["tuned_is_estimate"]
    for name in ("throughput", "flows", "latency"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
