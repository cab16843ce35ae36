"""When each flow ends, so that its nodes can end it with no controller."""

from collections import defaultdict
from dataclasses import dataclass

from hopper.policy import Policy, channels
from hopper.policy.channels import NONE, Channels
from hopper.policy.model import Rule
from hopper.policy.problems import Log
from hopper.policy.rules import expand


@dataclass(frozen=True, slots=True)
class Expiring:
    """What a pair of addresses may use until `time`."""

    time: float
    receiver: bytes
    sender: bytes
    channels: Channels


def schedule(policy: Policy) -> list[Expiring] | None:
    """None if no rule expires. A flow lasts as long as any rule permits its packets, be it one for any port."""
    if policy.next_expiry is None and not policy.written:
        return None
    by_time: dict[float | None, list[Rule]] = defaultdict(list)
    for rule in policy.rules:
        by_time[rule.expires].append(rule)
    log = Log(policy.file, lenient=True)
    lasting, found = expand(by_time[None], log), []
    for time in sorted((time for time in by_time if time is not None), reverse=True):
        for pair, granted in sorted(expand(by_time[time], log).items()):
            later = lasting.get(pair, NONE)
            lasting[pair] = channels.union(later, granted)
            permitted = channels.intersection(policy.grants[pair], channels.with_every_port(granted))
            if ending := channels.difference(permitted, channels.with_every_port(later)):
                found.append(Expiring(time, *pair, ending))
    return found


def in_order(expiring: list[Expiring]) -> list[Expiring]:
    """As `schedule` has them."""
    return sorted(expiring, key=lambda one: (-one.time, one.receiver, one.sender))
