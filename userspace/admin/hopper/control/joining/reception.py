"""Takes the requests that greeters pass on, and enrols those whom the policy names."""

import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nacl.exceptions import CryptoError

from hopper.bundle.layout import pack_address
from hopper.control import kiss
from hopper.control.associations import ControlChannel
from hopper.control.fleet import Fleet
from hopper.control.joining.exchange import NEEDLESS, Application, Exchange
from hopper.control.joining.knocks import Knocks
from hopper.control.messages import PASSED_BACK, printable
from hopper.control.peer import Peer
from hopper.control.timekeeper import Timekeeper
from hopper.domain import Domain, joiners
from hopper.domain.issuer import Issuer
from hopper.policy.model import Joining
from hopper.state import Store, updates
from hopper.state.reports import Knock

if TYPE_CHECKING:
    from hopper.control.joining.judge import Finding, Judge

_REQUEST = struct.Struct(">x8sH6s16s")
_ANSWER = struct.Struct(">B8sH")
_VISITS_A_GREETER = 256
_VISIT_SECONDS = 60
_BATCH_SECONDS = 0.5
# A node repeats a lost report several times within this.
_LATE_SECONDS = 10
# Each join is a change to the state, so a node that keeps joining waits twice as long each time.
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 3600
_LONGEST_NAME = 200
_STILL_GOOD = "its enrolment is still good; if it is silent, check its route to the controller"


@dataclass(slots=True)
class _Visit:
    exchange: Exchange
    greeter: Peer
    session: bytes
    mac: str
    interface: str
    expires: float


