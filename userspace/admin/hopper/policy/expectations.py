"""The policy's own `tests`, judged on the grants that the keys will be made from."""

from collections.abc import Mapping

from hopper.policy import channels, values
from hopper.policy.brownfield import neighbours
from hopper.policy.channels import NONE, Grants
from hopper.policy.document import Node
from hopper.policy.hosts import Inventory
from hopper.policy.model import Host, Rule
from hopper.policy.problems import Limit, Log, Problem, quote
from hopper.policy.rules import address_pairs, granted_by, host_pairs, words_of
from hopper.policy.services import NO_REPLY, Catalogue, openings

TESTED_PAIRS = Limit(50_000_000, "pairs of hosts under tests", "test a few hosts of each group")

_EXAMPLE = "{from: printer, to: plc-1, service: tcp/502, expect: deny}"
_KEYS = ("from", "to", "services", "expect")


class Expectation:
    """One test. `allow` must hold for every pair of hosts and every port, and `deny` likewise."""

    def __init__(self, line: int, fields: dict[str, Node], inventory: Inventory, catalogue: Catalogue) -> None:
        self._line = line
        self._senders = inventory.resolve(fields["from"], "from")
        self._receivers = inventory.resolve(fields["to"], "to")
        self.pairs = len(self._senders) * len(self._receivers)
        self._openings = openings(catalogue.read(fields["services"]), NO_REPLY)
        self._allow = values.choice(fields["expect"], "expect", ("allow", "deny")) == "allow"
        self.has_pairs = any(host_pairs(self._senders, self._receivers))
        self.denies = not self._allow
        self.words = words_of(fields["from"]), words_of(fields["to"])

    def check(self, rules: list[Rule], grants: Grants, log: Log) -> None:
        if not self.has_pairs:
            raise Problem(
                self._line, f"this test leads from {quote(self._senders[0].name)} to itself; change from or to"
            )
        for sender, receiver in host_pairs(self._senders, self._receivers):
            pairs = [pair for pair in address_pairs(sender, receiver) if len(pair[0]) in self._openings]
            if self._allow and not pairs:
                raise self._failure(
                    sender, "cannot", receiver, "at all; they have no suitable address family in common"
                )
            if self._allow and 6 in self._openings and len(pairs[-1][0]) != 6:
                raise self._failure(sender, "cannot", receiver, "in Ethernet mode; give both a 'mac'")
            for pair in pairs:
                asked, granted = self._openings[len(pair[0])].forward, grants.get(pair, NONE)
                if self._allow and (missing := channels.difference(asked, channels.permitted(asked, granted))):
                    advice = "add a flow, or expect deny"
                    raise self._failure(sender, "cannot", receiver, f"on {channels.describe(missing)}; {advice}")
                if not self._allow and (found := channels.permitted(asked, granted)):
                    culprit = next(rule for rule in rules if any(granted_by(rule, {pair: asked})))
                    advice = f"narrow {log.places.flow(culprit.line)}, or expect allow"
                    raise self._failure(sender, "can", receiver, f"on {channels.describe(found)}; {advice}")

    def check_grant(self, rule: Rule, granted: Grants, log: Log) -> None:
        """For a test that denies. It looks only at the grant's own hosts, which are few."""
        ends = {host.name for host in (*rule.senders, *rule.receivers, *rule.listeners)}
        senders, receivers = (tuple(h for h in side if h.name in ends) for side in (self._senders, self._receivers))
        for sender, receiver in host_pairs(senders, receivers):
            for pair in address_pairs(sender, receiver):
                opening = self._openings.get(len(pair[0]))
                if opening and (found := channels.permitted(opening.forward, granted.get(pair, NONE))):
                    reach = f"{quote(sender.name)} would reach {quote(receiver.name)} on {channels.describe(found)}"
                    raise Problem(rule.line, f"{reach}, which the test on {log.places.refer(self._line)} denies")

    def check_neighbours(self, isolates: Mapping[str, bool]) -> None:
        """No flow is needed where nothing checks."""
        if self._allow:
            return
        candidates = tuple(host for host in self._receivers if not host.is_node or host.name in isolates)
        for sender, receiver in host_pairs(self._senders, candidates):
            if cause := neighbours.unchecked(sender, receiver, isolates):
                raise self._failure(sender, "can", receiver, f"on any service, since {cause}")

    def _failure(self, sender: Host, verb: str, receiver: Host, rest: str) -> Problem:
        return Problem(self._line, f"test failed: {quote(sender.name)} {verb} reach {quote(receiver.name)} {rest}")


def read_expectations(node: Node | None, inventory: Inventory, catalogue: Catalogue, log: Log) -> list[Expectation]:
    found = []
    for item in values.items(node):
        with log:
            fields = values.fields(item, log, "a test", _EXAMPLE, _KEYS, required=_KEYS)
            if len(fields) == len(_KEYS):
                found.append(Expectation(item.line, fields, inventory, catalogue))
                log.count(item.line, found[-1].pairs, TESTED_PAIRS)
    return found
