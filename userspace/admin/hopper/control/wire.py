"""Control datagrams on raw sockets. The controller tags and checks its own, so it needs no module."""

import errno
import hmac
import secrets
import socket
import struct
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from hopper.control.tagger import tagger
from hopper.keys.control_keys import ControlEpoch
from hopper.packets.tags import Envelope, free_bits_in, is_laid_out
from hopper.policy import Controller
from hopper.protocol import (
    DATA_EPOCHS,
    ENCRYPTED,
    HEADER,
    HEADER_SIZE,
    IP_PROTOCOL,
    REPLY,
    UDP,
    VERSION,
    Flow,
    address_text,
    flow_keys,
)
from hopper.suites import SUITES
from hopper.util.errors import HopperError

_UDP = struct.Struct(">HHHH")
_SEND_BYTES = 32 << 20
# About a thousand datagrams. In a longer queue they wait until both sides repeat themselves, and it never drains.
_RECEIVE_BYTES = 512 << 10
_BATCH = 256
_FAMILIES = {4: socket.AF_INET, 16: socket.AF_INET6}
# A node's datagrams come in bursts, and a tagger takes 10 KB. More would not stay in the processor's cache.
_TAGGERS = 192

# Linux's numbers, which the socket module lacks.
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_IP_MTU_DISCOVER, _IPV6_MTU_DISCOVER, _NEVER_FRAGMENT = 10, 23, 2


class NoAddressError(HopperError):
    """This machine lacks the controller's address."""


class Sender(NamedTuple):
    """Where a datagram came from, and where its answer goes. `epoch` is the number on the wire."""

    address: bytes
    epoch: int


class _Keys:
    """The keys of one control epoch. A node's are kept once a packet has verified, or we have written to it."""

    def __init__(self, epoch: ControlEpoch) -> None:
        self.epoch, self.roots, self.tag_length = epoch, epoch.root_keys, epoch.parameters.tag_length
        self.flows: dict[Flow, list[bytes]] = {}
        self._tagger = lru_cache(_TAGGERS)(partial(tagger, epoch.parameters))

    def of(self, flow: Flow) -> list[bytes]:
        return self.flows.get(flow) or flow_keys(self.epoch.parameters.suite, self.roots, flow)

    def tag(self, flow: Flow, keys: list[bytes], header: bytes, payload: bytes) -> bytes:
        return self._tagger(flow, tuple(keys))(header, payload).ljust(self.tag_length, b"\0")

    def fault(self, flow: Flow, keys: list[bytes], header: bytes, tag: bytes, payload: bytes) -> str | None:
        if hmac.compare_digest(tag, self.tag(flow, keys, header, payload)):
            return None
        parameters = self.epoch.parameters
        of_macs = dict(enumerate(keys[: parameters.macs]))
        envelope = Envelope(parameters, header, flow.receiver, flow.sender)
        return "bad_seal" if parameters.sealed and envelope.macs_hold(of_macs, tag, payload) else "bad_tag"


