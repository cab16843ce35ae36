"""Says what the policy makes of a flow, and what the nodes have done with it."""

import time
from typing import NamedTuple

from hopper.domain import Domain, transitions
from hopper.domain.encryption import Readiness
from hopper.policy import Policy, load, parse
from hopper.state import State
from hopper.state.survey import survey
from hopper.util.errors import HopperError
from hopper.why import question as questions
from hopper.why import secrecy
from hopper.why.diagnosis import Diagnosis
from hopper.why.expiry import Expiry
from hopper.why.finding import Conclusions
from hopper.why.question import Question
from hopper.why.recency import Recency
from hopper.why.secrecy import Secrecy
from hopper.why.verdict import Verdict, judge

IN_FORCE = "the policy in force"
# Before any flow has expired, so that those which have can be named.
_LONG_AGO = 0


class Answer(NamedTuple):
    """`domain` and `conclusions` come from the state, if one was given."""

    policy: Policy
    question: Question
    verdict: Verdict
    secrecy: Secrecy
    domain: Domain | None
    is_in_force: bool
    conclusions: Conclusions


def ask(sender: str, receiver: str, service: str, policy: str | None, state: State | None) -> Answer:
    if not policy and not state:
        raise HopperError("give --policy FILE, or --state DIR for the policy in force and what the nodes report")
    domain, source = None, b""
    if state:
        with state.transaction() as opened:
            domain, reports = opened.require(), state.reports()
            source, rows = opened.policy(domain.policy_digest), survey(opened, domain, reports)
    asked = load(policy, _LONG_AGO) if policy else parse(source, IN_FORCE, _LONG_AGO)
    barred = transitions.barred_under(domain, asked) if domain else {}
    question, is_in_force = questions.read(asked, sender, receiver, service, barred), asked.source == source
    expiry = Expiry(state.now() if state else time.time(), domain if is_in_force else None)
    verdict = judge(asked, question, expiry)
    readiness = Readiness.of_domain(domain) if domain and is_in_force else Readiness.of_policy(asked)
    # Expired flows encrypt nothing.
    now = asked if asked.next_expiry is None else parse(asked.source, asked.file, expiry.moment(asked.rules))
    found = Conclusions([], [], [])
    if state and domain:
        regular = {row.node: row for row in rows if not row.spare}
        recency = Recency(domain, regular, state.log(), time.time())
        found = Diagnosis(domain, regular, question, recency, verdict.ended_early).conclude(reports.sightings)
    return Answer(asked, question, verdict, secrecy.judge(now, question, readiness), domain, is_in_force, found)
