import json
import shutil
from pathlib import Path

import pytest

from hopper.cli import main


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """Reads a file from a copy of the release's folder, in which the test then runs."""
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "stored"))
    return lambda pattern: next(Path().glob(pattern)).read_bytes()


@pytest.fixture
def hopper(capsys):
    def run(command):
        capsys.readouterr()
        assert main(command.split()) == 0
        return json.loads(capsys.readouterr().out) if "--json" in command else None

    return run
