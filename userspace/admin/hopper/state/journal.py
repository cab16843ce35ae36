"""The change log: a line of JSON for each change to the state, only ever appended to. It holds no secret."""

import json
import os
import pwd
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopper.domain import Domain, note
from hopper.util import times
from hopper.util.errors import HopperError

FILE_NAME = "changes.log"
FORMAT_VERSION = 1


def append(path: Path, domain: Domain, action: str, details: list[str]) -> None:
    entry = {
        "format": FORMAT_VERSION,
        "time": times.describe_moment(time.time()),
        "user": _user(),
        "action": action,
        "serial": domain.serial,
        "details": details,
        "note": note.write(domain).hex(),
    }
    try:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            # A power cut may have left half a line.
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * bool(torn) + json.dumps(entry, ensure_ascii=False).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; nothing changes unless it can be logged") from None


def read(path: Path) -> Iterator[dict[str, Any]]:
    """Leaves out lines that are damaged."""
    try:
        with open(path, "rb") as file:
            for line in file:
                with suppress(ValueError):
                    entry = json.loads(line)
                    if isinstance(entry, dict) and {"time", "user", "action", "serial", "details"} <= entry.keys():
                        yield entry
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give the path of a {FILE_NAME}") from None


def _user() -> str:
    with suppress(KeyError):
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
