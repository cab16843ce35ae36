"""A controller's life: it stands by until it leads, serves the nodes, and starts afresh whenever it must."""

import syslog
import time
from contextlib import ExitStack, closing

from hopper.control import wire
from hopper.control.http import serving
from hopper.control.metrics import Health
from hopper.control.server import Memory, Server, say
from hopper.protocol import address_text
from hopper.state import State
from hopper.state.seat import Seat
from hopper.state.store import UnavailableError

_LOOK_SECONDS = 0.05
_RETRY_SECONDS = 1
# The policy may move the controller while it waits for its address.
_REREAD_SECONDS = 10


class Duty:
    def __init__(self, state: State, waits_for_address: bool) -> None:
        syslog.openlog("hopper", syslog.LOG_PID, syslog.LOG_DAEMON)
        self._state, self._waits_for_address = state, waits_for_address
        self._name = ""
        self._addresses: list[bytes] = []
        self._server: Server | None = None
        self._memory: Memory | None = None
        self._stopping, self._said, self._read_at = False, "", 0.0

    def stop(self, *_: object) -> None:
        self._stopping = True

    def run(self, metrics: str | None) -> None:
        """Returns once stopped. It raises only what waiting does not mend."""
        while not self._addresses:
            if self._stopping:
                return
            self._read_addresses()
        with closing(self._state.claim(self._has_address)) as seat:

            def health() -> Health:
                return Health(self._name, seat.leads, seat.leads or bool(self._server), not seat.trouble)

            if seat.is_shared and metrics == "off":
                say("warning: with --metrics off, keepalived has no health check to ask", syslog.LOG_WARNING)
            with serving(self._state, metrics, say, health):
                while not self._stopping:
                    self._take_turn(seat)

    def _take_turn(self, seat: Seat) -> None:
        is_patient = seat.is_shared or self._waits_for_address
        if not (state := seat.take()):
            self._wait(f"standing by: {seat.trouble or 'another controller leads, or has the address'}")
        elif is_patient and not self._has_address():
            self._wait(
                f"waiting for this machine to have the address {' and '.join(map(address_text, self._addresses))}"
            )
            self._read_addresses(at_most_every=_REREAD_SECONDS)
        else:
            try:
                self._serve(state, seat)
            except wire.NoAddressError:
                # It has gone, or the policy has changed it, since we looked.
                if not is_patient:
                    raise
                self._read_addresses()
            except UnavailableError as error:
                self._wait(str(error), _RETRY_SECONDS, syslog.LOG_ERR)

    def _serve(self, state: State, seat: Seat) -> None:
        with ExitStack() as stack:
            server = self._server = Server(state, stack, self._memory)
            try:
                self._said = ""
                server.run(lambda: self._stopping or self._is_outdated(seat))
                if self._stopping and seat.leads:
                    server.save_installations()
            finally:
                self._server, self._memory = None, server.memory()
                self._addresses = server.addresses

    def _is_outdated(self, seat: Seat) -> bool:
        if why := seat.why_outdated():
            say(why, syslog.LOG_WARNING)
        return bool(why)

    def _read_addresses(self, at_most_every: float = 0) -> None:
        if time.monotonic() < self._read_at + at_most_every:
            return
        try:
            domain = self._state.outline()
            self._name, self._addresses = domain.name, domain.require_controller().addresses
            self._read_at = time.monotonic()
        except UnavailableError as error:
            self._wait(str(error), _RETRY_SECONDS, syslog.LOG_ERR)

    def _has_address(self) -> bool:
        return wire.can_listen(server.addresses if (server := self._server) else self._addresses)

    def _wait(self, why: str, seconds: float = _LOOK_SECONDS, priority: int = syslog.LOG_INFO) -> None:
        if why != self._said:
            self._said = why
            say(why, priority)
        time.sleep(seconds)
