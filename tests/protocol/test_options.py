"""Builds with parts left out by Kconfig."""

import shutil
import subprocess
from pathlib import Path

import pytest

from hopper.protocol import ENCRYPTED, Parameters
from lab import ROOT
from support import ALL_SUITES, B4, V6, Router, encode, epoch, tagged, udp
from support.topology import Wire


@pytest.mark.parametrize(
    ("kept", "also_off", "ipv6"),
    [
        ("speck-blake3", ["IPV6"], "untagged"),
        ("aes-sha256", ["ACCELERATOR"], "passed"),
        ("siphash-chacha20", [], "passed"),
    ],
)
def test_a_build_with_one_suite_works_and_refuses_what_it_lacks(native, tmp_path, kept, also_off, ipv6):
    for name in ("Makefile", "Kconfig", "common", "bpf", "packaging", "userspace"):
        source = Path(ROOT, name)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)
    off = [suite.upper().replace("-", "_") for suite in ALL_SUITES if suite != kept] + also_off
    (tmp_path / ".config").write_text("".join(f"# CONFIG_HOPPER_{option} is not set\n" for option in off))
    subprocess.run(["make", "-sj2", "CFLAGS=-O0", "node"], cwd=tmp_path, check=True)

    router, parameters = Router(native), Parameters(kept)
    router.node.run(f"ip -force link set dev plain xdp obj {tmp_path}/build/bpf/hopper.bpf.o sec xdp")
    for suite in ALL_SUITES:
        router.node.write("/var/lib/next", encode(epoch(Parameters(suite), held=[0, 1])))
        status, message = router.node.attempt(f"{tmp_path}/build/bin/hopperctl load /var/lib/next")
        assert (status, "this build leaves out" in message) == (suite != kept, suite != kept)
    assert router.judge([tagged(udp(), parameters), tagged(udp(V6), parameters)]) == ["passed", ipv6]

    wire = Wire(native, options="--bpf")
    wire.host.loader = f"{tmp_path}/build/bin/hopperctl"
    wire.install(epoch(parameters, addresses=[B4]))
    assert wire.judge([tagged(udp(), parameters, ENCRYPTED * parameters.sealed)]) == {"passed": 1}
