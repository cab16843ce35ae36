"""Tells from `--state` which kind of state is meant."""

import os
from pathlib import Path

from hopper.state.place import State
from hopper.state.sqlite.directory import Directory


def state_at(place: str | os.PathLike[str]) -> State:
    return Directory(Path(place))
