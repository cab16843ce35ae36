"""controller."""

import signal
from contextlib import ExitStack

from hopper.cli.commands import Result
from hopper.control.metrics import serving
from hopper.control.server import Server, say
from hopper.state import State


def controller(state: State, metrics: str | None) -> Result:
    server: Server | None = None
    # It starts afresh when other files have taken the state's place.
    while not (server and server.stopping):
        with ExitStack() as stack:
            server = Server(state, stack, server.domain if server else None)
            stack.enter_context(serving(state, metrics, say))
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.stop)
            server.run()
    return Result([])
