"""controller."""

import signal
from contextlib import ExitStack

from hopper.cli.commands import Result
from hopper.control.metrics import serving
from hopper.control.server import Server, say
from hopper.state import State


def controller(state: State, metrics: str | None) -> Result:
    with ExitStack() as stack:
        server = Server(state, stack)
        stack.enter_context(serving(state, metrics, say))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "stopping", True))
        server.run()
    return Result([])
