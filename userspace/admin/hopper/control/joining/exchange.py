"""One joiner's conversation: the handshake, its application in parts, and the answer in pieces."""

import secrets
import struct
from typing import NamedTuple

from nacl.exceptions import CryptoError

from hopper.bundle.layout import ADDRESS
from hopper.control.joining import noise

PROLOGUE = b"HOPPER join 1"
FOR_NOW, FOR_GOOD, NEEDLESS = range(3)

_GO_ON, _REFUSAL, _PIECE = range(3)
_START = struct.Struct(f">H8sII{ADDRESS.size}sH")
_MAX_APPLICATION = _START.size + 6000
_PART_SIZE, _PIECE_SIZE = 900, 960


class Application(NamedTuple):
    """The first four are zeros unless the node has an enrolment. `source` is packed as in a bundle."""

    identifier: bytes
    generation: int
    control_epoch: int
    source: bytes
    signature: bytes
    certificates: bytes
    key: bytes


class Exchange:
    """Each request has one answer. `answer` is that of `step`, or None while the `application` awaits a decision."""

    def __init__(self, secret: bytes, public: bytes, first: bytes) -> None:
        self._responder = noise.Responder(PROLOGUE, secret, public, first)
        self.answer: bytes | None = self._responder.write_second(secrets.token_bytes(noise.KEY_SIZE))
        self.step = 0
        self.application: Application | None = None
        self._transport: noise.Transport | None = None
        self._told, self._enrolment, self._sent = b"", b"", 0

    def take(self, step: int, request: bytes) -> None:
        """Takes the next request. Anything else is a CryptoError."""
        if step != self.step + 1 or (self.application and self._sent >= len(self._enrolment)):
            raise CryptoError("out of turn")
        if self._transport:
            transport, part = self._transport, self._transport.read(step - 2, request)
        else:
            transport, part = self._responder.read_third(request)
        told = self._told + part
        whole = int.from_bytes(told[:2])
        # Short parts would let one piece of work buy many turns at the greeter.
        if not (_START.size <= len(told) <= whole <= _MAX_APPLICATION) or (
            len(told) < whole and len(part) < _PART_SIZE
        ):
            raise CryptoError("no application")
        self._transport, self._told, self.step, self.answer = transport, told, step, None
        if self.application:
            self._next_piece()
        elif len(told) < whole:
            self._say(bytes([_GO_ON]))
        else:
            _, identifier, generation, epoch, source, size = _START.unpack_from(told)
            rest = told[_START.size :]
            self.application = Application(
                identifier, generation, epoch, source, rest[:size], rest[size:], transport.theirs
            )

    def refuse(self, kind: int, text: str) -> None:
        self._say(bytes([_REFUSAL, kind]) + text.encode())

    def grant(self, enrolment: bytes) -> None:
        self._enrolment = enrolment
        self._next_piece()

    def _next_piece(self) -> None:
        piece, self._sent = self._enrolment[self._sent :][:_PIECE_SIZE], self._sent + _PIECE_SIZE
        self._say(struct.pack(">BI", _PIECE, len(self._enrolment)) + piece)

    def _say(self, payload: bytes) -> None:
        """Only once for each step, since that is the nonce."""
        if self._transport and self.answer is None:
            self.answer = self._transport.write(self.step - 1, payload)
