"""The controller's Prometheus metrics. A scrape reads what `hopper status` reads, and none of the loop's memory."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from hopper import __version__
from hopper.domain import describe
from hopper.state import State, flows
from hopper.state.flows import Use, rules
from hopper.state.survey import STATES, Row, awaited_sleepers, is_settled, survey

_PREFIX = "hopper_controller_"
_MAX_RULES = 10_000
_RULE_LABELS = "rule", "from", "to", "services"
# The rules' metrics take at most a twentieth of the controller's time, unless they are this quick to work out.
_REST_FACTOR, _QUICK_SECONDS = 19, 0.25


class Health(NamedTuple):
    """A controller `serves` the nodes while it `leads`, and from memory while it has lost its database."""

    domain: str
    leads: bool
    serves: bool
    has_database: bool


def _family(name: str, purpose: str, samples: Mapping[Any, float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(_PREFIX + name, purpose, labels=labels)
    for values, value in samples.items():
        family.add_metric(values, value)
    return family


class Collector:
    def __init__(self, state: State, health: Callable[[], Health]) -> None:
        self._state, self._health = state, health
        self._policies = rules.PolicyCache()
        self._of_rules: list[Metric] = []
        self._next_of_rules = 0.0

    def collect(self) -> Iterator[Metric]:
        """Only the leader speaks for the domain, so that sums over controllers are right."""
        health = self._health()
        yield InfoMetricFamily(
            _PREFIX + "build", "The release and the domain.", {"version": __version__, "domain": health.domain}
        )
        yield _family("leader", "1 on the controller that serves the nodes, 0 on a standby.", {(): health.serves})
        yield _family("database_up", "0 while its database cannot be reached.", {(): health.has_database})
        if health.leads and health.has_database:
            yield from self._of_domain()

    def _of_domain(self) -> Iterator[Metric]:
        with self._state.transaction() as opened:
            domain, heard = opened.outline(), self._state.reports()
            rows = survey(opened, domain, heard)
        states = Counter(row.state for row in rows if not row.spare)
        for name, purpose, value in (
            ("serial", "The domain's serial.", domain.serial),
            ("epoch", "The data epoch that senders use.", domain.sending),
            ("epoch_created_timestamp_seconds", "When the newest epoch was made.", domain.epochs[-1].created),
            ("rekeying", "1 while a rekey is under way or waiting.", not is_settled(domain, heard)),
            ("awaited_sleepers", "Sleepers for which the old control keys stay.", len(awaited_sleepers(domain, heard))),
            ("trial", "1 while a policy awaits confirmation.", bool(domain.trial)),
            ("recovering", "1 while a restored state catches up.", bool(domain.recovery)),
            ("unmanaged_hosts", "Hosts whose flows are unauthenticated.", len(describe.unmanaged_hosts(domain))),
            ("networks", "Networks in the policy.", sum(bool(one.prefixes) for one in domain.profiles.values())),
        ):
            yield _family(name, purpose, {(): value})
        yield _family("nodes", "Nodes in each state.", {(state,): states[state] for state in STATES}, "state")
        dropped = {(reason,): float(count) for reason, count in heard.dropped.items()}
        yield _family("dropped_packets_total", "What the controller itself has dropped.", dropped, "reason")
        yield from _of_nodes([row for row in rows if not row.spare or row.last_contact])
        if (started := time.monotonic()) >= self._next_of_rules:
            cpu = time.thread_time()
            self._of_rules = list(self._collect_rules())
            spent = time.thread_time() - cpu
            self._next_of_rules = started + (1 + _REST_FACTOR) * spent * (spent > _QUICK_SECONDS)
        yield from self._of_rules

    def _collect_rules(self) -> Iterator[Metric]:
        with self._state.transaction() as opened:
            domain = opened.outline()
            policy = self._policies.in_force(opened, domain)
        history, live = flows.read(self._state, domain), rules.live(policy, self._state.policy_time(domain))
        uses = {}
        for rule in live[:_MAX_RULES]:
            words = map(", ".join, (rule.sender_words, rule.receiver_words, rule.service_words))
            uses[(policy.places.refer(rule.line), *words)] = history.of_rule(rule).use
        yield from _of_rules(uses)
        yield _family("rules_omitted", "Rules beyond those that have metrics.", {(): max(len(live) - _MAX_RULES, 0)})


def _of_rules(uses: dict[tuple[str, ...], Use]) -> Iterator[Metric]:
    def each(name: str, purpose: str, value: Callable[[Use], float | None]) -> Metric:
        samples = {labels: found for labels, use in uses.items() if (found := value(use)) is not None}
        return _family(f"rule_{name}", purpose, samples, *_RULE_LABELS)

    yield each("packets_total", "Packets on its flows, replies included.", lambda use: use.packets)
    yield each("bytes_total", "Their bytes, without IP headers and tags.", lambda use: use.bytes)
    yield each("last_use_timestamp_seconds", "When a packet was last reported.", lambda use: use.last)
    yield each("idle_seconds", "For how long it has certainly carried no packet.", lambda use: use.idle_seconds)
    unknown = sum(bool(use.unknown) for use in uses.values())
    yield _family("rules_unknown", "Rules whose packets could go uncounted.", {(): unknown})


def _of_nodes(rows: list[Row]) -> Iterator[Metric]:
    def each(name: str, purpose: str, value: Callable[[Row], float | None]) -> Metric:
        samples = {(row.name,): found for row in rows if (found := value(row)) is not None}
        return _family(f"node_{name}", purpose, samples, "node")

    def by(label: str, name: str, purpose: str, values: Callable[[Row], dict[str, int]]) -> Metric:
        samples = {(row.name, key): value for row in rows for key, value in values(row).items()}
        return _family(f"node_{name}", purpose, samples, "node", label)

    yield by("state", "state", "1 for its state.", lambda row: {row.state: 1})
    yield by("stage", "stage", "1 for its stage.", lambda row: {row.stage: 1} if row.stage else {})
    yield each("last_contact_timestamp_seconds", "When it last reported.", lambda row: row.last_contact)
    yield each("due_timestamp_seconds", "By when a node that sleeps must report.", lambda row: row.due)
    yield each("problem", "1 if it reports a problem.", lambda row: bool(row.problem))
    yield each("bypassed", "1 during a bypass.", lambda row: row.bypassed)
    yield each("open", "1 while frames can get past the node's checks.", lambda row: row.open)
    yield each("passed_packets_total", "Packets that passed every check.", lambda row: row.passed)
    yield by("reason", "dropped_packets_total", "Packets that it dropped.", lambda row: row.dropped)
    yield by("reason", "would_drop_packets_total", "Packets that a stage or bypass spared.", lambda row: row.would_drop)
