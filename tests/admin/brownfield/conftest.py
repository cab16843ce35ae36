import re
from pathlib import Path

import pytest

_STAND_IN = re.compile(r"(?<![\d.])127\.\d+\.\d+\.\d+|::ffff:")


@pytest.fixture
def plant():
    return (Path(__file__).parents[3] / "examples/brownfield.yaml").read_text()


@pytest.fixture
def operator(operator, monkeypatch):
    """Fails on a network's stand-in in whatever a command prints or a report holds."""
    run = operator.run

    def checked(command, status=0):
        said = run(command, status)
        files = [*Path().glob("*.html"), *Path().glob("*/*.csv")] if command.startswith("report") else []
        assert not _STAND_IN.search("".join([said.out, said.err, *(path.read_text() for path in files)]))
        return said

    monkeypatch.setattr(operator, "run", checked)
    return operator


@pytest.fixture
def site(make_site, plant):
    return make_site(plant, ("admin", "scada-a", "scada-b", "cell", "edge", "core"), "office scada tcp/4840")
