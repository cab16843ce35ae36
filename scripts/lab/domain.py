"""A domain, run through the `hopper` command line: in this process, since Python takes long to start."""

import contextlib
import io
import json
import shlex
from pathlib import Path
from typing import Any

from hopper.bundle import BundleEpoch, decode
from hopper.cli import main
from lab.machine import Node


class Domain:
    def __init__(self, folder: Path, policy: str) -> None:
        self._folder, self.state = folder, folder / "state"
        self.place = "state"
        self._home: Node | None = None
        self.report = self.apply(policy)

    def move_to(self, node: Node) -> None:
        """Later commands run on the node, and so can use no file of ours."""
        for file in self.state.iterdir():
            node.write(f"/var/lib/domain/{file.name}", file.read_bytes())
        self._home, self.state = node, Path("/var/lib/domain")

    def move_to_database(self, url: str) -> None:
        self.run("move", "--to", url)
        self.place = url

    def run(self, *arguments: str) -> str:
        if self._home:
            return self._home.run(shlex.join(["hopper", *arguments, "--state", str(self.state)]))
        output, errors = io.StringIO(), io.StringIO()
        with contextlib.chdir(self._folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
            status = main([*arguments, "--state", self.place])
        if status:
            raise RuntimeError(errors.getvalue())
        return output.getvalue()

    def json(self, *arguments: str) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self.run(*arguments, "--json"))
        return answer

    def apply(self, policy: str, *options: str) -> str:
        (self._folder / "policy.yaml").write_text(policy)
        return self.run("apply", "policy.yaml", *options)

    def enrolment(self, node: str, *options: str, command: str = "enrol") -> bytes:
        self.run(command, node, "-o", "node.enrolment", *options)
        return (self._folder / "node.enrolment").read_bytes()

    def bundle(self, node: str) -> bytes:
        self.run("bundle", node, "-o", "node.bundle")
        return (self._folder / "node.bundle").read_bytes()

    def secrets_of(self, node: str) -> BundleEpoch:
        """What a thief of this node would have of the oldest live epoch."""
        return decode(self.bundle(node)).epochs[0]

    def root_keys(self) -> list[bytes]:
        epoch = self.json("keys", "--reveal")["epochs"][0]
        return [bytes.fromhex(key) for key in epoch["root_keys"]]
