import json
from pathlib import Path

import pytest

from hopper.bundle import decode
from hopper.cli import main


class Operator:
    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, command, status=0):
        assert main(command.split()) == status
        return self.capsys.readouterr()

    def json(self, command):
        return json.loads(self.run(f"{command} --state state --json").out)

    def apply(self, text, options=""):
        Path("p.yaml").write_text(text)
        return self.json(f"apply p.yaml {options}")

    def bundle(self, node):
        self.run(f"bundle {node} --state state -o out")
        return decode(Path("out").read_bytes())

    def epochs(self, node):
        return self.bundle(node).epochs

    def settle(self):
        while self.json("keys")["rekey"]["step"]:
            self.json("rekey --step")

    def check(self, text):
        Path("p.yaml").write_text(text)
        return json.loads(self.run("check p.yaml --json").out)

    def refusal(self, text):
        """The one error in a policy."""
        Path("p.yaml").write_text(text)
        (error,) = json.loads(self.run("check p.yaml --json", 1).out)["errors"]
        return error


@pytest.fixture
def operator(tmp_path, monkeypatch, capsys):
    """Runs `hopper` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Operator(capsys)
