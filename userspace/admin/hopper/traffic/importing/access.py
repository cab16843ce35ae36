"""Rules as firewalls have them, where the first that matches decides, turned into flows that permit no more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hopper.policy import channels
from hopper.policy.channels import Run
from hopper.policy.rules import MAX_ADDRESS_PAIRS
from hopper.policy.services import SAME_PORT_REPLY
from hopper.protocol import ANY_PORT, FAMILY_NAMES
from hopper.traffic.drafting.draft import Draft, Party, Proposal, spelled
from hopper.traffic.importing.directory import Directory, Side
from hopper.traffic.importing.ports import Unclear
from hopper.traffic.importing.references import Reference


@dataclass
class Access:
    """A denial with no `services` is one of all. `family` is the size of the addresses that it is limited to.

    An `unsure` denial is a row that could not be read, and may be one.
    """

    place: str
    senders: list[Reference]
    receivers: list[Reference]
    services: list[Run]
    permits: bool = True
    reply: str = SAME_PORT_REPLY
    reason: str = ""
    expires: str = ""
    family: int = 0
    doubts: list[str] = field(default_factory=list)
    unsure: bool = False

    def __str__(self) -> str:
        sides = " -> ".join(", ".join(map(str, side)) for side in (self.senders, self.receivers))
        return f"{sides} {', '.join(dict.fromkeys(map(spelled, self.services)))}"


@dataclass
class _Denial:
    """A side of None is anybody. It is `unsure` if a side has a name that nobody knows."""

    rule: Access
    position: tuple[int, int]
    sides: list[set[Party] | None]
    unsure: bool

    def touches(self, senders: Sequence[Party], receivers: Sequence[Party]) -> bool:
        given = zip(self.sides, (senders, receivers), strict=True)
        return all(side is None or not side.isdisjoint(parties) for side, parties in given)

    def remainder(self, services: list[Run]) -> list[Run]:
        """What is not denied. Every port but some would be thousands of keys, so that goes as a whole."""
        denied = channels.with_every_port(channels.pack(self.rule.services))
        holed = {run.protocol for run in self.rule.services}
        whole = [run for run in services if self.rule.services and not (run.flags & ANY_PORT and run.protocol in holed)]
        return [rest for run in whole for rest in channels.runs(channels.difference(channels.pack([run]), denied))]


def propose(lists: list[list[Access]], directory: Directory, draft: Draft) -> None:
    """Order counts within a list. A denial that comes later, or in another list, only raises a doubt."""
    rules = {(which, at): rule for which, listed in enumerate(lists) for at, rule in enumerate(listed)}
    directory.settle([one for rule in rules.values() for one in (*rule.senders, *rule.receivers)])
    denials = [_denial(rule, position, directory) for position, rule in rules.items() if not rule.permits]
    seen = set()
    for position, rule in rules.items():
        for flow in _flows(rule, position, denials, directory, draft) if rule.permits else ():
            if (identity := (str(flow), flow.reply, flow.expires)) not in seen:
                seen.add(identity)
                draft.propose(flow)


def _denial(rule: Access, position: tuple[int, int], directory: Directory) -> _Denial:
    sides, unsure = list[set[Party] | None](), rule.unsure
    for references in (rule.senders, rule.receivers):
        try:
            anybody = any(one.is_anybody or any(at.endswith("/0") for at in one.addresses) for one in references)
            sides.append(None if anybody else {x for one in references for x in directory.find(one, True).parties})
        except Unclear:
            sides.append(None)
            unsure = True
    return _Denial(rule, position, sides, unsure)


def _side(rule: Access, references: list[Reference], directory: Directory, draft: Draft) -> Side:
    sides = []
    for reference in references:
        try:
            sides.append(directory.find(reference))
        except Unclear as cause:
            draft.leave_out(rule.place, rule if len(references) == 1 else f"{reference} in {rule}", str(cause))
    return Side(
        list(dict.fromkeys(party for side in sides for party in side.parties)),
        list(dict.fromkeys(word for side in sides for word in side.words)),
        [doubt for side in sides for doubt in side.doubts],
    )


def _flows(
    rule: Access, position: tuple[int, int], denials: list[_Denial], directory: Directory, draft: Draft
) -> list[Proposal]:
    senders, receivers = (_side(rule, side, directory, draft) for side in (rule.senders, rule.receivers))
    if not senders.parties or not receivers.parties:
        return []
    doubts = [*rule.doubts, *senders.doubts, *receivers.doubts]
    families = [{size for one in side.parties for size in one.families} for side in (senders, receivers)]
    if senders.parties == receivers.parties[:1] == receivers.parties:
        draft.leave_out(rule.place, rule, "it leads from a host or network to itself only, and that needs no flow")
        return []
    if rule.family and rule.family not in families[0] & families[1]:
        draft.leave_out(rule.place, rule, f"it is for {FAMILY_NAMES[rule.family]}, which one side has no address in")
        return []
    if rule.family and len(families[0] & families[1]) > 1:
        doubts.append(f"the rule is for {FAMILY_NAMES[rule.family]} alone, and the flow is for both families")
    if shared := {rule.family} - {0} or families[0] & families[1]:
        senders, receivers = _in_families(senders, shared), _in_families(receivers, shared)
    for group in receivers.parties:
        if group.new and group.members == []:
            size = len(group.addresses[0])
            hosts = (one for one in senders.parties if one.members is None and not one.cover)
            draft.enlist(group, (one for one in hosts if size in map(len, one.addresses)))
            group.review.append("the files do not say who listens, so the members are only its senders; add the others")

    whole = Proposal(senders.parties, receivers.parties, rule.services, rule.reply, rule.reason, doubts, rule.place)
    whole.expires, whole.label = rule.expires, (senders.words, receivers.words)
    earlier = []
    for denial in denials:
        if denial.touches(senders.parties, receivers.parties) and denial.remainder(rule.services) != rule.services:
            if denial.position[0] == position[0] and denial.position < position and not denial.unsure:
                earlier.append(denial)
            elif denial.unsure or (denial.rule.services and denial.sides != [None, None]) or None not in denial.sides:
                doubts.append(f"{denial.rule.place} {'may deny' if denial.unsure else 'denies'} some of this")
    return _without(whole, earlier, draft) if earlier else [whole]


def _in_families(side: Side, families: set[int]) -> Side:
    """`any` and `internet` take in hosts of a family that the rule is not for, or that its other side lacks."""
    apart = {one.name for one in side.parties if one.families and not one.families & families}
    if not any(one.cover for one in side.parties) or not apart <= set(side.words):
        return side
    parties = [one for one in side.parties if one.name not in apart]
    return Side(parties, [word for word in side.words if word not in apart], side.doubts)


def _without(whole: Proposal, denials: list[_Denial], draft: Draft) -> list[Proposal]:
    places = ", ".join(denial.rule.place for denial in denials)
    senders = defaultdict(list)
    for sender in whole.senders if len(whole.senders) * len(whole.receivers) <= MAX_ADDRESS_PAIRS else ():
        alike = defaultdict(list)
        for receiver in whole.receivers:
            services = whole.services
            for denial in denials:
                services = denial.remainder(services) if denial.touches([sender], [receiver]) else services
            if services and receiver is not sender:
                alike[tuple(services)].append(receiver)
        for left, to in alike.items():
            senders[left, tuple(to)].append(sender)
    flows = [
        replace(whole, senders=some, receivers=to, services=[*left], label=((), ()), review=[*whole.review])
        for (left, to), some in senders.items()
    ]
    draft.leave_out(whole.place, f"{'part of ' * bool(flows)}{whole}", f"denied before, by {places}")
    return flows
