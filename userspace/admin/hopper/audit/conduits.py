"""The conduits between zones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby, permutations

from hopper.audit import counts
from hopper.audit.loosenings import of_rule
from hopper.audit.model import Conduit, Rows, Zone
from hopper.audit.plant import Plant
from hopper.policy.model import Host, Rule
from hopper.state.flows import Use

_Ends = tuple[str, str]


def find(plant: Plant, zone_of: dict[str, str], order: list[Zone], traffic: Mapping[_Ends, Use]) -> Rows[Conduit]:
    rules: dict[_Ends, list[Rule]] = defaultdict(list)
    networks: dict[_Ends, dict[str, None]] = defaultdict(dict)
    unauthenticated: set[_Ends] = set()
    for rule in plant.live.values():
        for ends, names in _crossings(rule, zone_of):
            rules[ends].append(rule)
            if own := sorted(name for name in names if name in plant.networks):
                networks[ends] |= dict.fromkeys(own)
            if not plant.unmanaged.isdisjoint(names):
                unauthenticated.add(ends)
    pairs, shared = _pairs(plant, zone_of), _shared_delegates(plant, zone_of)

    def conduit(ends: _Ends) -> Conduit:
        own = rules.get(ends, [])
        return Conduit(
            *ends,
            services=list(dict.fromkeys(word for rule in own for word in rule.service_words)),
            pairs=pairs[ends],
            lines=[rule.line for rule in own],
            loosened=ends in shared or ends in unauthenticated or any(any(of_rule(rule)) for rule in own),
            shared_delegates=shared.get(ends, []),
            networks=list(networks.get(ends, ())),
            unauthenticated=ends in unauthenticated,
            traffic=traffic.get(ends),
        )

    place = {zone.name: at for at, zone in enumerate(order)}
    return Rows(sorted(rules.keys() | shared.keys(), key=lambda ends: (place[ends[0]], place[ends[1]])), conduit)


def _crossings(rule: Rule, zone_of: dict[str, str]) -> Iterator[tuple[_Ends, set[str]]]:
    """Each conduit that it belongs to, with its hosts there."""
    senders, listeners = (_by_zone(side, zone_of) for side in (rule.senders, rule.listeners))
    for source, some in senders.items():
        for target, others in listeners.items():
            if len(some) > 1 or some != others:
                yield (source, target), some | others


def _by_zone(hosts: tuple[Host, ...], zone_of: dict[str, str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for host in hosts:
        found.setdefault(zone_of[host.name], set()).add(host.name)
    return found


def _pairs(plant: Plant, zone_of: dict[str, str]) -> Counter[_Ends]:
    found = Counter[_Ends]()
    for sender, own in groupby(counts.pairs_of(plant.live.values()), lambda pair: pair[0].name):
        reached = {host.name for _, receiver, _ in own for host in receiver.members or (receiver,)} - {sender}
        for name in reached:
            found[zone_of[sender], zone_of[name]] += 1
    return found


def _shared_delegates(plant: Plant, zone_of: dict[str, str]) -> dict[_Ends, list[str]]:
    found: dict[_Ends, list[str]] = {}
    for delegate, cell in plant.cells.items():
        meeting = ({zone_of[name] for name in names if name in plant.policy.hosts} for names in cell.unchecked)
        for source, target in {ends for zones in meeting for ends in permutations(zones, 2)}:
            found.setdefault((source, target), []).append(delegate)
    return found
