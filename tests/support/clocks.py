"""A time of day that a test can set. As a program, it is `hopper` with that time: clocks.py FILE ARGUMENT…"""

import sys
import time
from pathlib import Path

_real_time = time.time


class SettableClock:
    """Every process that uses the same file has the same time."""

    def __init__(self, path):
        self.path = Path(path)

    def set(self, seconds_ahead):
        draft = self.path.with_suffix(".new")
        draft.write_text(str(seconds_ahead))
        draft.rename(self.path)

    def time(self):
        return _real_time() + (float(self.path.read_text()) if self.path.exists() else 0)


if __name__ == "__main__":
    time.time = SettableClock(sys.argv[1]).time
    from hopper.cli import main

    sys.exit(main(sys.argv[2:]))
