"""Without any one check, some test must fail. `make test-mutants` tries each, in a copy of the project."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import checks
import firmware_checks
import pytest

from lab import ROOT

SUITES = checks.SUITES | firmware_checks.SUITES
MUTANTS = [
    pytest.param(name, file, code, replacement, id=f"{name}: {Path(file).name}: {check}")
    for name, suite in SUITES.items()
    for file, rows in suite.files.items()
    for check, code, replacement in rows
]
SOURCES = "Makefile Kconfig pytest.ini bpf common kernel packaging scripts tests userspace zephyr-app"


def test_each_names_one_place_in_the_code():
    assert [one.id for one in MUTANTS if Path(ROOT, one.values[1]).read_text().count(one.values[2]) != 1] == []


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    subprocess.run(["cp", "-a", *SOURCES.split(), folder], cwd=ROOT, check=True)
    shutil.copytree(f"{ROOT}/build/kernels/6.12", folder / "build/kernels/6.12", symlinks=True)
    shutil.rmtree(folder / "build/kernels/6.12/module", ignore_errors=True)
    (folder / "build/bin").mkdir()
    launcher = folder / "build/bin/hopper"
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH={folder}/userspace/admin exec {sys.executable} -m hopper "$@"\n')
    launcher.chmod(0o755)
    return folder


def failures(folder, suite, long):
    """The first test of the suite that fails, if any. A mutant that does not compile proves nothing."""
    subprocess.run(["make", "-sj2", "CFLAGS=-O0", *suite.targets.split()], cwd=folder, check=True, capture_output=True)
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "--tb=line", *shlex.split(suite.tests)]
    environment = os.environ | {"PYTHONPATH": f"{folder}/userspace/admin", "HOPPER_LONG": long}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    assert done.returncode <= 1 and not re.search("^ERROR ", done.stdout, re.MULTILINE), done.stdout[-3000:]
    # A crash, or the sanitizer, ends the run with no summary.
    return re.findall(r"^FAILED (\S+)", done.stdout, re.MULTILINE) or ["a crash"] * bool(done.returncode)


@functools.cache
def failures_before(folder, name, long):
    return failures(folder, SUITES[name], long)


@pytest.mark.skipif("HOPPER_MUTANTS" not in os.environ, reason="the mutants take long: run 'make test-mutants'")
@pytest.mark.parametrize(("name", "file", "code", "replacement"), MUTANTS)
def test_it_is_caught(copy, name, file, code, replacement):
    """The tests with the marker `long` get their turn only if the others have missed it."""
    path = copy / file
    sound = path.read_text()
    for long in ("", "1"):
        assert failures_before(copy, name, long) == []
        path.write_text(sound.replace(code, replacement))
        try:
            caught = failures(copy, SUITES[name], long)
        finally:
            path.write_text(sound)
        if caught:
            break
    assert caught
    print(f"by {caught[0]}")
