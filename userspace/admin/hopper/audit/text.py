"""Keeps a policy's words from acting on whatever shows them."""

import unicodedata

# Persian and emoji need these two, and they reorder nothing.
_JOINERS = "\u200c\u200d"


def visible(text: str) -> str:
    """On one line, with controls, such as those that reverse the direction of text, spelled out."""
    return text if text.isprintable() else "".join(map(_shown, text))


def _shown(character: str) -> str:
    if character in "\t\n\r":
        return " "
    if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS:
        return f"[U+{ord(character):04X}]"
    return character
