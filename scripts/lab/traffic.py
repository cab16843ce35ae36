"""Work on sockets that is too chatty to steer from outside the machine. Runs in the agent."""

import hashlib
import select
import socket
import time

from lab.agent import socket_of


def send_all(handle: int, packets: list[bytes], address: tuple[str, int] | None = None) -> None:
    for packet in packets:
        if address:
            socket_of(handle).sendto(packet, address)
        else:
            socket_of(handle).send(packet)


def flood(handle: int, packets: list[bytes], rate: int, seconds: float) -> int:
    """Sends the packets over and over, `rate` a second, and returns how many that were."""
    start, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        while sent < rate * elapsed:
            socket_of(handle).send(packets[sent % len(packets)])
            sent += 1
        time.sleep(0.005)
    return sent


def scan(handle: int, address: str) -> None:
    for port in range(1, 1 << 16):
        socket_of(handle).sendto(b"", (address, port))


def receive_all(handle: int, count: int, patience: float) -> list[bytes]:
    """Whatever has arrived, after waiting up to `patience` seconds for each of the first `count` packets."""
    packets: list[bytes] = []
    while select.select([socket_of(handle)], [], [], patience if len(packets) < count else 0)[0]:
        packets.append(socket_of(handle).recv(1 << 17))
    return packets


def stream(sender: int, receiver: int, size: int, patience: float = 60) -> bool:
    """Moves `size` bytes between the two ends of a TCP connection. True if they arrive intact."""
    source, sink = socket_of(sender), socket_of(receiver)
    data = hashlib.shake_128(b"stream").digest(65537) * (size // 65537 + 1)
    unsent, received = memoryview(data)[:size], bytearray()
    deadline = time.monotonic() + patience
    while len(received) < size and time.monotonic() < deadline:
        readable, writable, _ = select.select([sink], [source] if unsent else [], [], 1)
        if writable:
            unsent = unsent[source.send(unsent, socket.MSG_DONTWAIT) :]
        if readable:
            received += sink.recv(1 << 20)
    return received == data[:size]
