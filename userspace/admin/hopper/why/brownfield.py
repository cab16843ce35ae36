"""What a verdict says of networks, unmanaged hosts, floating addresses and neighbours."""

from collections.abc import Iterable, Iterator

from hopper.domain.unchecked import shared_delegates
from hopper.policy import Policy, channels
from hopper.policy.brownfield import neighbours
from hopper.policy.channels import NONE
from hopper.policy.model import Host
from hopper.util import prose
from hopper.why.question import Question
from hopper.why.sides import cut_out

_CAUSES_SHOWN = 3


def notes(policy: Policy, question: Question, denied: list[tuple[Host, Host]]) -> Iterator[str]:
    for side in (question.sender, question.receiver):
        if len(side.hosts) == 1 and (host := policy.hosts.get(side.hosts[0].name)):
            yield from cut_out(policy, host) if denied and not side.remarks else ()
            yield from _floating(policy, host, bool(denied))
    yield from _masquerading(policy, question)
    yield from _neighbours(policy, denied)
    if unguarded := {receiver.name for sender, receiver in denied if receiver.unmanaged and not sender.unmanaged}:
        yield f"Being unmanaged, {prose.names(unguarded)} checks nothing; only the nodes on the way stop it."


def _floating(policy: Policy, host: Host, is_denied: bool) -> Iterator[str]:
    if host.shared_by:
        halves = " and ".join(half.name for half in host.shared_by)
        yield f"{host.name} is a floating address of {halves}. It has its own flows, and none of theirs."
    held = [one.name for one in policy.hosts.values() if any(half.name == host.name for half in one.shared_by)]
    if held and is_denied:
        yield f"{host.name} shares {prose.names(held)}, whose flows hold only for the floating address."


def _masquerading(policy: Policy, question: Question) -> Iterator[str]:
    """No policy says whether a gateway masquerades, so this only tells what that would take."""
    if len(question.sender.hosts) != 1 or question.framed or question.routing:
        return
    (sender,) = question.sender.hosts
    receivers = [one for one in question.receiver.hosts if not shared_delegates(policy, sender, one)]

    def lacks(host: Host | None) -> bool:
        if not host:
            return bool(receivers)
        asked = (item for receiver in receivers for item in question.asked_of(host, receiver).items())
        return any(channels.difference(on, channels.permitted(on, policy.grants.get(pair, NONE))) for pair, on in asked)

    if sender.is_network and sender.name in policy.hosts:
        for gateway in (name for name in sender.via if lacks(policy.hosts.get(name))):
            listing = f"list {gateway} under hosts, and " * (gateway not in policy.hosts)
            yield (
                f"If {gateway} masquerades {sender.name}, both need the flow: "
                f"{listing}write 'from: [{sender.name}, {gateway}]'."
            )
    behind = (host for host in policy.hosts.values() if host.is_network and sender.name in host.via)
    if lacking := [host.name for host in behind if lacks(host)]:
        yield f"What {sender.name} masquerades needs the flow too, which these lack: {prose.names(lacking)}."


def _neighbours(policy: Policy, denied: Iterable[tuple[Host, Host]]) -> Iterator[str]:
    causes, isolating = dict[str, None](), set[str]()
    for sender, receiver in denied:
        if cause := neighbours.unchecked(sender, receiver, policy.isolates):
            causes[cause] = None
        elif not (sender.shared_by or receiver.shared_by):
            isolating |= shared_delegates(policy, sender, receiver)
    yield from (f"It gets through all the same, since {cause}." for cause in list(causes)[:_CAUSES_SHOWN])
    if isolating:
        yield f"With 'isolate', {prose.names(isolating)} drops it between its own ports, as no_flow."
