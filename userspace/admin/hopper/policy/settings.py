"""The sections that hold for the whole domain: crypto, distribution and MTU."""

import re
from collections.abc import Collection
from dataclasses import replace

from hopper.bundle import MIN_MTU
from hopper.keys import keyplan
from hopper.keys.keyplan import COVER_FREE, MANUAL, RANDOM, Distribution, Plan
from hopper.policy import values
from hopper.policy.document import Mapping, Node, Scalar, Sequence
from hopper.policy.model import Settings, SiteLink
from hopper.policy.problems import Log, Problem, quote
from hopper.protocol import MAX_MACS, Parameters
from hopper.suites import SUITES
from hopper.util.errors import suggest

DEFAULT_MTU = 1500

_OPTIONS = {RANDOM: ("probability", "min_keys"), COVER_FREE: ("min_keys",), MANUAL: ("keys",)}
_KEYS_EXAMPLE = "keys: {routers: [0, 1], bridges: [2, 3]}"


def read_settings(top: dict[str, Node], classes: Collection[str], links: list[SiteLink], log: Log) -> Settings:
    """Defaults stand in for whatever is wrong, so that the rest can still be checked."""
    parameters, distribution, mtu = Parameters(), Distribution(), min([DEFAULT_MTU, *(link.mtu for link in links)])
    with log:
        parameters = _crypto(top.get("crypto"), log)
        distribution = _distribution(top.get("distribution"), parameters.macs, classes, log)
    with log:
        mtu = _mtu(top["mtu"], links) if "mtu" in top else mtu
    return Settings(parameters, distribution, mtu, links=links)


def _mtu(node: Node, links: list[SiteLink]) -> int:
    mtu = values.integer(node, "mtu", MIN_MTU, 0xFFFF)
    narrowest = min(links, key=lambda link: link.mtu, default=None)
    if narrowest and narrowest.mtu < mtu:
        problem = f"mtu is {mtu}, and link {quote(narrowest.name)} carries {narrowest.mtu}"
        raise Problem(node.line, f"{problem}; lower it or leave it out")
    return mtu


def _crypto(node: Node | None, log: Log) -> Parameters:
    example = "{suite: siphash-chacha20, macs: 10, mac_bytes: 2}"
    fields = values.fields(node, log, "crypto", example, ("suite", "macs", "mac_bytes"))
    suite, macs, mac_bytes = Parameters.suite, Parameters.macs, Parameters.mac_bytes
    if "suite" in fields:
        suite = values.choice(fields["suite"], "suite", SUITES)
    if "macs" in fields:
        macs = values.integer(fields["macs"], "macs", 1, SUITES[suite].max_macs)
    if "mac_bytes" in fields:
        mac_bytes = values.integer(fields["mac_bytes"], "mac_bytes", 1, SUITES[suite].max_mac_bytes)
    try:
        return Parameters(suite, macs, mac_bytes)
    except ValueError as error:
        raise Problem(node.line if node else 1, str(error)) from None


def _distribution(node: Node | None, macs: int, classes: Collection[str], log: Log) -> Distribution:
    if node is None:
        return Distribution()
    if isinstance(node, Scalar):
        node = Mapping(node.line, [(Scalar(node.line, "scheme"), node)])
    known = ("scheme", "probability", "min_keys", "tolerate", "keys")
    fields = values.fields(node, log, "distribution", "{scheme: random, probability: 0.2}", known)
    found = Distribution(values.choice(fields["scheme"], "scheme", _OPTIONS) if "scheme" in fields else RANDOM)
    for key, value in fields.items():
        if key not in ("scheme", "tolerate", *_OPTIONS[found.scheme]):
            raise Problem(value.line, f"scheme {found.scheme!r} takes no {key!r}; remove it or change the scheme")
    if "probability" in fields:
        found = replace(found, probability=_probability(fields["probability"]))
    if "min_keys" in fields:
        found = replace(found, min_keys=values.integer(fields["min_keys"], "min_keys", 1, MAX_MACS - 1))
    if "tolerate" in fields:
        found = replace(found, tolerate=values.integer(fields["tolerate"], "tolerate", 1, MAX_MACS - 1))
    if found.scheme == MANUAL:
        found = replace(found, keys=_manual_keys(fields.get("keys", Sequence(node.line, [])), macs, classes, log))
    return found


def _probability(node: Node) -> float:
    text = values.text(node, "probability")
    match = re.fullmatch(r"([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9])?) *(%?)", text[:40])
    value = round(float(match[1].replace(",", ".")) / (100 if match[2] else 1), 9) if match else 0
    if not 0 < value <= 1:
        raise Problem(node.line, f"probability is {quote(text)}; use a number above 0 and up to 1, like 0.2")
    return value


def _manual_keys(node: Node, macs: int, classes: Collection[str], log: Log) -> Plan:
    plan: Plan = {}
    for key, value in values.entries(node, "keys", _KEYS_EXAMPLE):
        plan[key.text] = []
        with log:
            if key.text not in classes:
                advice = suggest(key.text, classes, "give a forwarder that class, or remove it")
                raise Problem(key.line, f"no forwarder has the class {quote(key.text)}; {advice}")
            indices = sorted(values.integer(item, "a key's index", 0, macs - 1) for item in values.words(value))
            if not indices or len(set(indices)) < len(indices):
                raise Problem(key.line, f"class {quote(key.text)} has the keys {indices}; list some, each once")
            plan[key.text] = indices
    for name in sorted(set(classes) - set(plan)):
        log.error(node.line, f"the manual plan gives class {quote(name)} no keys; add it, like {_KEYS_EXAMPLE}")
    return plan


def check_plan(settings: Settings, classes: Collection[str], line: int) -> None:
    """Refuse a distribution from which no plan can be drawn."""
    try:
        keyplan.draw(settings.distribution, settings.parameters.macs, classes)
    except keyplan.NoPlanError as error:
        raise Problem(line, str(error)) from None
