"""What a process takes of time and memory. Runs in the agent."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from lab import agent


class Usage(NamedTuple):
    """`began` is on the monotonic clock."""

    began: float
    seconds: float
    peak_mib: float


def of_command(node: str, arguments: list[str]) -> Usage:
    with agent.inside(node), tempfile.TemporaryFile() as errors:
        began = time.monotonic()
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, resources = os.wait4(process.pid, 0)
        process.returncode, seconds = os.waitstatus_to_exitcode(status), time.monotonic() - began
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{' '.join(arguments)}: {errors.read().decode()}")
    return Usage(began, seconds, resources.ru_maxrss / 1024)


def mib_of(pid: int, field: str) -> float:
    """VmRSS is what is resident now, and VmHWM the most that ever was."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024
