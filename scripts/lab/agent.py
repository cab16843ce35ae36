"""Runs inside the machine, as root: calls the functions that arrive on standard input. Standard library only."""

import contextlib
import ctypes
import os
import pickle
import re
import select
import signal
import socket
import struct
import subprocess
import traceback
from collections.abc import Iterator
from typing import Any, BinaryIO

NEW_NETWORK = 0x40000000
NEW_MOUNTS = 0x00020000
BIND = 0x1000

# Commands that need no shell, which takes as long to start as they do.
_PLAIN = re.compile(r"(?:exec )?((?:env|hopperctl|hopperd|ip)(?: [\w ./:=-]*)?)")

_libc = ctypes.CDLL(None, use_errno=True)
_nodes: dict[str, dict[int, int]] = {}
_sockets: dict[int, tuple[str, socket.socket]] = {}
_processes: dict[int, tuple[str, subprocess.Popen[bytes], BinaryIO]] = {}


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _namespaces(process: int | str) -> dict[int, int]:
    kinds = {NEW_NETWORK: "net", NEW_MOUNTS: "mnt"}
    return {flag: os.open(f"/proc/{process}/ns/{name}", os.O_RDONLY) for flag, name in kinds.items()}


def _enter(node: str) -> None:
    for flag, namespace in _nodes[node].items():
        _check(_libc.setns(namespace, flag))


@contextlib.contextmanager
def inside(node: str) -> Iterator[None]:
    """Enters a node's namespaces. The node "" is the machine itself."""
    _enter(node)
    try:
        yield
    finally:
        _enter("")


def create_node(node: str) -> str:
    """Makes namespaces with their own BPF file system and /var/lib. Returns the path of the network one."""
    try:
        _check(_libc.unshare(NEW_NETWORK | NEW_MOUNTS))
        _check(_libc.mount(b"bpf", b"/sys/fs/bpf", b"bpf", 0, None))
        _check(_libc.mount(b"state", b"/var/lib", b"tmpfs", 0, None))
        # Our daemons' words stay out of the machine's own log.
        if os.path.exists("/dev/log"):
            _check(_libc.mount(b"/dev/null", b"/dev/log", None, BIND, None))
        _nodes[node] = _namespaces("self")
    finally:
        _enter("")
    return f"/proc/{os.getpid()}/fd/{_nodes[node][NEW_NETWORK]}"


def destroy_node(node: str) -> None:
    for pid in [pid for pid, entry in _processes.items() if entry[0] == node]:
        finish(pid, signal.SIGKILL)
    for handle in [handle for handle, entry in _sockets.items() if entry[0] == node]:
        # A connection that is closed in order outlives its node, and goes on sending into the next one's network.
        socket_of(handle).setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        close_socket(handle)
    for namespace in _nodes.pop(node).values():
        os.close(namespace)


def write_file(node: str, path: str, contents: bytes) -> None:
    with inside(node):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(contents)


def read_file(node: str, path: str) -> bytes:
    with inside(node), open(path, "rb") as file:
        return file.read()


def start(node: str, command: str) -> int:
    arguments = plain[1].split() if (plain := _PLAIN.fullmatch(command)) else ["sh", "-ec", command]
    output = open(os.memfd_create("output"), "rb", buffering=0)  # noqa: SIM115 (finish closes it)
    with inside(node):
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    _processes[process.pid] = node, process, output
    return process.pid


def output_of(pid: int) -> str:
    return os.pread(_processes[pid][2].fileno(), 1 << 24, 0).decode(errors="replace")


def finish(pid: int, send: int | None = None, timeout: float = 280) -> tuple[int, str]:
    """Waits for a process, after sending it a signal if one is given. Returns its status and output."""
    _, process, output = _processes[pid]
    if send:
        process.send_signal(send)
    # Given a timeout, `wait` would poll.
    if process.returncode is None:
        with open(os.pidfd_open(pid), "rb", buffering=0) as ending:
            if not select.select([ending], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(process.args, timeout)
    result = process.wait(), output_of(pid)
    output.close()
    del _processes[pid]
    return result


def send_signal(pid: int, number: int) -> None:
    _processes[pid][1].send_signal(number)


def run(node: str, command: str) -> tuple[int, str]:
    return finish(start(node, command))


def _keep(node: str, opened: socket.socket) -> int:
    opened.settimeout(20)
    _sockets[opened.fileno()] = node, opened
    return opened.fileno()


def open_socket(node: str, family: int, kind: int, protocol: int) -> int:
    with inside(node):
        return _keep(node, socket.socket(family, kind, protocol))


def accept(handle: int) -> int:
    node, listener = _sockets[handle]
    return _keep(node, listener.accept()[0])


def socket_of(handle: int) -> socket.socket:
    return _sockets[handle][1]


def use_socket(handle: int, method: str, *arguments: Any) -> Any:
    return getattr(socket_of(handle), method)(*arguments)


def close_socket(handle: int) -> None:
    _sockets.pop(handle)[1].close()


def serve() -> None:
    _nodes[""] = _namespaces("self")
    with open(0, "rb") as requests, open(1, "wb") as answers:
        while requests.peek(1):
            function, arguments = pickle.load(requests)
            try:
                answer: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = None, error
            answers.write(pickle.dumps(answer))
            answers.flush()
    for node in list(_nodes):
        destroy_node(node)
