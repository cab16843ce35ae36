"""`make install` and pip. tests/packages has the Debian packages."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from blake3 import blake3

from hopper import __version__
from hopper.cli.arguments import COMMANDS
from lab import ROOT

PREFIX = "/opt/plant"
PACKAGE = Path(ROOT, "userspace/admin/hopper")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def make(target, stage):
    # Other tests are running what is built, so nothing may be built again.
    settled = ["-o", "node", "-o", "module", "-o", "build/include/hopper_config.h"]
    settled += ["-o", "build/bin/hopperd", "-o", "build/bin/hopperctl"]
    run("make", "-C", ROOT, *settled, target, f"DESTDIR={stage}", f"PREFIX={PREFIX}", env={"PATH": os.environ["PATH"]})


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)) for path in found}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    make("install", stage)
    return stage / PREFIX[1:]


def test_units_start_what_is_installed_and_do_not_name_the_stage(installed):
    for name in ("hopperd", "hopper-controller"):
        unit = (installed / f"lib/systemd/system/{name}.service").read_text()
        assert os.access(installed / re.search(f"^ExecStart={PREFIX}/(\\S+)", unit, re.MULTILINE)[1], os.X_OK)
        assert str(installed) not in unit and not re.search("@[A-Z_]+@", unit)
    assert f'"{PREFIX}/lib/hopper/python"' in (installed / "bin/hopper").read_text()
    assert "flows" in json.loads((installed / "share/hopper/policy.schema.json").read_text())["properties"]
    assert "alerts.yml" in files_in(installed / "share/hopper")
    assert {"hopper.bpf.o", "endpoint.bpf.o", "relay.bpf.o", "leave"} <= files_in(installed / "lib/hopper")
    assert files_in(installed / "lib/hopper/python/hopper") == files_in(PACKAGE) | {"libblake3.so"}


def test_uninstall_leaves_only_what_is_not_ours(installed, tmp_path):
    shutil.copytree(installed.parents[1], tmp_path, dirs_exist_ok=True)
    (tmp_path / PREFIX[1:] / "bin/other").touch()
    make("uninstall", tmp_path)
    assert files_in(tmp_path) == {f"{PREFIX[1:]}/bin/other"}


def test_blake3_needs_no_module_once_installed(installed):
    data = random.Random(1).randbytes(128 << 10)
    sizes = [0, 1, 64, 65, 1024, 1025, 3072, 65535, len(data)]
    script = (
        "import random, sys; sys.modules['blake3'] = None; from hopper.suites import SUITES;"
        f"data = random.Random(1).randbytes({len(data)});"
        f"print(*(SUITES['speck-blake3'].hash(data[:size]).hex() for size in {sizes}))"
    )
    digests = run(sys.executable, "-Bc", script, cwd=installed / "lib/hopper/python").stdout.split()
    assert digests == [blake3(data[:size]).hexdigest() for size in sizes]


@pytest.mark.parametrize(
    "page, phrases",
    [
        ("man1/hopper.1", [*(f"hopper {name}" for name in COMMANDS), "--confirm-within TIME"]),
        ("man5/hopper-policy.5", ["{from: scada, to: plcs,", "rekey_every", "(default: 4253)"]),
        ("man8/hopperctl.8", ["bypass --for TIME", "/var/lib/hopper", "exit status"]),
        ("man8/hopperd.8", ["--bundle FILE", "SIGHUP"]),
    ],
)
def test_man_pages_render(installed, page, phrases):
    done = run("man", "--warnings", "-l", installed / "share/man" / page, env={**os.environ, "MANWIDTH": "100"})
    assert done.stderr == "" and "](" not in done.stdout and "`" not in done.stdout
    assert [phrase for phrase in phrases if phrase not in " ".join(done.stdout.split())] == []


@pytest.mark.parametrize(
    "line, offered",
    [
        ("hopper rev", ["revoke"]),
        ("hopper apply --d", ["--dry-run"]),
        ("hopper apply pl", ["plant-state", "plant.yaml"]),
        ("hopper apply plant.yaml --state pl", ["plant-state"]),
        ("hopper apply --confirm-within ", []),
        ("hopper status --wait --j", ["--json"]),
        ("hopper bundle plc -o plant.", ["plant.yaml"]),
        ("hopperctl by", ["bypass"]),
        ("hopperctl bypass --o", ["--off"]),
        ("hopperctl enrol plant.", ["plant.yaml"]),
        ("hopperctl enrol file --b", ["--bpf"]),
        ("hopperctl show --sta", ["--state"]),
    ],
)
def test_bash_completes(installed, tmp_path, line, offered):
    (tmp_path / "plant.yaml").touch()
    (tmp_path / "plant-state").mkdir()
    script = (
        '. "$0/$1"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1));'
        'read -r _ _ function _ < <(complete -p "$1"); $function; echo "${COMPREPLY[@]}"'
    )
    done = run("bash", "-c", script, installed / "share/bash-completion/completions", *line.split(" "), cwd=tmp_path)
    assert sorted(done.stdout.split()) == offered


@pytest.mark.parametrize(
    "typed, completed",
    [("hopper rev", "revoke"), ("hopper revoke plc --dr", "--dry-run"), ("hopperctl bypass --of", "--off")],
)
def test_zsh_completes(installed, typed, completed):
    script = """
        zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell "fpath=($0 \\$fpath); autoload compinit; compinit -uD"
        zpty -w shell "$1"$'\\t\\C-a'"echo got: "
        zpty -r shell seen $'*\\ngot: *\\n'; print -r -- ${seen##*got: }
    """
    done = run("zsh", "-fc", script, installed / "share/zsh/site-functions", typed, timeout=60)
    assert done.stdout.split()[-1] == completed


def test_pip_makes_a_whole_wheel_from_a_git_url(tmp_path):
    repository, package = tmp_path / "repository", tmp_path / "repository/userspace/admin/hopper"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    run("cp", "-r", "pyproject.toml", "LICENSE", "LICENSES", repository, cwd=ROOT)
    (package / "policy/pages").mkdir()
    (package / "policy/pages/new.html").touch()
    run("sh", "-ec", "git init; git add .; git -c user.name=x -c user.email=x commit -m x", cwd=repository)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+file://{repository}")

    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.removeprefix("hopper/") for name in names if ".dist-info/" not in name} == files_in(package)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path / "site", wheel)
    done = run(tmp_path / "site/bin/hopper", "--version", env={"PYTHONPATH": tmp_path / "site"})
    assert done.stdout == f"hopper {__version__}\n"
