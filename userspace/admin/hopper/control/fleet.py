"""Brings each installation to the bundle that it should have, and knows when all that matter have it."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable

from hopper.bundle import Bundle, BundleError, encode
from hopper.control import messages
from hopper.control.associations import ControlChannel, Line
from hopper.control.messages import Counts, Fetch, Report, Share, Waking
from hopper.control.peer import Offer, Peer, Target
from hopper.control.poller import Poller
from hopper.control.refill import refill
from hopper.control.rejoining import Crowd, next_share
from hopper.control.timekeeper import Timekeeper
from hopper.control.wire import Sender
from hopper.domain import Domain
from hopper.domain.issuer import Issuer
from hopper.state import Installation

_RETRY_SECONDS = (0.3, 0.3, 0.3, 0.6, 0.6, 1.2, 2.4, 5)
_EXCUSED_RETRY_SECONDS = 30
_REST_SECONDS = 5
# Nodes that were cut off try every 4 s, so this is ample for all of them to be heard once one is.
_REJOIN_SECONDS = 20
_TURNS = 64
_URGENT = -1
# Invitations are large, so a node that is not known to have moved gets a few seconds to answer calls.
_TRIES_BEFORE_INVITING = 6
# Counting waits while more nodes than this lack their bundles. The nodes lose nothing meanwhile.
_MANY_LAGGING = 32
# A node that waits to be told that it is current reports this often, and is taken to listen for a little longer.
_ASKING_SECONDS, _LISTENING_SECONDS = 2, 5
# A sleeper pays for each piece that is repeated while it writes its flash.
_SLEEPERS_RETRY_SECONDS = 1.5


def _target_of(domain: Domain) -> Target:
    return Target(domain.serial, Share(tuple(epoch.number for epoch in domain.epochs), domain.sending))


class Fleet:
    def __init__(self, channel: ControlChannel, issuer: Issuer, clock: Timekeeper, say: Callable[[str], None]) -> None:
        self.peers: dict[bytes, Peer] = {}
        self.lagging: set[Peer] = set()  # of those that a step waits for
        self.touched: set[Peer] = set()  # whose status has changed
        self.last_move = -math.inf  # when a node last reported another bundle
        self.last_heard = -math.inf  # when any node last spoke
        self.poller = Poller(channel, clock, issuer.domain)
        self._channel, self._issuer, self._clock, self._say = channel, issuer, clock, say
        self._crowd, self._target = Crowd(), (issuer.domain, _target_of(issuer.domain))
        self._regular: dict[str, Peer] = {}  # by node
        self._waiting: set[Peer] = set()  # for others, while they rejoin
        self._missed: set[Peer] = set()
        self.may_sleep: set[Peer] = set()
        self._agenda: list[tuple[float, int, Peer]] = []
        self._order = itertools.count()

    @property
    def domain(self) -> Domain:
        return self._issuer.domain

    @property
    def is_busy(self) -> bool:
        return len(self.lagging) > _MANY_LAGGING

    def register(self, installations: Iterable[Installation], recall: Callable[[Peer], None]) -> None:
        """Follows the state's list. Keys that we have moved on in memory stay."""
        listed = {one.identifier: one for one in installations}
        for identifier in self.peers.keys() - listed.keys():
            peer = self.peers.pop(identifier)
            del self._channel.lines[identifier]
            peer.excused, peer.due, peer.offer = True, None, None
            self._recount(peer)
            self._waiting.discard(peer)
            self._missed.discard(peer)
            self.may_sleep.discard(peer)
            self.poller.forget(peer)
        for identifier in listed.keys() - self.peers.keys():
            peer = self.peers[identifier] = Peer(self._channel.lines.setdefault(identifier, Line(listed[identifier])))
            peer.sleeps = self._allowed_sleep(peer)
            recall(peer)
            self._missed.update([peer] * (peer.excused and not peer.sleeps))
            self._recount(peer)
            self._look_at(peer, 0)
        self._regular = {peer.node: peer for peer in self.peers.values() if not peer.line.installation.spare}

    def follow(self, issuer: Issuer) -> None:
        """Takes up another state of the domain. Receivers of revoked flows come first."""
        self._issuer = issuer
        self.poller.follow(issuer.domain)
        refusing, touched = issuer.refusing(), self.touched.copy()
        for peer in self.peers.values():
            self._recount(peer)
            peer.rests_until = 0
            self._look_at(peer, _URGENT if peer.node in refusing else 0)
        # Nothing that they have said has changed.
        self.touched = touched

    def hear(self, peer: Peer, message: Report | Fetch | Counts, now: float) -> None:
        if isinstance(message, Counts):
            return self.poller.hear_counts(peer, message, now)
        if peer.association is not peer.line.association:
            peer.association, peer.offer, peer.transfers, peer.rests_until = peer.line.association, None, 0, 0
        peer.last_contact, peer.tries, self.last_heard = self._clock.stamp(), 0, now
        peer.address = peer.line.sender.address if peer.line.sender else peer.address
        if isinstance(message, Fetch):
            if peer.listens_until is not None and not peer.is_promised:
                peer.listens_until = max(peer.listens_until, now + _LISTENING_SECONDS)
            if peer.offer and peer.offer.transfer == message.transfer and not self._cannot_read(peer):
                self._send_pieces(peer, peer.offer, message.pieces)
                self._look_at(peer, now + _RETRY_SECONDS[-2], postpone=True)
            return
        seconds = self.poller.report_seconds(message)
        if not message.waking:
            self._channel.send(peer.line, messages.acknowledgement(message.number, seconds, self._time_for(peer)))
        self._note_sleep(peer, message, now)
        if not peer.fresh:
            peer.owes_since = None
        # Those that wake all day long must not put the next step off.
        if peer.is_promised or not peer.is_sleeper:
            self._note_move(peer, message, now)
        peer.excused, peer.report, peer.fresh = False, message, True
        if peer.offer and peer.offer.transfer == message.finished:
            if peer.holds == peer.offer.target:
                peer.owes_since, peer.lacks_expiries = None, False
                peer.delivered = peer.offer.target, peer.offer.keys
            else:
                was_refill, peer.needs_whole = peer.offer.is_refill, peer.needs_whole or peer.offer.is_refill
                peer.rests_until, peer.delivered = now + _REST_SECONDS * (not was_refill), None
            peer.offer = None
        if message.waking:
            self._answer_waking(peer, message.number, message.waking, seconds, now)
        self._recount(peer)
        self.poller.hear_report(peer, now)
        if not peer.offer:
            self._look_at(peer, now)

    def work(self, now: float) -> float:
        """Takes a few turns, so that answers are not kept waiting. Returns the seconds until there is more to do."""
        self._crowd.expire(now)
        if self._crowd.changed:
            self._crowd.changed = False
            for peer in [peer for peer in self._waiting if self._wanted(peer) != peer.holds]:
                self._waiting.discard(peer)
                self._look_at(peer, now)
        for _ in range(_TURNS):
            if not self._agenda or self._agenda[0][0] > now:
                break
            due, _, peer = heapq.heappop(self._agenda)
            if peer.due == due:
                peer.due = None
                if self._listens(peer, now):
                    self._serve(peer, now)
            # Their datagrams leave before anyone else's keys are derived.
            if due == _URGENT and self._agenda and self._agenda[0][0] != _URGENT:
                break
        next_poll = math.inf if self.is_busy else self.poller.work(now)
        return 0 if self._crowd.changed else min(next_poll, self._agenda[0][0] - now if self._agenda else math.inf)

    def is_current(self, peer: Peer) -> bool:
        return peer.holds == self._live() and not peer.offer

    def regular(self, node: str) -> Peer | None:
        return self._regular.get(node)

    def node_is_current(self, node: str) -> bool:
        """A spare does not count: the machine that it stands by for may be running on an old bundle."""
        if (peer := self._regular.get(node)) and peer.is_sleeper and peer.report:
            return Target(peer.report.serial, peer.report.data) == self._live()
        return bool(peer and self.is_current(peer))

    def most_hold(self, control_epoch: int) -> bool:
        """Whether more than half of the nodes that have ever been heard from have this control epoch, or none has.

        Those that may be asleep tell nothing of our own link, and are left out.
        """
        nodes = {peer.node for peer in self.peers.values() if peer.line.installation.generation}
        holders = {
            peer.node for peer in self.peers.values() if peer.report and control_epoch in peer.report.control.epochs
        }
        nodes -= {peer.node for peer in self.may_sleep} - holders
        return not nodes or 2 * len(holders) > len(nodes)

    def excuse(self, peer: Peer, why: str) -> None:
        self._say(f"going on without {peer.node}: {why}")
        peer.owes_since, peer.excused = None, True
        self._lose(peer)

    def _allowed_sleep(self, peer: Peer) -> int:
        profile = self._issuer.domain.nodes.get(peer.node)
        return profile.sleeps if profile else 0

    def _note_sleep(self, peer: Peer, report: Report, now: float) -> None:
        """No node gets more by its own word than the policy allows."""
        allowed, waking = self._allowed_sleep(peer), report.waking
        if not (allowed and waking and waking.sleeps):
            peer.sleeps, peer.listens_until, peer.is_promised = allowed, None, False
            return
        peer.sleeps = min(allowed, waking.sleeps)
        peer.listens_until = now + max(waking.awake_seconds, _LISTENING_SECONDS)

    def _note_move(self, peer: Peer, report: Report, now: float) -> None:
        if not peer.fresh and not peer.is_sleeper:
            self._wait_again_for_those_with(report.data, now)
        if peer.holds != Target(report.serial, report.data):
            self.last_move = now
        if peer.report and (left := peer.report.data.sending) is not None and left != report.data.sending:
            self._crowd.drain(left, now + self._issuer.domain.require_controller().drain)

    def _answer_waking(self, peer: Peer, number: int, waking: Waking, seconds: int, now: float) -> None:
        if not self.is_current(peer):
            return self._channel.send(peer.line, messages.acknowledgement(number, _ASKING_SECONDS))
        self._channel.send(peer.line, messages.current(number, seconds))
        if peer.is_sleeper:
            peer.listens_until, peer.is_promised = (
                now + waking.awake_seconds,
                waking.awake_seconds > 0 or peer.is_promised,
            )

    def _listens(self, peer: Peer, now: float) -> bool:
        """Steps go on waiting for a sleeper until its last packets have had their time to arrive."""
        if peer.listens_until is None:
            return True
        released = peer.listens_until + self._issuer.domain.require_controller().drain
        if peer.is_promised and now < released:
            self._look_at(peer, released)
        elif now >= peer.listens_until and (peer.is_promised or peer.offer or peer.owes_since is not None):
            peer.is_promised, peer.offer, peer.owes_since, peer.tries = False, None, None, 0
            self._recount(peer)
        return now < peer.listens_until

    def _cannot_read(self, peer: Peer) -> list[str]:
        """What it lacks for its bundle. It is then offered none, and is waited for like one that cannot load it."""
        domain = self._issuer.domain
        if not (peer.report and peer.fresh and peer.node in domain.nodes):
            return []
        return peer.report.abilities.lacks(domain.live_suites, domain.features(peer.node))

    def _time_for(self, peer: Peer) -> float | None:
        """For a node with flows that expire. A clock that is behind the state is wrong, and would revive some."""
        now = self._clock.now() if self._issuer.has_expiries(peer.node) else None
        return now if now and now >= self._issuer.domain.judged_at else None

    def _live(self) -> Target:
        if (domain := self._issuer.domain) is not self._target[0]:
            self._target = domain, _target_of(domain)
        return self._target[1]

    def _wanted(self, peer: Peer) -> Target | None:
        """None while it must first report."""
        if not (share := peer.share):
            return None
        live = self._live()
        # One that has just woken has no traffic to keep, and one that is awake is never more than a step behind.
        if peer.is_sleeper:
            return live
        # What is on offer may have been loaded already, so taking it back could be a step down.
        return live._replace(data=peer.offer.target.data if peer.offer else next_share(share, live.data, self._crowd))

    def _serve(self, peer: Peer, now: float) -> None:
        domain, wanted = self._issuer.domain, self._wanted(peer)
        self._waiting.discard(peer)
        if peer.node not in domain.nodes or (wanted and (domain.recovery or domain.unverified)):
            peer.owes_since = None
            return
        if (lacks := self._cannot_read(peer)) and peer.offer:
            peer.offer = None
            self._recount(peer)
        if wanted and wanted == peer.holds and not peer.offer and not peer.lacks_expiries:
            peer.owes_since = None
            if not self.is_current(peer):
                self._waiting.add(peer)
            # A reboot during a trial takes the keys of the new address from it again.
            if peer.is_elsewhere:
                self._invite(peer)
                self._look_at(peer, now + _RETRY_SECONDS[-1])
            return
        peer.owes_since = now if peer.owes_since is None else peer.owes_since
        if peer.counted and now - peer.owes_since > domain.require_controller().patience:
            problem = peer.report.problem if peer.report and peer.fresh else ""
            self.excuse(peer, f"it cannot read {lacks[0]!r}" if lacks else problem or "it does not answer")
        if lacks and peer.fresh:
            return self._look_at(peer, now + _RETRY_SECONDS[0])
        if now < peer.rests_until:
            return self._look_at(peer, peer.rests_until)
        if peer.tries >= len(_RETRY_SECONDS) - 1:
            self._lose(peer)
        if peer.is_elsewhere or peer.tries >= _TRIES_BEFORE_INVITING:
            self._invite(peer)
        if wanted and peer.fresh:
            self._offer(peer, wanted)
        else:
            self._call(peer)
        long_gone = not peer.counted and peer.tries >= len(_RETRY_SECONDS)
        pause = _EXCUSED_RETRY_SECONDS if long_gone else _RETRY_SECONDS[min(peer.tries, len(_RETRY_SECONDS) - 1)]
        peer.tries += 1
        self._look_at(peer, now + (max(pause, _SLEEPERS_RETRY_SECONDS) if peer.is_sleeper else pause))

    def _offer(self, peer: Peer, wanted: Target) -> None:
        if peer.offer and peer.offer.target == wanted:
            return self._send_pieces(peer, peer.offer, [0])
        try:
            share = self._issuer.bundle(peer.node, *wanted.data)
            if (can := peer.line.installation.abilities) and can.ends_flows:
                share = self._issuer.with_expiries(share, max(self._clock.now(), self._issuer.domain.judged_at))
            shorter = self._refill(peer, share)
            keys = self._leave_out_known(peer, share)
            bundle = encode(share)
        except BundleError as error:
            return self._say(str(error))
        peer.transfers += 1
        if shorter and len(shorter) < len(bundle):
            peer.offer = Offer(wanted, peer.transfers, shorter, keys, is_refill=True)
        else:
            peer.offer = Offer(wanted, peer.transfers, bundle, keys)
        peer.offer.is_final = self._has_slept_through_a_rekey(peer, wanted)
        self._recount(peer)
        # Each piece takes an index, and a node that hears none of them can skip only so many.
        self._send_pieces(peer, peer.offer, range(1 if peer.tries > 2 else messages.FIRST_PIECES))

    def _has_slept_through_a_rekey(self, peer: Peer, wanted: Target) -> bool:
        """The end of a trial would take such a one back to retired keys."""
        if not (peer.sleeps and peer.report) or peer.report.trial:
            return False
        control = tuple(epoch.number for epoch in self._issuer.domain.control.epochs)
        return (peer.report.data, peer.report.control.epochs) != (wanted.data, control)

    def _refill(self, peer: Peer, bundle: Bundle) -> bytes | None:
        """Not while an earlier offer is out, which may change the node's outline."""
        waking = peer.report.waking if peer.report and not (peer.offer or peer.needs_whole) else None
        return refill(bundle, encode(bundle), waking.outline) if waking and waking.outline else None

    def _leave_out_known(self, peer: Peer, bundle: Bundle) -> dict[int, bytes]:
        """Has the node keep the epochs that it has, which are two thirds of what a rekey would send."""
        keys = {one.number: one.packed for one in bundle.epochs}
        known, sending = peer.known_keys, peer.share.sending if peer.share else None
        while bundle.epochs and known.get((oldest := bundle.epochs[0]).number) == oldest.packed:
            # The node would leave out the encrypted flows of an epoch that it stops sending with.
            if oldest.number == sending and not oldest.send and self._issuer.encrypts(peer.node):
                break
            bundle.kept[oldest.number] = bundle.epochs.pop(0).send
        # A node ends a trial or a flow by itself.
        return {} if self._issuer.domain.trial or bundle.expiries else keys

    def _send_pieces(self, peer: Peer, offer: Offer, numbers: Iterable[int]) -> None:
        trial = self._issuer.domain.trial
        seconds = max(math.ceil(trial.seconds_left()), 1) if trial and not offer.is_final else 0
        if offer.target.serial != self._issuer.domain.serial:
            return
        for number in numbers:
            if number * messages.PIECE_SIZE < len(offer.bundle):
                self._channel.send(peer.line, messages.piece(offer.transfer, offer.bundle, number, seconds))

    def _call(self, peer: Peer) -> None:
        """Not for long at an earlier address, which may have a new owner. A node that returns there speaks first."""
        earlier = peer.address if peer.is_elsewhere and peer.tries < len(_RETRY_SECONDS) else None
        self._channel.call(peer.line, self._places(peer.line.source) + self._places(earlier))

    def _invite(self, peer: Peer) -> None:
        """Its machine may have the policy's address already, and no keys for that.

        Keys are issued in this, so a restored state waits. After a crash or a restore the node's key may be ahead of
        ours, so each try also seeks a later generation: 2 ahead on every second try, 3 on every fourth, and so on.
        """
        domain, can = self._issuer.domain, peer.line.installation.abilities
        if domain.recovery or domain.unverified or (can and not can.takes_invitations):
            return
        ahead = (0, 1) if peer.fresh else (0, 1, 1 + (peer.tries ^ (peer.tries + 1)).bit_length())
        for place in self._places(peer.line.source):
            self._channel.invite(peer.line, place, ahead)

    def _places(self, address: bytes | None) -> list[Sender]:
        return [Sender(address, epoch.wire_number) for epoch in self._issuer.domain.control.epochs] if address else []

    def _wait_again_for_those_with(self, share: Share, now: float) -> None:
        """One that was cut off is back. Those that share an epoch with it may be about to follow."""
        since = now - max(self._issuer.domain.require_controller().patience - _REJOIN_SECONDS, 0)
        for peer in list(self._missed):
            if peer.report and not set(peer.report.data.epochs).isdisjoint(share.epochs):
                peer.owes_since = since if peer.excused or peer.owes_since is None else max(peer.owes_since, since)
                peer.excused, peer.tries = False, 0
                self._missed.discard(peer)
                self._recount(peer)
                self._look_at(peer, now)

    def _lose(self, peer: Peer) -> None:
        """What it last said is no longer acted on, and it is only called."""
        peer.line.association, peer.offer, peer.fresh = None, None, False
        self._missed.update([peer] * (not peer.sleeps))
        self._recount(peer)

    def _recount(self, peer: Peer) -> None:
        """Brings the crowd, the barrier and its line up to date with a peer or a domain that has changed."""
        for share in peer.counted:
            self._crowd.add(share, -1)
        profile = self._issuer.domain.nodes.get(peer.node)
        peer.line.source = profile.source if profile else None
        enrolled = peer.line.installation.generation > 0 and profile is not None
        offered = (peer.offer.target.data,) if peer.offer else ()
        is_awake = peer.is_promised or not peer.is_sleeper
        peer.counted = (peer.share, *offered) if enrolled and is_awake and not peer.excused else ()
        (self.may_sleep.add if enrolled and peer.sleeps else self.may_sleep.discard)(peer)
        for share in peer.counted:
            self._crowd.add(share)
        (self.lagging.add if peer.counted and not self.is_current(peer) else self.lagging.discard)(peer)
        if peer.fresh:
            self._missed.discard(peer)
        self.touched.add(peer)

    def _look_at(self, peer: Peer, when: float, postpone: bool = False) -> None:
        if peer.due is None or when < peer.due or postpone:
            peer.due = when
            heapq.heappush(self._agenda, (when, next(self._order), peer))
