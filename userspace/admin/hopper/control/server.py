"""The controller's loop: follow the state, listen to the nodes, and take the steps that are due."""

import math
import select
import sys
import syslog
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hopper.control import messages
from hopper.control.alarms import Alarms
from hopper.control.associations import ControlChannel
from hopper.control.fleet import Fleet
from hopper.control.joining.knocks import Knocks
from hopper.control.joining.reception import Reception
from hopper.control.messages import Drop, Report
from hopper.control.pacer import Pacer
from hopper.control.peer import Peer
from hopper.control.publisher import Publisher
from hopper.control.timekeeper import Timekeeper
from hopper.control.vigil import Vigil
from hopper.control.wire import Wire
from hopper.domain import Domain, abilities, describe, note, transitions
from hopper.domain.issuer import Issuer
from hopper.domain.room import Needs
from hopper.policy.stages import ENFORCE
from hopper.state import Installation, State, grants, recovery, updates
from hopper.state.store import BusyError, MovedError, readers_of
from hopper.util import times
from hopper.util.clock import BEHIND_SECONDS
from hopper.util.errors import HopperError

_TICK = 0.05
_SAVE_SECONDS = 0.5
_ALARM_SECONDS = 5
_RETRY_SECONDS = 5
# However the nodes behave, a step takes at most this many times the policy's patience, and its drain time.
_PATIENCE_LIMIT = 5
_CONTROL_EPOCHS_AHEAD = 64
_HERE = "the controller"


def say(text: str, priority: int = syslog.LOG_INFO) -> None:
    print(text, file=sys.stderr, flush=True)
    syslog.syslog(priority, text)


class Memory(NamedTuple):
    """What a server leaves to the next in this process: its domain, and the keys that it has moved on."""

    domain: Domain
    unsaved: list[Installation]