class Wire:
    def __init__(self, controller: Controller) -> None:
        self.port, self.addresses = controller.port, controller.addresses
        self.dropped: Counter[str] = Counter()
        self.bad_tags: Counter[tuple[Flow, str]] = Counter()  # with the reason
        self.sockets: dict[socket.socket, bytes] = {}
        self._keys: dict[int, _Keys] = {}
        self._outgoing: list[tuple[socket.socket, bytes, str]] = []
        self._instance, self._sequence = secrets.randbits(16), secrets.randbits(63)
        try:
            for address in controller.addresses:
                self.sockets[_open(address)] = address
        except HopperError:
            self.close()
            raise
        self._by_size = {len(address): (one, address) for one, address in self.sockets.items()}

    def close(self) -> None:
        for one in self.sockets:
            one.close()

    def use(self, epochs: list[ControlEpoch]) -> None:
        old, self._keys = self._keys, {}
        for epoch in epochs:
            kept = old.get(epoch.wire_number)
            same = kept and (kept.epoch.seed, kept.epoch.parameters) == (epoch.seed, epoch.parameters)
            self._keys[epoch.wire_number] = kept if kept and same else _Keys(epoch)

    def knows(self, epoch: int) -> bool:
        return epoch in self._keys

    def pack_keys(self, place: Sender) -> bytes | None:
        """What a node needs to talk with us from there, as an invitation carries it. None if we lack the family."""
        if len(place.address) not in self._by_size:
            return None
        (_, own), keys = self._by_size[len(place.address)], self._keys[place.epoch]
        up, down = Flow(own, place.address, UDP, self.port, 0), Flow(place.address, own, UDP, self.port, REPLY)
        keys.flows.update({flow: keys.of(flow) for flow in (up, down)})
        parameters = keys.epoch.parameters
        start = place.epoch, SUITES[parameters.suite].number, parameters.macs, parameters.mac_bytes
        return b"".join([bytes(start), *keys.flows[up], *keys.flows[down]])

    def receive(self, one: socket.socket) -> Iterator[tuple[Sender, bytes]]:
        """A batch of the datagrams that have arrived and whose tags are right."""
        own = self.sockets[one]
        for _ in range(_BATCH):
            try:
                packet, (source, *_rest) = one.recvfrom(2048)
            except OSError:
                return
            if len(own) == 4:
                address, packet = packet[12:16], packet[(packet[0] & 0xF) * 4 :]
            else:
                address = socket.inet_pton(socket.AF_INET6, source.partition("%")[0])
            # Data is the module's to check, and replies are for this machine's own hopperd.
            if len(packet) < HEADER_SIZE or packet[1] < DATA_EPOCHS or packet[0] & REPLY:
                continue
            if reason := self._check(Flow(own, address, UDP, self.port, 0), packet):
                self.dropped[reason] += 1
            else:
                yield Sender(address, packet[1]), packet[HEADER_SIZE + packet[3] + _UDP.size :]

    def _check(self, flow: Flow, packet: bytes) -> str | None:
        first, epoch, protocol, tag_length, port, _, _ = HEADER.unpack_from(packet)
        tag, payload = packet[HEADER_SIZE:][:tag_length], packet[HEADER_SIZE + tag_length :]
        if first >> 4 != VERSION or len(payload) < _UDP.size:
            return "malformed"
        if not (keys := self._keys.get(epoch)):
            return "unknown_epoch"
        parameters = keys.epoch.parameters
        if not is_laid_out(parameters, tag) or any(free_bits_in(parameters, tag)) or first & ENCRYPTED:
            return "malformed"
        if (first & 0xF, protocol, port, _UDP.unpack_from(payload)[1]) != (0, UDP, self.port, self.port):
            return "wrong_port"
        derived = keys.of(flow)
        if reason := keys.fault(flow, derived, packet[:HEADER_SIZE], tag, payload):
            if (flow, reason) in self.bad_tags or len(self.bad_tags) < 8:
                self.bad_tags[flow, reason] += 1
            return reason
        keys.flows[flow] = derived
        return None

    def send(self, to: Sender, datagram: bytes) -> None:
        """It leaves with the next `flush`. A call into the kernel between every two would cost us the caches."""
        if len(to.address) not in self._by_size:
            return
        (one, own), keys = self._by_size[len(to.address)], self._keys[to.epoch]
        flow = Flow(to.address, own, UDP, self.port, REPLY)
        derived = keys.flows[flow] = keys.of(flow)
        self._sequence += 1
        tag_length = keys.tag_length
        header = HEADER.pack(VERSION << 4 | REPLY, to.epoch, UDP, tag_length, self.port, self._instance, self._sequence)
        payload = _udp(flow, datagram)
        packet = header + keys.tag(flow, derived, header, payload) + payload
        self._outgoing.append((one, packet, socket.inet_ntop(_FAMILIES[len(own)], to.address)))

    def flush(self) -> None:
        """A datagram that cannot leave is as good as lost, and the channel copes with that."""
        for one, packet, address in self._outgoing:
            try:
                one.sendto(packet, (address, 0))
            except OSError as error:
                self.dropped["too_big" if error.errno == errno.EMSGSIZE else "no_room"] += 1
        self._outgoing.clear()


def _udp(flow: Flow, datagram: bytes) -> bytes:
    size = _UDP.size + len(datagram)
    # Sixteen-bit words sum to the same as the number that they spell, modulo 0xffff.
    total = int.from_bytes(flow.sender + flow.receiver + datagram + bytes(size % 2)) + UDP + 2 * (size + flow.port)
    return _UDP.pack(flow.port, flow.port, size, 0xFFFF - total % 0xFFFF) + datagram


def can_listen(addresses: list[bytes]) -> bool:
    """Whether this machine has them all."""
    try:
        for address in addresses:
            with socket.socket(_FAMILIES[len(address)], socket.SOCK_DGRAM) as one:
                one.bind((address_text(address), 0))
    except OSError:
        return False
    return True


def _open(address: bytes) -> socket.socket:
    family = _FAMILIES[len(address)]
    text = socket.inet_ntop(family, address)
    try:
        one = socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, IP_PROTOCOL)
    except OSError as error:
        raise HopperError(f"cannot open a raw socket: {error.strerror}; run as root, or with CAP_NET_RAW") from None
    try:
        one.bind((text, 0))
    except OSError as error:
        one.close()
        advice = "run the controller on the host that the policy names, with each of its address families set up"
        kind = NoAddressError if error.errno == errno.EADDRNOTAVAIL else HopperError
        raise kind(f"cannot listen on {text}: {error.strerror}; {advice}") from None
    if family == socket.AF_INET:
        one.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _NEVER_FRAGMENT)
    else:
        one.setsockopt(socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _NEVER_FRAGMENT)
    for forced, plain, size in (
        (_SO_SNDBUFFORCE, socket.SO_SNDBUF, _SEND_BYTES),
        (_SO_RCVBUFFORCE, socket.SO_RCVBUF, _RECEIVE_BYTES),
    ):
        try:
            one.setsockopt(socket.SOL_SOCKET, forced, size)
        except PermissionError:
            one.setsockopt(socket.SOL_SOCKET, plain, size)
    return one
