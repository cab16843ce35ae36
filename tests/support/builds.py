"""Building the node's programs with other options, in a copy of the tree."""

import shutil
import subprocess
from pathlib import Path

from lab import ROOT


def build_node(folder, config):
    """Gives the folder of hopperd and hopperctl."""
    for name in ("Makefile", "Kconfig", "common", "bpf", "packaging", "userspace"):
        source = Path(ROOT, name)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
    (folder / ".config").write_text(config)
    subprocess.run(["make", "-sj2", "CFLAGS=-O0", "node"], cwd=folder, check=True)
    return folder / "build/bin"
