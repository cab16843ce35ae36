"""The packages that are cross-built for arm64, on nothing but the libraries that they ask for."""

import platform
import subprocess
from pathlib import Path

import pytest
from tutorial import PACKAGES, needs_the_packages

from hopper import __version__
from lab import ROOT

pytestmark = needs_the_packages

APT = [Path(ROOT, "scripts/debian-apt"), platform.freedesktop_os_release().get("VERSION_CODENAME"), "arm64"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(name, folder=PACKAGES / "arm64"):
    (deb,) = folder.glob(f"{name}_*.deb")
    return deb


def contents(deb):
    return {line.split()[5].replace("aarch64", "x86_64") for line in run("dpkg-deb", "--contents", deb).splitlines()}


@pytest.mark.parametrize("name", ["hopper-node", "hopper-dkms", "hopper-admin"])
def test_debian_has_all_that_a_package_needs_and_no_file_is_missing(name):
    assert name in run(*APT, "needs", package(name)).split()
    assert contents(package(name)) == contents(package(name, PACKAGES))


def test_the_programs_start_with_their_dependencies_alone(tmp_path):
    (tmp_path / "usr/lib").mkdir(parents=True)
    (tmp_path / "lib").symlink_to("usr/lib")
    needed = set(run(*APT, "needs", package("hopper-node")).split()) - {"hopper-node"}
    run(*APT, "unpack", tmp_path, *needed)
    run("dpkg-deb", "--extract", package("hopper-node"), tmp_path / "hopper")
    for name in ("hopperd", "hopperctl"):
        emulator = ["qemu-aarch64", "-L", tmp_path, "-E", "LD_BIND_NOW=1"]
        assert run(*emulator, tmp_path / "hopper/usr/sbin" / name, "--version") == f"{name} {__version__}\n"
