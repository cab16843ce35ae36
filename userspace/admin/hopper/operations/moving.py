"""Carries a domain from one place to another. At no moment can both issue, and a move that is cut short goes on."""

import secrets
from contextlib import closing

from hopper.domain import Domain
from hopper.state import State, Store, passage
from hopper.state.passage import Passage
from hopper.util.errors import HopperError


def move(source: State, target: State) -> Domain:
    if source.has_leader():
        raise HopperError(f"{source}: a controller is running on it; stop that and any standby first")
    with source.transaction() as old:
        left = old.passage()
    if not (left and left.has_left):
        left = _hand_over(source, target)
    if not target.exists():
        raise HopperError(f"{source}: {left}")
    with target.transaction(write=True) as new:
        if not (arriving := new.passage()) or arriving.has_left or arriving.token != left.token:
            raise HopperError(f"{source}: {left}")
        new.put_document(passage.DOCUMENT, None)
        domain = new.outline()
        return new.save(domain, domain, "move", [f"from {source} to {target}"])


def _hand_over(source: State, target: State) -> Passage:
    # Before the source is locked, since the two may be one place under two names.
    if target.exists():
        with target.transaction() as new:
            _require_room(new, source, target)
    left = Passage(True, target.absolute, secrets.token_hex(16))
    with source.transaction(write=True) as old:
        domain = old.outline()
        with target.transaction(write=True, create=True) as new:
            _require_room(new, source, target)
            new.copy_from(old)
            new.replace_log(list(old.log()))
            new.put_document(passage.DOCUMENT, Passage(False, source.absolute, left.token).encode())
        _copy_board(source, target)
        old.save(domain, domain, "move", [f"to {target}"])
        old.leave(left)
    return left


def _require_room(new: Store, source: State, target: State) -> None:
    """What another move has left half done may be the only copy of its domain."""
    if (mark := new.passage()) and (mark.has_left or mark.other == source.absolute):
        return
    if domain := new.load(""):
        raise HopperError(f"{target}: holds the domain {domain.name!r} already; give --to an empty place")


def _copy_board(source: State, target: State) -> None:
    with closing(source.board()) as old, closing(target.board()) as new:
        for kind in {*old.kinds(), *new.kinds()}:
            new.write({kind: (dict.fromkeys(new.read(kind)) | old.read(kind)).items()})
