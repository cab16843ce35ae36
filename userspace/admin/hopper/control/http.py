"""The controller's HTTP server: its metrics, and the health checks that keepalived asks."""

import ipaddress
import socket
import syslog
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from hopper.control.metrics import Collector, Health
from hopper.state import State
from hopper.util.errors import HopperError

DEFAULT = "127.0.0.1:9254"
_CLIENT_SECONDS = 5


class _Handler(MetricsHandler):
    timeout = _CLIENT_SECONDS
    server: "_Server"

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health()
        checks = {"/health/leading": health.leads, "/health/serving": health.serves}
        if path in checks:
            role = "leading" if health.leads else "serving from memory" if health.serves else "standing by"
            self.send_response(HTTPStatus.OK if checks[path] else HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{role}\n".encode())
        elif path != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, f"see /metrics, {' and '.join(checks)}")
        elif not self.server.scraping.acquire(timeout=_CLIENT_SECONDS):
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="another scrape is under way")
        else:
            try:
                super().do_GET()
            except HopperError as error:
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain=str(error))
            finally:
                self.server.scraping.release()


class _Server(ThreadingHTTPServer):
    """One scrape at a time, so that no number of them takes much from the controller. Checks wait for none."""

    def __init__(self, address: tuple[str, int], state: State, health: Callable[[], Health]) -> None:
        registry = CollectorRegistry()
        registry.register(Collector(state, health))
        self.health, self.scraping = health, threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler.factory(registry))

    def server_bind(self) -> None:
        """HTTPServer's own asks the DNS for its name, which a plant may never answer."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scraper that hangs up is not worth a traceback."""


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    try:
        if port.isdecimal() and 0 < int(port) <= 0xFFFF:
            return str(ipaddress.ip_address(host.strip("[]"))), int(port)
    except ValueError:
        pass
    raise HopperError(f"--metrics is {text!r}; write it like {DEFAULT} or [::1]:9254, or 'off'")


@contextmanager
def serving(
    state: State, place: str | None, say: Callable[[str, int], None], health: Callable[[], Health]
) -> Iterator[None]:
    """Only a place that was asked for must be had."""
    server = None
    try:
        server = None if place == "off" else _Server(_address(place or DEFAULT), state, health)
    except OSError as error:
        problem = (
            f"cannot serve metrics on {place or DEFAULT}: {error.strerror}; give --metrics another place, or 'off'"
        )
        if place:
            raise HopperError(problem) from None
        say(f"warning: {problem}", syslog.LOG_WARNING)
    if not server:
        yield
        return
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
