"""The time by which flows expire. It notices jumps of the clock, and follows only those that last."""

from collections.abc import Callable

from hopper.state.reports import Clock
from hopper.util import times
from hopper.util.clock import BEHIND_SECONDS, DOUBT_SECONDS, Reading


class Timekeeper:
    """`returned` is set when the clock comes back from a jump ahead that had been believed."""

    def __init__(self, before: Clock | None, alarm: Callable[[str, str], None], say: Callable[[str], None]) -> None:
        self._alarm, self._say = alarm, say
        self._origin = self._seen = Reading.take()
        self._believed = before.believed if before else self._origin
        self._left: Reading | None = None  # what was believed before a jump ahead
        self._in_doubt = self.returned = False

    def now(self) -> float:
        return self._believed.now()

    def stamp(self) -> float:
        """For the status file. No jump comes between two stamps, and `record` lets a reader turn them into its time."""
        return self._origin.wall + self._origin.elapsed()

    def record(self) -> Clock:
        return Clock(self._believed, self._seen, self._origin.step_to(self._seen))

    def check(self, judged_at: float) -> None:
        """`judged_at` is the state's. A clock that was behind that was wrong, so a jump past it is believed at once."""
        present = self._seen = Reading.take()
        step, was_in_doubt = self._believed.step_to(present), self._in_doubt
        is_back = bool(step) and self._left is not None and not self._left.step_to(present)
        is_mended = step > 0 and present.wall - step + BEHIND_SECONDS < judged_at <= present.wall
        self._in_doubt = self._believed.doubts(present) and not (is_back or is_mended)
        jump = f"the clock jumped {times.describe_duration(abs(step))} {'ahead' if step > 0 else 'back'}"
        if self._in_doubt:
            if not was_in_doubt:
                self._alarm(jump, f"flows expire by the earlier time for {times.describe_duration(DOUBT_SECONDS)}")
            return
        if is_back:
            self._left, self.returned = None, True
            self._alarm(jump, "it is right again, and flows that expired too early come back")
        elif is_mended:
            self._alarm(jump, "it is no longer behind the state")
        elif step:
            self._left = self._left or (self._believed if step > 0 else None)
            self._alarm(jump, "it has stayed there, so flows now expire by the new time")
        elif was_in_doubt:
            self._say("the clock is right again, and its jump has changed nothing")
        self._believed = present
