"""Says what the policy makes of a flow, and what the nodes have done with it."""

import time
from hashlib import sha256
from typing import NamedTuple

from hopper.domain import Domain, transitions
from hopper.domain.encryption import Readiness
from hopper.policy import load, parse, timed
from hopper.state import State, Store, indexing
from hopper.state.indexing import IN_FORCE
from hopper.state.reports import Sighting
from hopper.state.survey import Regulars
from hopper.util.errors import HopperError
from hopper.why import question as questions
from hopper.why import secrecy
from hopper.why import subject as subjects
from hopper.why.diagnosis import Diagnosis
from hopper.why.expiry import Expiry
from hopper.why.finding import Conclusions
from hopper.why.question import Question
from hopper.why.recency import Recency, recent
from hopper.why.secrecy import Secrecy
from hopper.why.subject import LONG_AGO, Subject
from hopper.why.verdict import Verdict, judge


class Answer(NamedTuple):
    """`domain` and `conclusions` come from the state, if one was given."""

    subject: Subject
    question: Question
    verdict: Verdict
    secrecy: Secrecy
    domain: Domain | None
    is_in_force: bool
    conclusions: Conclusions


def ask(sender: str, receiver: str, service: str, policy: str | None, state: State | None) -> Answer:
    subject = subjects.whole(load(policy, LONG_AGO)) if policy else None
    if not state:
        if not subject:
            raise HopperError("give --policy FILE, or --state DIR for the policy in force and what the nodes report")
        return _judged(subject, questions.read(subject.policy, sender, receiver, service, {}), time.time(), None, False)

    with state.transaction() as opened:
        domain, reports = opened.bare(), state.reports()
        is_in_force = not subject or sha256(subject.policy.source).digest() == domain.policy_digest
        subject = (subject or _in_force(opened, domain, sender, receiver)).with_grants(domain)
        barred = transitions.barred_under(domain, subject.policy) if policy else _barred(domain)
        question = questions.read(subject.policy, sender, receiver, service, barred)
        regular = Regulars(opened, domain, reports)
        domain = opened.with_flows(domain, sorted(_receivers(domain, question, reports.sightings)))
        recency = Recency(domain, regular, opened.log(), time.time())
        answer = _judged(subject, question, state.now(), domain, is_in_force)
        diagnosis = Diagnosis(domain, regular, question, recency, answer.verdict.ended_early)
        return answer._replace(conclusions=diagnosis.conclude(reports.sightings))


def _in_force(opened: Store, domain: Domain, sender: str, receiver: str) -> Subject:
    if index := indexing.read(opened, domain):
        return subjects.excerpt(index, domain, sender, receiver)
    return subjects.whole(parse(opened.policy(domain.policy_digest), IN_FORCE, LONG_AGO))


def _barred(domain: Domain) -> dict[bytes, str]:
    """During a trial the domain keeps more than those that no host has."""
    return {address: host for address, host in domain.barred.items() if address not in domain.owners}


def _receivers(domain: Domain, question: Question, sightings: list[Sighting]) -> set[bytes]:
    """The addresses whose flows matter: those of recent drops, and what is asked about if flows are withheld."""
    claimed = filter(None, (one.claimed() for one in recent(sightings, time.time())))
    found = {domain.networks.key_of(flow.receiver) for flow in claimed}
    if domain.settings.parameters.sealed and not domain.encrypts_in(domain.sending_epoch):
        found.update(receiver for receiver, _ in question.asked)
    return found


def _judged(subject: Subject, question: Question, now: float, domain: Domain | None, is_in_force: bool) -> Answer:
    policy, expiry = subject.policy, Expiry(now, domain if is_in_force else None)
    readiness = Readiness.of_domain(domain) if domain and is_in_force else Readiness.of_policy(policy)
    # Expired flows encrypt nothing.
    live = [rule for rule in policy.rules if not expiry.has_ended(rule)]
    found = secrecy.judge(
        policy if len(live) == len(policy.rules) else timed.with_only(policy, live), question, readiness
    )
    return Answer(
        subject, question, judge(subject, question, expiry), found, domain, is_in_force, Conclusions([], [], [])
    )
