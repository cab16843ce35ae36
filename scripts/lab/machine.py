"""Steering a machine's nodes and sockets from outside."""

import contextlib
import functools
import itertools
import json
import pickle
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lab import XDP_OBJECT, agent, traffic

Result = TypeVar("Result")

_ALL_ETHERTYPES = 3
_SO_RCVBUFFORCE = 33


class CommandError(Exception):
    """A command ended with a status other than 0."""


class Machine:
    def __init__(self, channel: socket.socket, console: Callable[[], str]) -> None:
        channel.settimeout(300)
        self._channel = channel
        self._answers = channel.makefile("rb")
        self._console = console
        self._numbers = itertools.count()
        self._nodes: list[Node] = []
        self.root = Node(self, "", "")

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a function of this package inside the machine."""
        try:
            self._channel.sendall(pickle.dumps((function, arguments)))
            answer: tuple[Result, Exception | None] = pickle.load(self._answers)
        except (EOFError, OSError) as error:
            raise RuntimeError(f"the machine has stopped:\n{self._console()[-8000:]}") from error
        if answer[1]:
            raise answer[1]
        return answer[0]

    def node(self, name: str) -> "Node":
        key = f"{name}#{next(self._numbers)}"
        node = Node(self, key, self.call(agent.create_node, key))
        self._nodes.append(node)
        # No address waits for duplicate detection, and no interface looks for routers.
        with contextlib.suppress(FileNotFoundError):
            for setting in ("accept_dad", "router_solicitations"):
                node.write(f"/proc/sys/net/ipv6/conf/default/{setting}", b"0")
        return node

    @contextlib.contextmanager
    def scope(self) -> Iterator["Machine"]:
        """Destroys the nodes that are made inside it, with their sockets and processes."""
        kept = len(self._nodes)
        try:
            yield self
        finally:
            while len(self._nodes) > kept:
                self.call(agent.destroy_node, self._nodes.pop().key)

    def close(self) -> None:
        self._answers.close()


class Node:
    """A network namespace with its own BPF file system and state folder."""

    def __init__(self, machine: Machine, key: str, namespace: str) -> None:
        self.machine, self.key, self.namespace = machine, key, namespace
        self.loader = "hopperctl"

    def attempt(self, command: str) -> tuple[int, str]:
        return self.machine.call(agent.run, self.key, command)

    def run(self, command: str) -> str:
        status, output = self.attempt(command)
        if status:
            raise CommandError(f"{self.key}: {command}: status {status}\n{output}")
        return output

    def start(self, command: str, ready: str = "") -> int:
        """Starts a program, and waits until it has printed `ready`."""
        pid = self.machine.call(agent.start, self.key, f"exec {command}")
        if not wait_until(lambda: ready in self.output_of(pid)):
            raise CommandError(f"{self.key}: {command} did not start\n{self.output_of(pid)}")
        return pid

    def output_of(self, pid: int) -> str:
        return self.machine.call(agent.output_of, pid)

    def finish(self, pid: int, send: int | None = None) -> tuple[int, str]:
        return self.machine.call(agent.finish, pid, send)

    def signal(self, pid: int, number: int) -> None:
        self.machine.call(agent.send_signal, pid, number)

    def write(self, path: str, contents: bytes) -> None:
        self.machine.call(agent.write_file, self.key, path, contents)

    def read(self, path: str) -> bytes:
        return self.machine.call(agent.read_file, self.key, path)

    def ip(self, *commands: str) -> None:
        self.write("/var/lib/commands", "\n".join(commands).encode() + b"\n")
        self.run("ip -batch /var/lib/commands")

    def connect(self, name: str, peer: "Node", peer_name: str, options: str = "", peer_options: str = "") -> None:
        """Joins two nodes with a veth pair, and brings both ends up."""
        far_end = f"name {peer_name} {peer_options} netns {peer.namespace}"
        self.run(f"ip link add name {name} up {options} type veth peer {far_end}")
        peer.run(f"ip link set dev {peer_name} up")

    def attach(self, *interfaces: str, section: str = "xdp", mode: str = "xdp") -> None:
        for interface in interfaces:
            self.run(f"ip -force link set dev {interface} {mode} obj {XDP_OBJECT} sec {section}")

    def load(self, bundle: bytes, options: str = "") -> str:
        self.write("/var/lib/incoming.bundle", bundle)
        return self.run(f"{self.loader} load /var/lib/incoming.bundle {options}")

    def show(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.run("hopperctl show --json"))
        return status

    def drops(self) -> dict[str, int]:
        return {reason: count for reason, count in self.show()["dropped"].items() if count}

    def socket(self, address: str, kind: int = socket.SOCK_DGRAM, port: int = 0, protocol: int = 0) -> "Socket":
        """An IP socket, bound to `address`."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        opened = Socket(self, self.machine.call(agent.open_socket, self.key, family, kind, protocol))
        if kind != socket.SOCK_STREAM:
            opened.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 26)
        opened.bind((address, port))
        return opened

    def tap(self, interface: str, ethertype: int = _ALL_ETHERTYPES) -> "Socket":
        """A socket for whole frames."""
        opened = Socket(self, self.machine.call(agent.open_socket, self.key, socket.AF_PACKET, socket.SOCK_RAW, 0))
        opened.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 26)
        opened.bind((interface, ethertype))
        return opened


class Socket:
    """A socket inside a node, with the methods of a local one."""

    def __init__(self, node: Node, handle: int) -> None:
        self.node, self.handle = node, handle
        self._call = node.machine.call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, agent.use_socket, self.handle, method)

    def accept(self) -> "Socket":
        return Socket(self.node, self._call(agent.accept, self.handle))

    def close(self) -> None:
        self._call(agent.close_socket, self.handle)

    def send_all(self, packets: list[bytes], address: tuple[str, int] | None = None) -> None:
        self._call(traffic.send_all, self.handle, packets, address)

    def receive_all(self, count: int = 0, patience: float = 10) -> list[bytes]:
        return self._call(traffic.receive_all, self.handle, count, patience)

    def stream_to(self, receiver: "Socket", size: int) -> bool:
        return self._call(traffic.stream, self.handle, receiver.handle, size)


def wait_until(condition: Callable[[], object], patience: float = 90) -> bool:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
