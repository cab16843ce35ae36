"""Reading a file of bounded size, and writing one whole or not at all, for its owner alone."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hopper.util.errors import HopperError

STATE_KEY_VARIABLE = "HOPPER_STATE_KEY"
_STATE_FILES = ("state.db", "status.db", "changes.log", "controller.lock")


def read(path: str | os.PathLike[str], most: int, kind: str, if_larger: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give the path of a {kind} that you can read") from None
    if len(data) > most:
        raise HopperError(f"{path}: larger than {most >> 20} MiB; {if_larger}")
    return data


def make_directory(path: Path, purpose: str) -> None:
    try:
        path.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give -o a directory {purpose}") from None


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_secret(path: Path, data: bytes, into_state: bool = False) -> None:
    with replacing(path, into_state) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, into_state: bool = False) -> Iterator[BinaryIO]:
    """Replace `path` in one step with a file of mode 0600. Any domain's state is protected, unless `into_state`."""
    try:
        if not into_state and path.name.startswith(_STATE_FILES) and (path.parent / _STATE_FILES[0]).is_file():
            raise HopperError(f"{path}: this name belongs to the domain's state; give -o another")
        if (key := os.environ.get(STATE_KEY_VARIABLE)) and path.resolve() == Path(key).resolve():
            raise HopperError(f"{path}: this is the state key; give -o another name")
        with suppress(FileNotFoundError):
            # Renaming over a device or a link, such as /dev/stdout, would destroy it.
            if not stat.S_ISREG(path.lstat().st_mode):
                raise HopperError(f"{path}: not a regular file; give -o the name of the file to write")
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".hopper-")
        try:
            with open(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give -o a file in a directory that you can write to") from None
