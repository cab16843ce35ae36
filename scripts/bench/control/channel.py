"""The channel's cost for a message and for an association, beside TLS's."""

import secrets
import subprocess
import timeit
from typing import Any

from bench import BUILT
from hopper.bundle.enrolment import IDENTIFIER_SIZE, KEY_SIZE
from hopper.control import kiss

ASSOCIATION = 0
LENGTHS = (64, 1024)
_MESSAGES = 500


def _time_in_python(length: int, rounds: int) -> dict[str, Any]:
    """What the controller really runs."""
    sizes = IDENTIFIER_SIZE, KEY_SIZE, kiss.NONCE_SIZE, kiss.NONCE_SIZE
    identifier, key, node_nonce, nonce = map(secrets.token_bytes, sizes)
    node, controller = (kiss.Association(identifier, key, node_nonce, nonce, as_node) for as_node in (True, False))
    message = bytes(length)

    def exchange() -> int:
        datagram = node.seal(message)
        if controller.open(datagram) != message:
            raise RuntimeError("a message was refused")
        return len(datagram)

    seconds = min(timeit.repeat(exchange, number=_MESSAGES, repeat=rounds)) / _MESSAGES
    return {"what": "HOPPER, in Python", "length": length, "ns": round(seconds * 1e9), "bytes": exchange()}


def measure(rounds: int) -> list[dict[str, Any]]:
    """The best turn of each. A `length` of ASSOCIATION stands for one of those."""
    best: dict[tuple[str, int], tuple[int, int]] = {}
    for line in subprocess.check_output([f"{BUILT}/costs", str(rounds)], text=True).splitlines():
        what, length, ns, size = line.split("\t")
        turn = int(ns), int(size)
        best[what, int(length)] = min(best.get((what, int(length)), turn), turn)
    rows = [{"what": what, "length": length, "ns": ns, "bytes": size} for (what, length), (ns, size) in best.items()]
    return rows + [_time_in_python(length, rounds) for length in LENGTHS]
