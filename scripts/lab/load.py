"""Steady traffic that goes on while other things are done to a machine, and is counted. Runs in the agent."""

import os
import pickle
import select
import socket
import time
from typing import NamedTuple

from lab.agent import socket_of

_running: dict[int, socket.socket] = {}


class Tally(NamedTuple):
    sent: int
    arrived: int


def start(pairs: list[tuple[int, int]], interval: float, message: int | bytes) -> int:
    """Sends `message`, or that many zeros, from each connected pair's first socket to its second at every interval."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        _running[pid] = ours
        return pid
    try:
        ours.close()
        sockets = [(socket_of(sender), socket_of(receiver)) for sender, receiver in pairs]
        theirs.sendall(pickle.dumps(_run(sockets, interval, bytes(message), theirs)))
    finally:
        os._exit(0)


def stop(pid: int) -> list[Tally]:
    """For each pair, the messages sent and the messages that arrived."""
    with _running.pop(pid) as channel, channel.makefile("rb") as answer:
        channel.sendall(b".")
        tallies: list[Tally] = pickle.load(answer)
    os.waitpid(pid, 0)
    return tallies


def _run(
    pairs: list[tuple[socket.socket, socket.socket]], interval: float, message: bytes, orders: socket.socket
) -> list[Tally]:
    sent, arrived, size = [0] * len(pairs), {receiver: 0 for _, receiver in pairs}, len(message)

    def take(seconds: float) -> bool:
        ready = select.select(list(arrived), [], [], max(seconds, 0))[0]
        for receiver in ready:
            arrived[receiver] += len(receiver.recv(1 << 20))
        return bool(ready)

    while not select.select([orders], [], [], 0)[0]:
        deadline = time.monotonic() + interval
        for place, (sender, _) in enumerate(pairs):
            sent[place] += 1
            try:
                sender.sendall(message)
            except OSError:
                continue
        while take(deadline - time.monotonic()):
            pass
    while sum(arrived.values()) < size * sum(sent) and take(3):
        pass
    return [Tally(count, arrived[receiver] // size) for count, (_, receiver) in zip(sent, pairs, strict=True)]
