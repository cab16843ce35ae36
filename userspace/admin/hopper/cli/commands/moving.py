"""move."""

from hopper.cli.commands import Result, summary
from hopper.operations import moving
from hopper.state import State, state_at


def move(state: State, to: str) -> Result:
    domain = moving.move(state, target := state_at(to))
    lines = [
        f"Moved domain {domain.name} to {target}, at serial {domain.serial}. No key has changed.",
        f"{state} can issue nothing any more. Give the controller and all commands the new --state.",
    ]
    return Result(lines, summary(domain) | {"from": str(state), "to": str(target)})
