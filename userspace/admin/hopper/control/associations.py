"""Associations: who is at the other end of a datagram, and whether it may take the controller's time."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from hopper.control import kiss
from hopper.control.kiss import Association, Greeting, Sealed
from hopper.control.wire import Sender, Wire
from hopper.state import Installation

MESSAGES_A_SECOND = 50
_BURST_SECONDS = 2
_MAX_WELCOMES = 4


@dataclass(slots=True)
class Line:
    """The channel's part for one installation. `welcomes` are the associations on offer, by the node's nonce.

    `source` is the address that the policy gives the node. It is answered at any other for which it has keys.
    """

    installation: Installation
    sender: Sender | None = None
    association: Association | None = None
    welcomes: dict[bytes, tuple[bytes, Association]] = field(default_factory=dict)
    outdated_hello: bool = False
    source: bytes | None = None


class ControlChannel:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.lines: dict[bytes, Line] = {}
        # Installations whose keys have moved on. Storing them late is safe: a node may be ahead of the disk.
        self.unsaved: dict[bytes, Installation] = {}
        self._whole_at: dict[tuple[bytes, bool, bool], float] = {}

    def admit(self, sender: Sender, datagram: bytes, now: float) -> tuple[Line, bytes] | None:
        """The message in a datagram, if it has one."""
        parsed = kiss.parse(datagram)
        line = self.lines.get(parsed.identifier) if parsed else None
        if not line:
            return None
        if isinstance(parsed, Greeting) and parsed.kind == kiss.HELLO:
            self._greet(line, sender, parsed, datagram, now)
        message = self._open(line, sender, parsed, datagram, now) if isinstance(parsed, Sealed) else None
        return (line, message) if message else None

    def send(self, line: Line, message: bytes) -> None:
        if line.association and line.sender and self.wire.knows(line.sender.epoch):
            self.wire.send(line.sender, line.association.seal(message))

    def call(self, line: Line, places: list[Sender]) -> None:
        """Asks for a new association. After a crash the node may be a generation ahead of us."""
        one = line.installation
        for ahead in (0, 1):
            call = Greeting(kiss.CALL, one.identifier, one.generation + ahead, kiss.NO_NONCE)
            for place in places:
                self.wire.send(place, call.encode(kiss.next_key(one.key, ahead)))

    def invite(self, line: Line, place: Sender, generations_ahead: Iterable[int]) -> None:
        """Brings the node the control keys of an address from which it cannot speak without them."""
        if not (keys := self.wire.pack_keys(place)):
            return
        one = line.installation
        for ahead in generations_ahead:
            key = kiss.next_key(one.key, ahead)
            self.wire.send(place, kiss.invitation(one.identifier, one.generation + ahead, key, place.address, keys))

    def _greet(self, line: Line, sender: Sender, hello: Greeting, datagram: bytes, now: float) -> None:
        one = line.installation
        ahead = hello.generation - one.generation
        if not 0 <= ahead <= kiss.MAX_GENERATIONS_AHEAD:
            line.outdated_hello = True
            return
        duplicate = not ahead and hello.nonce in line.welcomes
        if not self._allows(line, sender, now, duplicate, cost=1 + ahead // 64):
            return
        key = kiss.next_key(one.key, ahead)
        if not hello.proves(datagram, key):
            return
        if ahead:
            self._move_on(line, key, hello.generation)
        if hello.nonce not in line.welcomes:
            if len(line.welcomes) == _MAX_WELCOMES:
                del line.welcomes[next(iter(line.welcomes))]
            nonce = secrets.token_bytes(kiss.NONCE_SIZE)
            welcome = Greeting(kiss.WELCOME, one.identifier, one.generation, nonce).encode(key, hello.nonce)
            line.welcomes[hello.nonce] = welcome, Association(one.identifier, key, hello.nonce, nonce)
        self.wire.send(sender, line.welcomes[hello.nonce][0])

    def _open(self, line: Line, sender: Sender, sealed: Sealed, datagram: bytes, now: float) -> bytes | None:
        candidates = (line.association, *(offered for _, offered in line.welcomes.values()))
        association = next((one for one in candidates if one and one.expects(sealed)), None)
        message = association.open(datagram) if association and self._allows(line, sender, now) else None
        if message is None:
            return None
        if association is not line.association:
            line.association = association
            self._move_on(line, kiss.next_key(line.installation.key), line.installation.generation + 1)
        line.sender, line.outdated_hello = sender, False
        return message

    def _move_on(self, line: Line, key: bytes, generation: int) -> None:
        line.installation.key, line.installation.generation = key, generation
        line.welcomes.clear()
        self.unsaved[line.installation.identifier] = line.installation

    def _allows(self, line: Line, sender: Sender, now: float, duplicate: bool = False, cost: int = 1) -> bool:
        """By address, which the tag has proved. Repeated hellos need an answer, and have an allowance of their own.

        So has a node that is at another address than the policy's, which may have a new owner.
        """
        key = sender.address, duplicate, sender.address == line.source
        whole_at = max(self._whole_at.get(key, now), now) + cost / MESSAGES_A_SECOND
        if whole_at > now + _BURST_SECONDS:
            self.wire.dropped["rate_limited"] += 1
            return False
        self._whole_at[key] = whole_at
        return True
