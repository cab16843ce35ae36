"""How far this machine has seen a database come. Nothing inside a database can show that all of it went back."""

import json
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hopper.state.postgres.key import StateKey
from hopper.state.postgres.log import Mark
from hopper.util import files
from hopper.util.errors import HopperError

FORMAT_VERSION = 1


class Seen(NamedTuple):
    """`serial` and `note` are those of the last entry. `has_left` if the domain was moved away."""

    mark: Mark
    domain: str
    serial: int
    note: str
    has_left: bool


def read(key: StateKey) -> dict[str, Seen]:
    """By each database's identifier."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {
            name: Seen(Mark(entries, bytes.fromhex(digest)), *rest)
            for name, (entries, digest, *rest) in json.loads(_path(key).read_bytes())["databases"].items()
        }
    return {}


def write(key: StateKey, identifier: str, seen: Seen) -> None:
    rows = {name: [one.mark.entries, one.mark.digest.hex(), *one[1:]] for name, one in read(key).items()}
    rows[identifier] = [seen.mark.entries, seen.mark.digest.hex(), *seen[1:]]
    try:
        files.write_secret(_path(key), json.dumps({"format": FORMAT_VERSION, "databases": rows}).encode(), True)
        # It holds no secret, and the controller's user must be able to read what root has written.
        _path(key).chmod(0o644)
    except (HopperError, OSError):
        _warn_once(_path(key))


def _path(key: StateKey) -> Path:
    return key.path.with_name(f"{key.path.name}.seen")


@cache
def _warn_once(file: Path) -> None:
    print(f"warning: cannot write {file}, so this machine may not notice a rolled-back database", file=sys.stderr)
