"""Pairs packets into conversations, and finds the server's side of each."""

from collections import Counter
from dataclasses import replace
from itertools import islice

from hopper.protocol import TCP, UDP, is_group
from hopper.traffic.drafting.known import FIRST_EPHEMERAL, FIRST_UNPRIVILEGED, NAMES, is_fixed
from hopper.traffic.learning import uses
from hopper.traffic.learning.uses import Target, Traffic, Use

MAX_CONVERSATIONS = 40_000
# A place is the number of a capture in this many bytes, and then the MAC address that a frame came from.
PLACE_SIZE = 4

# What a side has sent. ASKS and ANSWERS say which side it is: by a SYN, a tag or the contents.
ASKS, ANSWERS, ACK, DATA, RESET = 1, 2, 4, 8, 16
# A probe of traceroute, and datagrams long after the other side's last.
TRACES, STREAMS = 32, 64
# What a packet is to its conversation: the first of its direction, a copy from another place of capture, or neither.
USUAL, FIRST, COPY = range(3)

_REPLY_TIME = 10 * 10**9
_MANY_PEERS = 4
_COPY_DELAY = 10**9
# A node may forget a UDP request after this long.
_REPLY_STATE = 120 * 10**9
# A capture can be shorter. A stream that is still going at its end has had at least this time and these packets.
_STREAM_TIME, _STREAM_PACKETS = 30 * 10**9, 5
_EVERYONE = b"\xff" * 4
_STREAM = "a stream that one request starts, and that outlasts what a reply may"
_TO_CLIENT = f"{_STREAM}; fix this port at the client, or have it ask every minute"

# The protocol, then the address and port of the side that was seen first, then those of the other.
Key = tuple[int, bytes, int, bytes, int]


class _Conversation:
    """`places` and `latest` are by whether a packet goes forth. `run` counts one side's packets in a row."""

    __slots__ = (
        *("any_port", "back", "doubt", "encrypted", "first", "forth", "last", "latest", "moved_to", "opens"),
        *("packets", "places", "run", "translated"),
    )

    def __init__(self, moment: int) -> None:
        self.first = self.last = moment
        self.packets = 0
        self.forth: int | None = None
        self.back: int | None = None
        # Whether the side that was seen first also sent the first data.
        self.opens: bool | None = None
        self.any_port = self.encrypted = self.translated = False
        self.places, self.latest, self.run = [b"", b""], [moment, moment], 0
        self.moved_to, self.doubt = 0, ""

    def count(self, forth: bool, moment: int, place: bytes) -> int:
        """Captures from both sides of a router have each packet twice. It counts where it was seen first."""
        kind = USUAL
        if place != self.places[forth]:
            if self.places[forth] and self.first - _COPY_DELAY <= moment <= self.latest[forth] + _COPY_DELAY:
                return COPY
            self.places[forth], self.first, kind = place, min(self.first, moment), FIRST
        self.packets += 1
        self.latest[forth] = moment
        if moment > self.last:
            self.last = moment
        return kind

    def silence(self, forth: bool) -> int:
        """For how long a side has gone on without the other, in one capture."""
        is_comparable = self.places[0][:PLACE_SIZE] == self.places[1][:PLACE_SIZE]
        return (self.latest[forth] - self.latest[not forth]) * is_comparable

    def streams(self, forth: bool) -> bool:
        if ((self.forth if forth else self.back) or 0) & STREAMS:
            return True
        return self.run >= _STREAM_PACKETS and self.silence(forth) >= _STREAM_TIME


