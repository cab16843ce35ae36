"""Spin searches every state of the models in tests/protocol/models, and finds each fault that is seeded in them."""

import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parent / "models"

LOCKED_OUT = "node_association==association"
UNHEARD = "given_up"
PAIR_UNHEARD = "promised"
NO_ROUTE = ">>2)&1)"


def search(folder: Path, model: str, macros: str, compiler: str, cycles: bool = False) -> str:
    """Assertions catch a run that gets stuck. `cycles` also looks for one that never ends, at twice the cost."""
    shutil.copy(MODELS / f"{model}.pml", folder)
    for command in (
        ["spin", *(f"-D{macro}" for macro in macros.split()), "-a", f"{model}.pml"],
        ["gcc", "-w", compiler, *([] if cycles else ["-DSAFETY", "-DNOCLAIM"]), "-o", "pan", "pan.c"],
        ["./pan", "-n", "-w22", *(["-a"] if cycles else [])],
    ):
        output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return output


@pytest.mark.parametrize(
    ("model", "macros", "cycles"),
    [
        ("association", "", True),
        ("rekey", "REKEYS=3", True),
        ("rekey", "REKEYS=2 RESTARTS=1", False),
        ("rekey", "REKEYS=1 POLICIES=1", False),
        ("rekey", "REKEYS=1 NODES=4", False),
        ("rekey", "REKEYS=1 ONE_BY_ONE", False),
        # A legacy rule names both routers. Without one, routing outlasts only the rekeys that nobody misses.
        ("rekey", "REKEYS=2 ROUTED=5", False),
        ("rekey", "REKEYS=2 ROUTED=0 PARTITIONS=0", False),
    ],
)
def test_an_exhaustive_search_finds_no_error(tmp_path, model, macros, cycles):
    output = search(tmp_path, model, macros, "-O1", cycles)
    assert "errors: 0" in output, output
    assert "Search not completed" not in output and "max search depth too small" not in output, output


@pytest.mark.parametrize(
    ("model", "macros", "broken"),
    [
        ("association", "FAULT_SENDS_BEFORE_STORING", LOCKED_OUT),
        ("association", "FAULT_MOVES_ON_HELLO", LOCKED_OUT),
        ("association", "FAULT_CANNOT_FOLLOW", LOCKED_OUT),
        ("rekey", "FAULT_EARLY_SWITCH PARTITIONS=0", UNHEARD),
        ("rekey", "FAULT_EARLY_RETIREMENT PARTITIONS=0", UNHEARD),
        ("rekey", "FAULT_CHANGES_ITS_OFFER REKEYS=1", UNHEARD),
        ("rekey", "FAULT_STRAGGLERS_JUMP REKEYS=1", PAIR_UNHEARD),
        ("rekey", "FAULT_TRUSTS_OLD_REPORTS REKEYS=1", PAIR_UNHEARD),
        ("rekey", "FAULT_WAITS_ONLY_FOR_OLD_SENDERS REKEYS=1", PAIR_UNHEARD),
        ("rekey", "FAULT_WAITS_ONLY_AFTER_EXCUSED REKEYS=1", PAIR_UNHEARD),
        # Routing on data keys, at both routers or at one.
        ("rekey", "ROUTED=0 REKEYS=1", NO_ROUTE),
        ("rekey", "ROUTED=4 REKEYS=1", NO_ROUTE),
    ],
)
def test_a_seeded_fault_is_found(tmp_path, model, macros, broken):
    output = search(tmp_path, model, macros, "-O0")
    assert any("assertion violated" in line and broken in line for line in output.splitlines()), output
