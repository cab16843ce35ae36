"""A real controller and a hopperd on each node."""

from collections.abc import Mapping
from contextlib import closing
from signal import SIGKILL
from socket import SOCK_RAW
from typing import Any

from hopper.protocol import IP_PROTOCOL
from lab.domain import Domain
from lab.machine import Node

CONTROLLER = "the controller"


class Fleet:
    """The controller's node must see the domain's folder."""

    def __init__(self, domain: Domain, admin: Node, nodes: Mapping[str, Node]) -> None:
        self.domain, self.nodes = domain, {CONTROLLER: admin, **nodes}
        self._pids: dict[str, int] = {}

    def enrol(self, name: str, enrolment: bytes | None = None) -> None:
        node = self.nodes[name]
        # The controller may call before hopperd listens. The kernel's ICMP error would then be counted as a drop.
        with closing(node.socket("0.0.0.0", SOCK_RAW, protocol=IP_PROTOCOL)):
            node.write("/var/lib/enrolment", enrolment or self.domain.enrolment(name))
            node.run("hopperctl enrol /var/lib/enrolment; rm /var/lib/enrolment")
            self.start(name)

    def start(self, name: str) -> None:
        if name == CONTROLLER:
            self._pids[name] = self.nodes[name].start(f"hopper controller --state {self.domain.state}", "listening")
        else:
            self._pids[name] = self.nodes[name].start("hopperd", "loaded")

    def kill(self, name: str, number: int = SIGKILL) -> None:
        self.nodes[name].finish(self._pids.pop(name), number)

    def signal(self, name: str, number: int) -> None:
        self.nodes[name].signal(self._pids[name], number)

    def memory(self, name: str) -> int:
        """The KiB that its program has in use, without its code."""
        status = self.nodes[name].read(f"/proc/{self._pids[name]}/status").decode()
        return int(status.partition("RssAnon:")[2].split()[0])

    def said(self, name: str = CONTROLLER) -> str:
        return self.nodes[name].output_of(self._pids[name])

    def status(self) -> dict[str, dict[str, Any]]:
        """The regular installation of each node."""
        return {row["node"]: row for row in self.domain.json("status")["nodes"] if not row["spare"]}

    def are_current(self, *names: str) -> bool:
        status = self.status()
        return all(status[name]["state"] == "current" for name in names or self._pids.keys() - {CONTROLLER})
