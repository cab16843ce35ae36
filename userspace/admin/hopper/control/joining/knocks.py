"""Who has tried to join and was not let in, for `hopper status`."""

from collections.abc import Callable
from dataclasses import replace

from hopper.state.reports import Knock

MAX_KNOCKS = 200
_SECONDS_A_TRY = 60


class Knocks:
    def __init__(self, stamp: Callable[[], float]) -> None:
        self.by_key: dict[str, Knock] = {}
        self.changed = True
        self._stamp = stamp

    def add(self, new: Knock) -> None:
        before = self.by_key.pop(new.key, new)
        if len(self.by_key) == MAX_KNOCKS:
            del self.by_key[min(self.by_key.values(), key=_worth).key]
        self.by_key[new.key], self.changed = replace(new, tries=before.tries + 1, last=self._stamp()), True

    def forget(self, key: str) -> None:
        self.changed |= bool(self.by_key.pop(key, None))


def _worth(one: Knock) -> float:
    """A flood makes up a key for each try, so those that have come back are the last to go."""
    return one.last + _SECONDS_A_TRY * min(one.tries, 2)
