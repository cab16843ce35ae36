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
    """`note` is that of the last entry."""

    mark: Mark
    note: bytes


def read(key: StateKey) -> dict[bytes, Seen]:
    """By each database's identifier."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {
            bytes.fromhex(name): Seen(Mark(entries, bytes.fromhex(digest)), bytes.fromhex(note))
            for name, (entries, digest, note) in json.loads(_path(key).read_bytes())["databases"].items()
        }
    return {}


def write(key: StateKey, identifier: bytes, seen: Seen) -> None:
    known = read(key) | {identifier: seen}
    rows = {name.hex(): [one.mark.entries, one.mark.digest.hex(), one.note.hex()] for name, one in known.items()}
    try:
        files.write_secret(_path(key), json.dumps({"format": FORMAT_VERSION, "databases": rows}).encode(), True)
        # It holds no secret, and the controller's user must be able to read what root has written.
        _path(key).chmod(0o644)
    except (HopperError, OSError):
        _warn_once(_path(key))


def _path(key: StateKey) -> Path:
    return key.path.with_name(f"{key.path.name}.seen")


@cache
def _warn_once(path: Path) -> None:
    print(f"warning: cannot write {path}, so this machine may not notice a rolled-back database", file=sys.stderr)
