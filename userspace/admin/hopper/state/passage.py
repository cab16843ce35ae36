"""The mark that a move leaves: on the place that the domain has left, and on one where it has yet to arrive whole."""

import json
from typing import NamedTuple

DOCUMENT = "passage"


class Passage(NamedTuple):
    """`token` is the same at both ends of one move. `other` is the other end."""

    has_left: bool
    other: str
    token: str

    @staticmethod
    def decode(data: bytes) -> "Passage":
        return Passage(*json.loads(data))

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    def __str__(self) -> str:
        if self.has_left:
            return f"the domain has moved to {self.other}; give --state that"
        return f"the move from {self.other} to here was cut short; run the same 'hopper move' again"
