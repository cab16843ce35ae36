"""A domain, run through the real `hopper` command."""

import json
import subprocess
from pathlib import Path

from hopper.bundle import BundleEpoch, decode
from lab import ROOT


class Domain:
    def __init__(self, folder: Path, policy: str) -> None:
        self._folder = folder
        self.report = self.apply(policy)

    def run(self, *arguments: str) -> str:
        command = [f"{ROOT}/build/bin/hopper", *arguments, "--state", "state"]
        result = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stdout

    def apply(self, policy: str) -> str:
        (self._folder / "policy.yaml").write_text(policy)
        return self.run("apply", "policy.yaml")

    def bundle(self, node: str) -> bytes:
        self.run("bundle", node, "-o", "node.bundle")
        return (self._folder / "node.bundle").read_bytes()

    def secrets_of(self, node: str) -> BundleEpoch:
        """What a thief of this node would have of the oldest live epoch."""
        return decode(self.bundle(node)).epochs[0]

    def root_keys(self) -> list[bytes]:
        epoch = json.loads(self.run("keys", "--reveal", "--json"))["epochs"][0]
        return [bytes.fromhex(key) for key in epoch["root_keys"]]
