"""The failures that the command line reports without a traceback."""

import difflib
from collections.abc import Collection


class HopperError(Exception):
    """Something the operator can mend. The message is complete and says how."""


def closest(word: str, known: Collection[str]) -> str | None:
    """The known word that `word` most likely stands for, whatever its case."""
    folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:100].casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def suggest(word: str, known: Collection[str], otherwise: str = "") -> str:
    """The closing part of a message about an unknown word."""
    if match := closest(word, known):
        return f"did you mean {match!r}?"
    return otherwise or f"use one of {', '.join(known)}"
