"""From the bytes of a file that someone saved to its text."""

import math
import re
from collections.abc import Callable

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_BEYOND_ASCII = re.compile(r"\w{0,20}[^\0-\x7f]+\w{0,20}")


def decode(data: bytes, warn: Callable[[int, str], None]) -> str | None:
    """None if it is no text. `warn` gets a line and a message if it was not Unicode."""
    # Addresses and ports look like noise to it, so no reading is given up for that.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # Its own first choice for a short file can be `Pumpeâ†’SÃ¼d`. What is text in UTF-8 is never so by chance.
    match = min(matches, key=lambda one: one.encoding != "utf_8" or "\0" in str(one), default=None)
    if match is None:
        return None
    # Editors leave byte-order marks and DOS's end mark behind.
    text = str(match).replace("\ufeff", "").rstrip("\x1a")
    if match.encoding == "cp1252" and (word := _BEYOND_ASCII.search(text)):
        advice = f"check {word[0][:60]!r}, and save it as UTF-8"
        warn(
            text.count("\n", 0, word.start()) + 1, f"the file is not Unicode, so it was read as Windows-1252; {advice}"
        )
    return text
