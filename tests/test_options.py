"""Builds with parts left out by Kconfig."""

import shutil
import subprocess
from pathlib import Path

import pytest

from hopper.protocol import Parameters
from lab import ROOT
from support import V6, Router, encode, epoch, tagged, udp


@pytest.mark.parametrize(
    ("off", "kept", "left_out", "ipv6"),
    [
        (["AES_SHA256", "IPV6"], "speck-blake3", "aes-sha256", "untagged"),
        (["SPECK_BLAKE3", "ACCELERATOR"], "aes-sha256", "speck-blake3", "passed"),
    ],
)
def test_a_smaller_router_works_and_refuses_what_it_lacks(native, tmp_path, off, kept, left_out, ipv6):
    for name in ("Makefile", "Kconfig", "common", "bpf", "packaging", "userspace"):
        source = Path(ROOT, name)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)
    (tmp_path / ".config").write_text("".join(f"# CONFIG_HOPPER_{option} is not set\n" for option in off))
    subprocess.run(["make", "-s", "build/bin/hopperctl", "build/bpf/hopper.bpf.o"], cwd=tmp_path, check=True)

    router = Router(native)
    router.node.run(f"ip -force link set dev plain xdp obj {tmp_path}/build/bpf/hopper.bpf.o sec xdp")
    for suite, status in ((kept, 0), (left_out, 1)):
        router.node.write("/var/lib/next", encode(epoch(Parameters(suite), held=[0, 1])))
        result = router.node.attempt(f"{tmp_path}/build/bin/hopperctl load /var/lib/next")
        assert (result[0], "this build leaves out" in result[1]) == (status, bool(status))
    assert router.judge([tagged(udp(), Parameters(kept)), tagged(udp(V6), Parameters(kept))]) == ["passed", ipv6]
