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


def entry(domain: Domain, action: str, details: list[str]) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "time": times.describe_moment(time.time()),
        "user": user(),
        "action": action,
        "serial": domain.serial,
        "details": details,
        "note": note.write(domain).hex(),
    }


def author(one: dict[str, Any]) -> str:
    """Entries in a database name the machine too."""
    return f"{one['user']}@{one['machine']}" if "machine" in one else str(one["user"])


def line(one: dict[str, Any]) -> bytes:
    return json.dumps(one, ensure_ascii=False).encode() + b"\n"


def append(path: Path, entries: list[dict[str, Any]]) -> None:
    try:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            # A power cut may have left half a line.
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * bool(torn) + b"".join(map(line, entries)))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; nothing changes unless it can be logged") from None


def read(path: Path) -> Iterator[dict[str, Any]]:
    """Leaves out lines that are damaged."""
    try:
        with open(path, "rb") as file:
            for text in file:
                with suppress(ValueError):
                    one = json.loads(text)
                    if isinstance(one, dict) and {"time", "user", "action", "serial", "details"} <= one.keys():
                        yield one
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give the path of a {FILE_NAME}") from None


def user() -> str:
    with suppress(KeyError):
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
