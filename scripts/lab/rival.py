"""A real-time task that keeps interrupting whatever else a guest does. Runs in the agent."""

import os
import select
import socket

from lab.agent import socket_of

PERIOD = 0.005
PRIORITY = 80  # above the threads of interrupts


def _compete(source: socket.socket, sink: socket.socket, orders: socket.socket) -> None:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(PRIORITY))
    sent = arrived = 0
    while not select.select([orders], [], [], PERIOD)[0]:
        datagram = os.urandom(8 + sent % 256)
        source.sendto(datagram, sink.getsockname())
        sent += 1
        arrived += bool(select.select([sink], [], [], 5)[0]) and sink.recv(512) == datagram
    orders.sendall(b"%d %d" % (sent, arrived))


def start(sender: int, receiver: int) -> tuple[int, int]:
    """Sends from one UDP socket to the other, until `stop` is given what this returns."""
    ours, theirs = socket.socketpair()
    with theirs:
        if not (pid := os.fork()):
            try:
                _compete(socket_of(sender), socket_of(receiver), theirs)
            finally:
                os._exit(0)
    return pid, ours.detach()


def stop(pid: int, channel: int) -> tuple[int, int]:
    """How many datagrams it sent, and how many of them arrived intact."""
    with socket.socket(fileno=channel) as orders:
        orders.shutdown(socket.SHUT_WR)
        os.waitpid(pid, 0)
        sent, arrived = orders.recv(64).split()
    return int(sent), int(arrived)
