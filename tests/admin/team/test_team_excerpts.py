"""What `why` and `grant` make of an excerpt is what they would make of the whole policy."""

import json
import random
import time
from dataclasses import replace
from pathlib import Path

import pytest

from hopper.cli import main
from hopper.domain import transitions
from hopper.policy import load
from hopper.policy.lookup import index
from hopper.state import indexing, state_at
from hopper.state.sqlite.store import FileStore
from lab import ROOT

MORE = """\
hosts:
  hmi: {Address: [10.0.1.20, "2001:db8::20"], mac: "02:00:00:00:01:20", Group: [servers, panels]}
  v6-only: {addresses: "2001:db8::21", groups: panels, via: cell, port: eth2}
  relay: {addresses: 10.0.2.23, mac: "02:00:00:00:02:23", via: cell, port: eth1}
  edge: {addresses: 10.0.1.2}
  public: {addresses: 198.51.100.7, via: edge, port: wan0}
  own: {addresses: 203.0.113.5}
multicast:
  io: {address: 239.192.1.1, members: [plcs, hmi]}
  trip: {address: "01:0c:cd:01:00:01", member: relay}
services: {web: [tcp/80, tcp/443]}
flows:
  - {from: [hmi, admin], to: [panels, plcs], services: [web, ping], reply: any-port}
  - {from: admin, to: io, services: [udp/2222, ip/132]}
  - {from: hmi, to: trip, services: goose}
  - {from: control, to: control, services: tcp/22, expires: 2999-01-01}
  - {from: admin, to: hmi, services: udp/any, encrypt: true, Expires: 2998-01-01}
  - {from: admin, to: plc-1, services: tcp/102, expires: 2001-01-01}
  - {from: edge, to: scada-a, services: tcp/502}
tests:
  - {from: panels, to: panels, service: udp/53, expect: deny}
"""
NAMES = [
    "admin",
    "scada-a",
    "scada",
    "servers",
    "ups",
    "plc-1",
    "plcs",
    "line",
    "office",
    "cloud",
    "laptops",
    "hmi",
    "v6-only",
    "panels",
    "relay",
    "edge",
    "io",
    "trip",
]
OTHER_WORDS = [
    "10.0.1.10",
    "10.0.2.200",
    "10.8.9.1",
    "10.0.2.0/24",
    "10.8.0.0/20",
    "10.9.0.0/16",
    "10.0.5.5",
    "8.8.8.8",
    "203.0.113.9",
    "internet",
    "10.0.1.1",
    "core",
    "plc1",
    "2001:db8::20",
    "02:00:00:00:02:23",
    "239.192.1.1",
    "239.1.1.1",
    "10.0.2.300",
]
SERVICES = [
    "tcp/502",
    "web",
    "tcp/any",
    "udp/any",
    "udp/53",
    "ping",
    "tcp/22",
    "tcp/102",
    "goose",
    "ip/132",
    "udp/2222",
    "tcp/4840",
    "tcp/179",
]


@pytest.fixture(autouse=True)
def plant(operator, monkeypatch):
    monkeypatch.setattr(index, "ITEMS_IN_A_DOCUMENT", 3)
    monkeypatch.setattr(index, "_NAMES_IN_A_DOCUMENT", 3)
    Path("more.yaml").write_text(MORE)
    operator.apply(Path(ROOT, "examples/brownfield.yaml").read_text() + "include: more.yaml\n")


def outcome(operator, *words):
    main([*words, "--state", "state", "--json"])
    return json.loads(operator.capsys.readouterr().out)


@pytest.mark.parametrize("count", [10, pytest.param(600, marks=pytest.mark.long)])
def test_why_answers_as_from_the_whole_policy(operator, monkeypatch, count):
    operator.json("grant servers plcs tcp/any --for 1h --reason test")
    chance, words = random.Random(1), NAMES + OTHER_WORDS
    questions = [(*chance.sample(words, 2), chance.choice(SERVICES)) for _ in range(count)]
    questions += [(one, "plc-1", "tcp/102") for one in ("admin", "10.0.2.0/24", "8.8.8.8", "203.0.113.9", "plc1")]
    questions += [("plc-1", "admin", "ip/132"), ("office", "scada-a", "tcp/502"), ("panels", "panels", "udp/53")]
    quick = [outcome(operator, "why", *one) for one in questions]
    monkeypatch.setattr(indexing, "read", lambda *_: None)
    for question, answer in zip(questions, quick, strict=True):
        assert answer == outcome(operator, "why", *question), question
    assert {one.get("allowed") for one in quick} == {True, False, None}


@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.long)])
def test_grants_leave_the_domain_as_the_whole_policy_would(operator, count):
    chance, policy, given = random.Random(2), load("p.yaml"), 0
    while given < count:
        before = state_at("state").read()
        if len(before.timed) > 4:
            operator.json(f"grant --end {chance.choice(before.timed).number}")
        else:
            words = [
                *chance.choices(NAMES[:8] * 2 + NAMES, k=2),
                chance.choice(SERVICES),
                *["--encrypt"] * (given % 4 == 0),
            ]
            if not outcome(operator, "grant", *words, "--for", f"{chance.randint(1, 3)}h", "--reason", "test")["ok"]:
                continue
        given, after = given + 1, state_at("state").read()
        whole = transitions.update(replace(before, timed=after.timed), policy)
        assert (after.grants, after.encrypted, after.expiring) == (whole.grants, whole.encrypted, whole.expiring)
        assert after.epochs[0].revoked == whole.epochs[0].revoked and after.settled
        assert all(after.profiles[node].admits_unmanaged >= one.admits_unmanaged for node, one in whole.nodes.items())


def test_neither_reads_the_policy_or_all_flows(operator, monkeypatch):
    rows = FileStore._grant_rows
    monkeypatch.setattr(FileStore, "policy", lambda *_: pytest.fail("the policy was read"))
    monkeypatch.setattr(
        FileStore, "_grant_rows", lambda *given: pytest.fail("all") if given[2] is None else rows(*given)
    )
    operator.run("why admin plc-2 tcp/102 --state state", 1)
    operator.json("grant admin plc-2 tcp/102 --for 1h --reason test")
    assert operator.json("why admin plc-2 tcp/102")["allowed"]
    assert operator.json("grant --end 2")["ended"][0]["expires"] <= time.time()