class Conversations:
    """When the table is full its older half is concluded. What follows of those is recognised by its service."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._open: dict[Key, _Conversation] = {}
        # The latest request from each UDP socket to a host, or with no host to a group.
        self._requests: dict[tuple[bytes, int, bytes], tuple[_Conversation, Key]] = {}
        # The latest request to a group from each socket, and with no address from each port: who, where to, and when.
        self._calls: dict[tuple[bytes, int], tuple[bytes, bytes, int, int]] = {}

    def see(self, key: Key, moment: int, signs: int, place: bytes, encrypted: bool = False) -> int:
        """Returns USUAL, FIRST or COPY."""
        protocol, source, source_port, destination, port = key
        if protocol == UDP:
            self._note_members(key, moment)
        if talk := self._open.get(key):
            forth = True
        elif talk := self._open.get((protocol, destination, port, source, source_port)):
            forth = False
        elif protocol == UDP and self._is_answer_from_elsewhere(key, moment):
            return USUAL
        else:
            talk, forth = self._begin(key, moment), True
        was_forth = talk.latest[True] > talk.latest[False]
        if (kind := talk.count(forth, moment, place)) != COPY and protocol == UDP:
            talk.run = talk.run * (was_forth == forth) + 1
            signs |= STREAMS * (talk.silence(forth) > _REPLY_STATE)
        talk.encrypted |= encrypted
        if forth:
            talk.forth = (talk.forth or 0) | signs
        else:
            talk.back = (talk.back or 0) | signs
        if talk.opens is None and signs & DATA:
            talk.opens = forth
        return kind

    def _begin(self, key: Key, moment: int) -> _Conversation:
        if len(self._open) >= MAX_CONVERSATIONS:
            self.conclude(MAX_CONVERSATIONS // 2)
        talk = self._open[key] = _Conversation(moment)
        protocol, source, source_port, destination, port = key
        if protocol == UDP and source_port != port and not is_fixed(UDP, source_port):
            socket = source, source_port, b"" if self._is_group(destination) else destination
            if socket[2] and socket in self._requests and self._requests[socket][0].moved_to == port:
                # As in HART-IP: the client goes on with the port that answered it.
                talk.forth, talk.doubt = ASKS, uses.MOVED
            self._requests[socket] = talk, key
        return talk

    def _note_members(self, key: Key, moment: int) -> None:
        """Whoever answers a request to a group is in it. Between equals, as in BACnet, that looks like a request."""
        _, source, source_port, destination, port = key
        to_group = self._is_group(destination)
        if call := self._calls.get((b"" if to_group else destination, port)):
            caller, group, asked, then = call
            if source != caller and source_port == asked and abs(moment - then) < _REPLY_TIME:
                if not to_group:
                    uses.remember(self._traffic.members, [(group, source)])
                elif (group == _EVERYONE) != (destination == _EVERYONE):
                    uses.remember(self._traffic.members, [(group, source), (destination, caller)])
        if to_group:
            if len(self._calls) >= MAX_CONVERSATIONS:
                self._calls.clear()
            self._calls[source, source_port] = self._calls[b"", source_port] = source, destination, port, moment

    def mark_translated(self, key: Key) -> None:
        if talk := self._open.get(key) or self._open.get((key[0], *key[3:], *key[1:3])):
            talk.translated = True

    def refuse(self, key: Key) -> None:
        """An ICMP error has quoted this packet."""
        if (talk := self._open.get(key)) and talk.back is None:
            talk.back = RESET

    def _is_group(self, address: bytes) -> bool:
        return is_group(address) or address in self._traffic.broadcasts

    def _is_answer_from_elsewhere(self, key: Key, moment: int) -> bool:
        """From another port than was asked, or from a member of the group that was."""
        _, source, source_port, destination, port = key
        for asked in (source, b""):
            talk, request = self._requests.get((destination, port, asked), (None, key))
            is_timely = talk and talk.first - _REPLY_TIME < moment < talk.last + _REPLY_TIME
            if talk and is_timely and (talk.back is None or talk.any_port or not asked):
                talk.any_port |= source_port != request[4]
                talk.moved_to = source_port
                talk.forth, talk.back = (talk.forth or 0) | ASKS, DATA
                talk.packets += 1
                if not asked:
                    uses.remember(self._traffic.members, [(request[3], source)])
                return True
        return False

    def conclude(self, count: int | None = None) -> None:
        # A server's port meets many ports, or is on many hosts. A client's meets one, however many it polls.
        meetings = {
            meeting
            for (protocol, one, its_port, other, port), talk in self._open.items()
            if talk.back is not None and not talk.back & RESET
            for meeting in ((protocol, its_port, one, port), (protocol, port, other, its_port))
        }
        peers = Counter(meeting[:2] for meeting in meetings)
        del meetings
        for key in list(islice(self._open, count)):
            self._conclude(key, self._open.pop(key), peers)
        self._requests = {socket: asked for socket, asked in self._requests.items() if asked[1] in self._open}

    def _conclude(self, key: Key, talk: _Conversation, peers: Counter[tuple[int, int]]) -> None:
        protocol, one, its_port, other, port = key
        targets = Target(one, other, protocol, port), Target(other, one, protocol, its_port)
        use = Use(uses.ANSWERED, talk.packets, 1, talk.first, talk.last, "", talk.any_port, talk.encrypted, talk.doubt)
        use.translated = int(talk.translated)
        is_answered = bool((talk.back or 0) & DATA)
        if (talk.forth or 0) & TRACES and not is_answered:
            use.outcome = uses.ONE_WAY
            self._traffic.add(Target(one, other, UDP, uses.TRACED), use)
        elif protocol == UDP and its_port == port and is_answered:
            # Equals, as in BACnet and cyclic I/O. Either may speak unasked.
            for target in targets:
                self._traffic.add(target, replace(use))
        else:
            forth, use.guess = self._direction(targets, talk, peers)
            client, server = (talk.forth, talk.back) if forth else (talk.back, talk.forth)
            use.outcome = _outcome(protocol, port, client, server)
            if protocol == UDP and use.outcome == uses.ANSWERED and talk.streams(not forth) and targets[forth].port > 0:
                doubt = _TO_CLIENT if targets[forth].port >= FIRST_EPHEMERAL else _STREAM
                self._traffic.add(targets[forth], replace(use, outcome=uses.ONE_WAY, any_port=False, doubt=doubt))
            self._traffic.add(targets[not forth], use)

    def _direction(
        self, targets: tuple[Target, Target], talk: _Conversation, peers: Counter[tuple[int, int]]
    ) -> tuple[bool, str]:
        """Whether the side that was seen first is the client, and the grounds if that is a guess."""
        forth, back = talk.forth or 0, talk.back or 0
        protocol, port, its_port = targets[0].protocol, targets[0].port, targets[1].port
        asks, answers = bool(forth & ASKS or back & ANSWERS), bool(forth & ANSWERS or back & ASKS)
        if asks != answers:
            return asks, ""
        if protocol not in (TCP, UDP) or port == its_port or self._is_group(targets[0].server):
            return True, uses.FIRST_WORD * (protocol == TCP)
        fixed = is_fixed(protocol, port), is_fixed(protocol, its_port)
        earlier = [self._traffic.uses.get(target) for target in targets]
        held = [bool(use and use.outcome >= uses.IDLE) for use in earlier]
        if held[0] != held[1] and not fixed[held[0]]:
            return held[0], (earlier[held[1]] or Use(0, 0)).guess
        if protocol == TCP and not (forth | back) & DATA and back in (0, RESET):
            return forth != RESET, ""
        if protocol == UDP and not back & DATA:
            return not (fixed[1] and not fixed[0] and port >= FIRST_EPHEMERAL), ""

        met = peers[protocol, port], peers[protocol, its_port]
        if max(met) >= _MANY_PEERS * max(min(met), 1) and min(port, its_port) >= FIRST_UNPRIVILEGED:
            return met[0] > met[1], "its many peers" * (not fixed[met[0] < met[1]])
        ranks = _rank(protocol, port), _rank(protocol, its_port)
        if ranks[0] != ranks[1] and any(fixed):
            return ranks[0] < ranks[1], "the lower port" * (max(ranks) <= 1)
        if met[0] != met[1] and min(met):
            return met[0] > met[1], "its several peers"
        if ranks[0] != ranks[1]:
            return ranks[0] < ranks[1], "the range of its port"
        if forth & back & DATA:
            return bool(talk.opens), uses.FIRST_WORD
        return port < its_port, uses.LOWER_PORT


def _rank(protocol: int, port: int) -> int:
    """The lower, the more like a server's. Clients too may draw a well-known port above 1023."""
    if (protocol, port) in NAMES:
        return 0 if port < FIRST_UNPRIVILEGED else 1 if port < FIRST_EPHEMERAL else 3
    return 2 if port < FIRST_UNPRIVILEGED else 4 if port < FIRST_EPHEMERAL else 5


def _outcome(protocol: int, port: int, client: int | None, server: int | None) -> int:
    if protocol != TCP:
        if client is None:
            return uses.ORPHANED
        if server is None:
            return uses.without_answer(protocol, port)
        return uses.ANSWERED if server & DATA else uses.REFUSED
    client, server = client or 0, server or 0
    if server == RESET:
        return uses.REFUSED
    # A mirror port may show only one direction.
    if (client | server) & DATA and (client & ACK or not client):
        return uses.ANSWERED if client and server else uses.HALF_SEEN
    if client & ACK and server & (ACK | ANSWERS) and not client & RESET:
        return uses.IDLE
    return uses.ABANDONED if server else uses.UNANSWERED
