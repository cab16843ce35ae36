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

    def epochs(self, node):
        self.run(f"bundle {node} --state state -o out")
        return decode(Path("out").read_bytes()).epochs


@pytest.fixture
def operator(tmp_path, monkeypatch, capsys):
    """Runs `hopper` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Operator(capsys)
