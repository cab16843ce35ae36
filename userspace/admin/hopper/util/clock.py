"""The time of day, checked against a clock that nobody can set."""

import socket
import time
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

# A smaller step is NTP's everyday work.
_TOLERANCE_SECONDS = 2
# How long the time of day must stay away from a reading before it is believed.
DOUBT_SECONDS = 300
# A clock that is further behind a time that it has shown is worth a warning.
BEHIND_SECONDS = 60


@cache
def _this_boot() -> str:
    return _read("/proc/sys/kernel/random/boot_id")


@cache
def _this_machine() -> str:
    """Clones often differ in only one of the two. The machine's identifier is not for others to see."""
    return sha256(f"hopper {socket.gethostname()} {_read('/etc/machine-id')}".encode()).hexdigest()[:16]


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _uptime() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(frozen=True)
class Reading:
    """Both clocks at one moment. Any process of the same boot can tell from it how much time has really passed."""

    boot: str
    uptime: float
    wall: float
    machine: str = ""

    @staticmethod
    def take() -> "Reading":
        return Reading(_this_boot(), _uptime(), time.time(), _this_machine())

    @property
    def is_of_this_boot(self) -> bool:
        return bool(self.boot) and self.boot == _this_boot()

    def elapsed(self) -> float:
        """Otherwise only the time of day can tell. On the same machine, at least the present boot has passed."""
        if self.is_of_this_boot:
            return _uptime() - self.uptime
        has_rebooted = self.boot and self.machine in ("", _this_machine())
        return max(time.time() - self.wall, _uptime() if has_rebooted else 0)

    def step_to(self, later: "Reading") -> float:
        """How far the time of day was set ahead in between. It is 0 where that is little, or cannot be known."""
        step = later.wall - self.wall - (later.uptime - self.uptime) if self.is_of_this_boot else 0
        return step if abs(step) > _TOLERANCE_SECONDS else 0

    def doubts(self, later: "Reading") -> bool:
        """Whether the time of day has jumped since, and too lately to be believed."""
        return bool(self.step_to(later)) and later.uptime - self.uptime < DOUBT_SECONDS

    def now(self) -> float:
        """The time of day, without a jump that is still in doubt."""
        present = Reading.take()
        return present.wall - (self.step_to(present) if self.doubts(present) else 0)
