"""Competing priorities, for the tests on a real-time kernel."""

import contextlib

from lab import rival
from support import A4, B4, encode, epoch, flow
from support.topology import Wire


@contextlib.contextmanager
def competing(machine):
    """If the kernel is a real-time one, a task of high priority sends between two hosts, and must lose nothing."""
    if b"PREEMPT_RT" not in machine.root.read("/proc/version"):
        yield
        return
    wire = Wire(machine, is_b=False)
    wire.tap.close()
    wire.peer.ip(f"address add {B4}/24 dev eth0")
    wire.peer.load(encode(epoch(addresses=[B4])))
    wire.load(flows=[flow(A4, B4, 17, 5683)])
    task = machine.call(rival.start, wire.host.socket(A4).handle, wire.peer.socket(B4, port=5683).handle)
    yield
    sent, arrived = machine.call(rival.stop, *task)
    assert 0 < sent == arrived, wire.peer.drops()