class Reception:
    def __init__(
        self, channel: ControlChannel, fleet: Fleet, knocks: Knocks, clock: Timekeeper, say: Callable[[str], None]
    ) -> None:
        self._channel, self._fleet, self._knocks, self._clock, self._say = channel, fleet, knocks, clock, say
        self._keys = joiners.secret_key(fleet.domain), joiners.public_key(fleet.domain)
        self._judge: Judge | None = None
        self._visits: dict[str, dict[bytes, _Visit]] = defaultdict(dict)  # by greeter, the longest idle first
        self._admitted: dict[str, _Visit] = {}  # by node
        self._issued: list[tuple[_Visit, Finding, bytes]] = []
        self._pauses: dict[str, tuple[float, float]] = {}  # until when, and how long that is
        self._next_batch = self._next_sweep = 0.0
        self._started = clock.stamp()

    def hear(self, greeter: Peer, message: bytes, now: float) -> None:
        """What is not authentic gets an empty answer, by which the greeter knows that we are there."""
        joining = self._fleet.domain.settings.joining
        if len(message) < _REQUEST.size or not joining or greeter.node not in joining.greeters:
            return
        (session, step, mac, interface), request = _REQUEST.unpack_from(message), message[_REQUEST.size :]
        visits = self._visits[greeter.node]
        try:
            if not (visit := visits.get(session)):
                if step:
                    raise CryptoError("no such session")
                place = mac.hex(":"), printable(interface.rstrip(b"\0"))
                visit = visits[session] = _Visit(Exchange(*self._keys, request), greeter, session, *place, 0)
                if len(visits) > _VISITS_A_GREETER:
                    del visits[next(iter(visits))]
            elif step != visit.exchange.step:
                visit.exchange.take(step, request)
                if visit.exchange.answer is None and (found := self._decide(visit, now)):
                    self._admitted[found.node] = visit
        except CryptoError:
            return self._channel.send(greeter.line, _ANSWER.pack(PASSED_BACK, session, step))
        visit.expires, visits[session] = now + _VISIT_SECONDS, visits.pop(session)
        self._answer(visit)

    def sweep(self, now: float) -> None:
        """Forgets the visits that are over, with their keys, and what a failed transaction has issued."""
        if now >= self._next_sweep:
            self._next_sweep = now + _VISIT_SECONDS
            for visits in self._visits.values():
                for session in [session for session, one in visits.items() if one.expires < now]:
                    del visits[session]
            self._admitted = {node: one for node, one in self._admitted.items() if one.expires >= now}
        self._issued.clear()

    def is_due(self, now: float) -> bool:
        """Whether some wait to be enrolled."""
        return bool(self._admitted) and now >= self._next_batch

    def enrol(self, store: Store, issuer: Issuer, now: float) -> Domain:
        """Inside a transaction. The policy may have changed since they were judged."""
        old = new = issuer.domain
        waiting, self._admitted, self._next_batch, details = self._admitted, {}, now + _BATCH_SECONDS, []
        for visit in waiting.values():
            if not (found := self._decide(visit, now)):
                self._answer(visit)
                continue
            new, enrolment, what = joiners.with_joined(new, found.node, found.keys[-1]), b"", "still enrolled"
            if found.kind != NEEDLESS:
                if any(not one.spare for one in store.installations(found.node)):
                    new = updates.supersede(store, new, found.node)
                enrolment, number = updates.install(store, issuer, found.node, max(self._clock.now(), old.judged_at))
                what = f"installation {number}"
            details.append(f"{found.node}, {what}, {_describe(visit, found)}")
            self._issued.append((visit, found, enrolment))
        return store.save(old, new, "join", details) if details else old

    def deliver(self, now: float) -> None:
        """Once that transaction is on the disk."""
        for visit, found, enrolment in self._issued:
            self._knocks.forget(found.keys[0].hex())
            if enrolment:
                until, pause = self._pauses.get(found.node, (0, 0))
                pause = min(2 * pause, _LONGEST_PAUSE) if pause and now < until + _LONGEST_PAUSE else _FIRST_PAUSE
                self._pauses[found.node] = now + pause, pause
                self._say(f"{found.node} has joined, {_describe(visit, found)}")
                visit.exchange.grant(enrolment)
            else:
                visit.exchange.refuse(NEEDLESS, _STILL_GOOD)
            self._answer(visit)
        self._issued.clear()

    def _decide(self, visit: _Visit, now: float) -> "Finding | None":
        """None if the state need not change, and the joiner has its answer."""
        domain, application = self._fleet.domain, visit.exchange.application
        if not (application and domain.settings.joining):
            return None
        found = self._judge_of(domain.settings.joining).find(domain, application, self._clock.now())
        node = found.node
        if node and self._still_works(node, application):
            found.kind = NEEDLESS
            # One that was enrolled by a file shows its key only now, and a revocation must know that.
            if joiners.holder_of(domain, node) == joiners.mark_of(found.keys[-1]):
                found.refused(_STILL_GOOD, NEEDLESS)
        if found.node and (obstacle := self._obstacle(node, now, replaces=found.kind != NEEDLESS)):
            found.refused(obstacle)
        if found.node:
            return found
        visit.exchange.refuse(found.kind, found.reason)
        if found.kind != NEEDLESS or not self._is_heard(node, 0):
            names = found.subject[:_LONGEST_NAME], found.issuer[:_LONGEST_NAME]
            place = visit.greeter.node, visit.interface, visit.mac
            self._knocks.add(Knock(found.keys[0].hex(), *names, *place, found.reason, found.entry))
        return None

    def _judge_of(self, joining: Joining) -> "Judge":
        # OpenSSL takes long to import, and most domains have no use for it.
        from hopper.control.joining.judge import Judge

        if not self._judge or self._judge.joining is not joining:
            self._judge = Judge(joining, self._keys[1])
        return self._judge

    def _still_works(self, node: str, has: Application) -> bool:
        """A new installation sends as another instance, for which receivers have only so much room."""
        domain, line = self._fleet.domain, self._channel.lines.get(has.identifier)
        return bool(
            line
            and line.installation.node == node
            and 0 <= has.generation - line.installation.generation <= kiss.MAX_GENERATIONS_AHEAD
            and any(epoch.number == has.control_epoch for epoch in domain.control.epochs)
            and line.source
            and has.source == pack_address(line.source)
        )

    def _obstacle(self, node: str, now: float, replaces: bool) -> str | None:
        domain = self._fleet.domain
        if domain.recovery or domain.unverified:
            return "the controller was restored, and has not caught up yet"
        if domain.trial:
            return "a policy is on trial, and joining waits for its end"
        if replaces and self._is_heard(node, self._started):
            return "a machine has reported as this node just now; if that is another one, run 'hopper replace'"
        return "it has only just joined" if replaces and now < self._pauses.get(node, (0, 0))[0] else None

    def _is_heard(self, node: str, since: float) -> bool:
        """Whether its next report is not overdue, counting from `since` at the earliest."""
        if not ((peer := self._fleet.regular(node)) and peer.report and peer.last_contact):
            return False
        silence = self._fleet.poller.report_seconds(peer.report) + _LATE_SECONDS
        return self._clock.stamp() < max(peer.last_contact, since) + silence

    def _answer(self, visit: _Visit) -> None:
        if answer := visit.exchange.answer:
            self._channel.send(
                visit.greeter.line, _ANSWER.pack(PASSED_BACK, visit.session, visit.exchange.step) + answer
            )


def _describe(visit: _Visit, found: "Finding") -> str:
    certificate = f" and a certificate for {found.subject}" if found.subject else ""
    return (
        f"with the key {found.keys[0].hex()}{certificate}, from {visit.mac} at {visit.greeter.node} {visit.interface}"
    )