class Server:
    def __init__(self, state: State, stack: ExitStack, before: Memory | None = None) -> None:
        self._store = stack.enter_context(closing(state.connect(write=True)))
        if before and before.unsaved:
            with self._store.transaction(write=True):
                self._store.move_keys_on(before.unsaved)
        with self._store.transaction():
            self._store.verify()
            self._issuer, self._fingerprint = Issuer(self._store.require(), serves_all=True), self._store.fingerprint()
        self._channel = ControlChannel(Wire(self.domain.require_controller()))
        stack.callback(lambda: self._channel.wire.close())
        self._publisher = stack.enter_context(closing(Publisher(state, self._complain)))
        self._clock = Timekeeper(self._publisher.before.clock, partial(self._raise, "clock"), say)
        self._fleet = Fleet(self._channel, self._issuer, self._clock, lambda text: say(text, syslog.LOG_WARNING))
        self._pacer, self._vigil = Pacer(self._fleet), Vigil(self._fleet)
        self._alarms = Alarms(self._publisher.before.sightings, say, self._clock.stamp)
        self._knocks = Knocks(self._clock.stamp)
        self._reception = Reception(self._channel, self._fleet, self._knocks, self._clock, say)
        self._changed_abilities: dict[bytes, Installation] = {}
        self._notes: list[note.Note] = []
        self._version, self._reached, self._complaint = -1, 0, ""
        self._started = self._changed = time.monotonic()
        self._ready: float | None = None  # when the nodes were first ready for the next step
        self._next_save = self._next_alarm = self._next_try = 0.0
        self._needs = Needs(self.domain)
        # When the newest epoch was made. A clock that has jumped back must not put the next rekey off for years.
        self._born = self._started - abs(self._clock.now() - self.domain.epochs[-1].created)
        self._use_control_epochs()
        if before:
            self._remember(before.domain)
        if (behind := self.domain.judged_at - self._clock.now()) > BEHIND_SECONDS:
            what = f"the clock is {times.describe_duration(behind)} behind the state"
            self._raise("clock", what, "set it, or if it is right, apply the policy again")

    @property
    def domain(self) -> Domain:
        return self._issuer.domain

    @property
    def addresses(self) -> list[bytes]:
        return self._channel.wire.addresses

    def memory(self) -> Memory:
        return Memory(self.domain, list(self._channel.unsaved.values()))

    def run(self, is_over: Callable[[], bool]) -> None:
        say(f"controller of {self.domain.name} is listening, at serial {self.domain.serial}")
        next_chores = 0.0
        while True:
            now = time.monotonic()
            arrived = not self._fleet.lagging and self._reached != self.domain.serial and not self.domain.unverified
            if now >= next_chores or arrived or (self._notes and now >= self._next_try):
                if is_over():
                    return
                self._chores(now)
                next_chores = time.monotonic() + _TICK
            pause = min(self._fleet.work(time.monotonic()), _TICK)
            self._channel.wire.flush()
            for ready in select.select(self._channel.wire.sockets, [], [], max(pause, 0))[0]:
                for sender, datagram in self._channel.wire.receive(ready):
                    if admitted := self._channel.admit(sender, datagram, time.monotonic()):
                        self._hear(self._fleet.peers[admitted[0].installation.identifier], admitted[1])
            self._channel.wire.flush()

    def _hear(self, peer: Peer, contents: bytes) -> None:
        if contents[0] == messages.PASSED_ON:
            return self._reception.hear(peer, contents, time.monotonic())
        if not (message := messages.parse(contents)):
            return
        now, before = time.monotonic(), peer.report
        self._fleet.hear(peer, message, now)
        if not isinstance(message, Report):
            return
        if peer.line.installation.abilities != (can := replace(message.abilities, room=message.room)):
            self._take_abilities(peer, can, now)
        if message.bypassed and not (before and before.bypassed):
            self._alarms.add_bypass(peer.node, now)
        if message.open and not (before and before.open):
            self._alarms.add_opening(peer.node, message.problem, now)
        if message.note and (found := note.read(self.domain, message.note)):
            self._notes += [found] * recovery.is_news(self.domain, found)
        if message.batch is not None and message.batch != peer.batch:
            peer.batch = message.batch
            for drop in message.drops:
                self._alarms.add(self.domain, peer.node, drop, now)

    def _take_abilities(self, peer: Peer, can: abilities.Abilities, now: float) -> None:
        installation, known = peer.line.installation, peer.line.installation.abilities
        installation.abilities, self._changed_abilities[installation.identifier] = can, installation
        if peer.node not in self.domain.nodes:
            return
        peer.lacks_expiries = bool(
            known and not known.ends_flows and can.ends_flows and self._issuer.has_expiries(peer.node)
        )
        for one in self._needs.overflows(peer.node, can.room) if can.room else ():
            self._alarms.add_event(peer.node, "room", f"too little {one.limit.replace('_', ' ')}", str(one), now)

    def _raise(self, reason: str, what: str, outcome: str) -> None:
        self._alarms.add_event(_HERE, reason, what, outcome, time.monotonic())

    def _remember(self, before: Domain) -> None:
        """If the state has gone back while we ran, our own note tells it so. The nodes send theirs only once."""
        if (found := note.read(self.domain, note.write(before))) and recovery.is_news(self.domain, found):
            self._notes.append(found)

    def _chores(self, now: float) -> None:
        """While the state cannot be read or written, the nodes are still served from memory."""
        wire = self._channel.wire
        self._clock.check(self.domain.judged_at)
        try:
            if now >= self._next_try:
                if self._store.version() != self._version:
                    with self._store.transaction():
                        self._refresh()
                if now >= self._next_save or self._notes or (self._changed_abilities and not self._fleet.lagging):
                    self._next_save = now + _SAVE_SECONDS
                    self.save_installations()
                if not self._changed_abilities and (change := self._change_due(now)):
                    self._make(change)
                self._reception.sweep(now)
                if self._reception.is_due(now) and not self._notes:
                    self._make(lambda: self._reception.enrol(self._store, self._issuer, now))
                    self._reception.deliver(now)
        except BusyError:
            self._next_try = time.monotonic() + _TICK
        except MovedError:
            raise
        except HopperError as error:
            self._next_try = now + _RETRY_SECONDS
            self._complain(str(error))
        if wire.bad_tags and now >= self._next_alarm:
            self._next_alarm = now + _ALARM_SECONDS
            for (flow, reason), count in wire.bad_tags.items():
                self._alarms.add(self.domain, _HERE, Drop(flow, reason, count, ""), now)
            wire.bad_tags.clear()
        self._alarms.flush(now)
        if not self._fleet.lagging and not self.domain.unverified:
            self._reached = self.domain.serial
        self._vigil.look(self.domain, now)
        self._publisher.note_awaited(self._vigil.awaited, self._clock.stamp() - now)
        self._publisher.publish(
            self._fleet, self._alarms, self._knocks, wire.dropped, self._reached, self._clock.record(), now
        )

    def _refresh(self) -> None:
        """Takes up what a command has written."""
        version, fingerprint = self._store.version(), self._store.fingerprint()
        if fingerprint != self._fingerprint:
            before, domain = self.domain, self._store.reload(self.domain)
            if self._issuer.can_follow(domain):
                self._issuer.follow(domain)
                self._take_up(self._issuer)
            else:
                self._take_up(Issuer(domain, self._issuer))
            self._remember(before)
            say(f"following the state to serial {self.domain.serial}")
        self._fleet.register(self._store.installations(), self._publisher.recall)
        self._follow_readers()
        self._version, self._fingerprint = version, fingerprint

    def _take_up(self, issuer: Issuer) -> None:
        controller, wire = issuer.domain.settings.controller, self._channel.wire
        if not controller:
            raise SystemExit("the policy no longer has a controller; carry bundles to the nodes from now on")
        if (controller.addresses, controller.port) != (wire.addresses, wire.port):
            try:
                self._channel.wire = Wire(controller)
                wire.close()
            except HopperError as error:
                say(f"{error}; going on at the old address", syslog.LOG_ERR)
        if issuer.domain.epochs[-1].number != self._needs.domain.epochs[-1].number:
            self._born = time.monotonic()
        self._issuer, self._changed, self._ready = issuer, time.monotonic(), None
        self._needs = Needs(issuer.domain)
        self._use_control_epochs()
        self._fleet.follow(issuer)

    def _use_control_epochs(self) -> None:
        """Later ones too: nothing tells a state that it has been rolled back, but for a node that is ahead of it."""
        epochs = list(self.domain.control.epochs)
        for _ in range(_CONTROL_EPOCHS_AHEAD):
            epochs.append(epochs[-1].later(epochs[-1].number + 1))
        self._channel.wire.use(epochs)

    def _change_due(self, now: float) -> Callable[[], Domain] | None:
        domain, store, clock = self.domain, self._store, self._clock.now()
        controller = domain.require_controller()
        if self._notes:
            return self._catch_up
        if domain.recovery:
            informed = not domain.recovery.informed and self._has_heard_enough(now)
            return self._catch_up if informed or not recovery.obstacles(domain) else None
        if domain.unverified:
            waited = now - self._started > controller.patience
            return self._verify if waited or self._has_heard_enough(now) else None
        if domain.trial and domain.trial.seconds_left() <= 0:
            return lambda: updates.undo(store, domain, "undo for want of confirmation", lapsed=True, now=clock)[0]
        if self._clock.returned:
            return self._follow_clock_back
        if domain.next_expiry and (clock >= domain.next_expiry or domain.expiring is None):
            return lambda: updates.expire(store, domain, max(clock, domain.judged_at))
        if due := domain.grants_due(clock):
            return lambda: grants.end(store, domain, due, clock)
        if domain.rollout.moving:
            self._excuse_the_slow(now)
            # A rekey goes first, since it may be shutting someone out.
            if (domain.trial or not domain.step or domain.stalled) and self._pacer.is_ready(domain):
                # Leaving `enforce` refuses nothing, and may be urgent.
                urgent = domain.rollout.front.ceiling == ENFORCE
                return self._step_stages if urgent or self._has_drained(now) else None
        if domain.trial:
            return None
        control_is_due = (domain.control.due or domain.control.rotating) and self._may_step_control()
        if domain.stalled:
            # The nodes' patience must not run out while the switch waits for an upgrade.
            self._changed = now
            if domain.rekey_is_due:
                return self._start_again
        elif domain.step or domain.rekey_is_due or control_is_due:
            self._excuse_the_slow(now)
            if self._fleet.lagging or (transitions.next_step_refuses(domain) and not self._has_drained(now)):
                return None
            return self._advance
        if now - self._born >= self._longest_life():
            return None if self._fleet.lagging and not domain.unable else self._rekey_on_schedule
        return None

    def _longest_life(self) -> float:
        """Of the newest epoch."""
        scheduled = self.domain.require_controller().rekey_every or math.inf
        return min(scheduled, self.domain.grant_rekey_every) if self.domain.epochs[-1].lapsed else scheduled

    def _has_drained(self, now: float) -> bool:
        """Whether what was sent under earlier bundles has had its time to arrive. No node can put that off for ever."""
        controller = self.domain.require_controller()
        self._ready = now if self._ready is None else self._ready
        limit = max(self._changed + _PATIENCE_LIMIT * controller.patience, self._ready)
        return now >= min(self._fleet.last_move, limit) + controller.drain

    def _excuse_the_slow(self, now: float) -> None:
        if now - self._changed > _PATIENCE_LIMIT * self.domain.require_controller().patience:
            for peer in list(self._fleet.lagging):
                self._fleet.excuse(peer, "it is too slow")

    def _make(self, change: Callable[[], Domain]) -> None:
        """Nothing is issued before it is on the disk."""
        with self._store.transaction(write=True):
            if self._store.version() != self._version:
                return self._refresh()
            new, old = change(), self.domain
            fingerprint, installations = self._store.fingerprint(), None
            if change not in (self._advance, self._rekey_on_schedule, self._step_stages):
                installations = self._store.installations()
        self._fingerprint, self._complaint = fingerprint, ""
        if installations is None:
            self._issuer.follow(new)
            self._take_up(self._issuer)
        else:
            self._take_up(Issuer(new, self._issuer))
            self._fleet.register(installations, self._publisher.recall)
        if new.serial != old.serial:
            say(f"serial {new.serial}: {describe.epochs(new)}")

    def _may_step_control(self) -> bool:
        """If it is our own link that is down, going on would lock every node out."""
        control = self.domain.control
        self._vigil.look(self.domain, time.monotonic())
        if self._vigil.awaited:
            return False
        return not control.rotating or bool(self._fleet.lagging) or self._fleet.most_hold(control.epochs[-1].number)

    def _follow_clock_back(self) -> Domain:
        self._clock.returned = False
        return updates.expire(self._store, self.domain, self._clock.now(), "follow the clock back")

    def _verify(self) -> Domain:
        return self._store.save(self.domain, replace(self.domain, unverified=False), "go on after the restore")

    def _advance(self) -> Domain:
        new, steps = transitions.advance(self.domain, self._may_step_control())
        return self._store.save(
            self.domain, new, f"rekey: {' and '.join(steps) or 'control keys'}", [describe.epochs(new)]
        )

    def _start_again(self) -> Domain:
        new = transitions.start_again(self.domain)
        return self._store.save(self.domain, new, "rekey: learn another epoch", [describe.epochs(new)])

    def _step_stages(self) -> Domain:
        new = transitions.step_stages(self.domain)
        return self._store.save(self.domain, new, "stages", describe.stage_status(new))

    def _rekey_on_schedule(self) -> Domain:
        new = transitions.request_rekey(self.domain, "it was time")
        action = "rekey for ended grants" if self.domain.epochs[-1].lapsed else "rekey on schedule"
        return self._store.save(self.domain, new, action, [describe.epochs(new)])

    def _has_heard_enough(self, now: float) -> bool:
        """All, or in the end most: the few that answer could be the very nodes that were revoked since the backup."""
        nodes = {peer.node for peer in self._fleet.peers.values()}
        heard = {peer.node for peer in self._fleet.peers.values() if peer.fresh}
        waited = now - self._started > self.domain.require_controller().patience
        return bool(heard) and (heard >= nodes or (waited and 2 * len(heard) > len(nodes)))

    def _catch_up(self) -> Domain:
        old = new = self.domain
        for found in sorted(self._notes, key=lambda found: found.serial):
            if recovery.is_news(new, found):
                if not new.recovery:
                    self._raise("rollback", "a node knows of changes that this state lacks", "catching up")
                    old = new = recovery.settle_trial(self._store, new, found, self._clock.now())
                    self._started = time.monotonic()
                new = recovery.absorb(self._store, recovery.resume(new, found), found)
        if new.recovery and not self._notes and self._has_heard_enough(time.monotonic()):
            new = replace(new, recovery=replace(new.recovery, informed=True))
        self._notes.clear()
        waits = recovery.obstacles(new)
        new = new if waits else recovery.finish(new)
        self._store.save(old, new, "catch up", waits)
        say(f"restored, and waiting for {waits[0]}" if waits else "restored, and caught up")
        return new

    def save_installations(self) -> None:
        if self._channel.unsaved or self._changed_abilities:
            with self._store.transaction(write=True):
                self._store.move_keys_on(self._channel.unsaved.values())
                self._store.put_abilities(self._changed_abilities.values())
            self._channel.unsaved.clear()
        if self._changed_abilities:
            self._changed_abilities.clear()
            self._follow_readers()

    def _follow_readers(self) -> None:
        before = self.domain.unable
        readers = readers_of(peer.line.installation for peer in self._fleet.peers.values())
        if readers != self.domain.readers:
            self._issuer.follow(self.domain.with_same_hosts(readers=readers))
        if news := {one: lacks for one, lacks in self.domain.unable.items() if one not in before}:
            say(f"the policy is too new for some nodes: {abilities.describe(news)}", syslog.LOG_WARNING)

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._complaint = text
            say(text, syslog.LOG_ERR)
