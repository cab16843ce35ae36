"""Stages: what bundles say, and that no step of a roll-out loses a packet."""

import random
import shutil
from itertools import product
from pathlib import Path

import pytest

from hopper.bundle import encode
from hopper.domain import transitions
from hopper.domain.issuer import Issuer
from hopper.domain.staging import awaited
from hopper.policy import PolicyError, parse
from hopper.state import state_at, updates

STAGES = ("observe", "accept", "tag", "enforce")
PLANT = """\
version: 1
domain: plant
stage: {domain}
legacy: [arp, igmp]
zones: {{dam: {{stage: {dam}}}}}
delegates: {{cell: {{inside: eth1, outside: eth0, address: 10.0.2.2}}}}
forwarders: {{core: {{address: 10.0.1.1, stage: {core}}}}}
hosts:
  admin: {{addresses: 10.0.1.5}}
  scada: {{addresses: 10.0.1.10, stage: {scada}}}
  hmi: {{addresses: 10.0.1.11, stage: {hmi}}}
  plc: {{addresses: 10.0.2.21, mac: 020000000221, via: cell, stage: {plc}}}
  gate: {{addresses: 10.0.2.22, mac: 020000000222, via: cell, zone: dam}}
  log: {{addresses: 10.0.3.1, zone: dam}}
multicast: {{io: {{address: 239.192.1.1, members: [plc, log]}}}}
flows:
  - {{from: scada, to: plc, services: tcp/502}}
  - {{from: hmi, to: gate, services: udp/1, reply: false}}
  - {{from: scada, to: io, services: udp/2222, reply: false}}
"""
PLACES = ("domain", "dam", "core", "scada", "hmi", "plc")
CONTROLLER = "controller: admin\n"


def plant(domain, controller=CONTROLLER, **own):
    return PLANT.format(**dict.fromkeys(PLACES, domain) | own) + controller


def policy(text):
    return parse(text.encode(), "p.yaml", 0)


def bundles(domain):
    issuer = Issuer(domain)
    return {node: issuer.bundle(node) for node in domain.nodes}


def stage_at(bundle, address):
    return next((device.stage for device in bundle.devices if device.address == address), bundle.stage)


def losses(domain, choices):
    """Each way to lose a permitted packet, if every node may have any of its `choices` of bundle."""
    for receiver, sender in domain.grants:
        members = domain.groups[receiver].members if receiver in domain.groups else [domain.owners[receiver]]
        for member in members:
            (source,), (target,) = domain.holders(domain.owners[sender]), domain.holders(member)
            for first, router, last in product(choices[source], choices["core"], choices[target]):
                sends, receives = stage_at(first, sender), stage_at(last, domain.addresses[member][0])
                if sends == "enforce" or (sends == "tag" and receiver not in first.unready):
                    if receives == "observe":
                        yield f"{source} tags toward {member}"
                elif receives == "enforce":
                    yield f"{source} sends untagged to {member}"
                elif router.transit_stage == "enforce" and {sender, receiver}.isdisjoint(router.exempt):
                    yield f"{source} sends untagged through core"


def random_policy(draws):
    while True:
        try:
            return policy(plant(**{place: draws.choice(STAGES) for place in PLACES}))
        except PolicyError:
            continue


@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_bundles_loses_a_packet(seed):
    """Through policies that often change in mid-course, and with nodes left behind unless a step waits for them."""
    draws = random.Random(seed)
    domain = transitions.create(random_policy(draws))
    held = {node: [bundle] for node, bundle in bundles(domain).items()}
    for _ in range(15):
        domain = transitions.update(domain, random_policy(draws))
        for _ in range(draws.choice((1, 2, 3, 8))):
            # Lowering goes on without a silent node, and promises nothing to it.
            for node in domain.nodes if domain.rollout.lowering else {"core", *awaited(domain)}:
                held[node] = held[node][-1:]
            domain = transitions.step_stages(domain)
            for node, bundle in bundles(domain).items():
                held[node].append(bundle)
            assert not set(losses(domain, held))
    for _ in range(8):
        domain = transitions.step_stages(domain)
    assert not domain.rollout.moving


def test_the_simulation_sees_the_losses_of_a_jump():
    ends = [transitions.create(policy(plant(stage))) for stage in ("observe", "enforce")]
    found = set(losses(ends[0], {node: [bundles(end)[node] for end in ends] for node in ends[0].nodes}))
    assert {"scada tags toward plc", "scada sends untagged to plc", "scada sends untagged through core"} <= found


def test_a_roll_out_takes_four_steps_each_way():
    domain, seen = transitions.create(policy(plant("observe"))), []
    for goal in ("enforce", "observe"):
        domain = transitions.update(domain, policy(plant(goal)))
        while domain.rollout.moving:
            domain = transitions.step_stages(domain)
            seen.append(bundles(domain)["scada"].stage)
    assert seen == ["accept", "accept", "tag", "enforce", "tag", "accept", "accept", "observe"]


def test_raising_waits_only_for_those_concerned():
    domain = transitions.create(policy(plant("tag")))
    assert awaited(transitions.update(domain, policy(plant("tag", hmi="enforce")))) == {"hmi", "cell"}
    assert awaited(transitions.update(domain, policy(plant("tag", plc="enforce")))) == {"scada", "cell", "log"}
    assert awaited(transitions.update(domain, policy(plant("accept")))) == set()


def test_a_forwarder_waits_for_the_hosts_that_it_would_not_exempt():
    domain = transitions.create(policy(plant("enforce", core="tag")))
    assert awaited(transitions.update(domain, policy(plant("enforce")))) == {"scada", "hmi", "cell", "log"}


def test_what_bundles_say(operator):
    operator.apply(plant("enforce", dam="observe", scada="tag", hmi="tag", plc="tag"))
    scada, hmi, cell, core = map(operator.bundle, ("scada", "hmi", "cell", "core"))
    assert (scada.stage, scada.transit_stage, scada.exempt) == ("tag", "enforce", [])
    assert (scada.unready, hmi.unready) == ([bytes([239, 192, 1, 1])], [bytes([10, 0, 2, 22])])
    assert (cell.stage, [device.stage for device in cell.devices]) == ("observe", ["observe"] * 2 + ["tag"] * 2)
    assert core.transit_stage == "enforce" and len(core.exempt) == 7 and bytes([10, 0, 1, 5]) not in core.exempt


def test_a_forwarder_with_too_many_to_exempt_stays_at_tag(operator):
    hosts = "".join(f"  h{at}: {{addresses: {[f'10.1.{at}.{low}' for low in range(64)]}}}\n" for at in range(64))
    result = operator.apply(plant("tag", core="enforce").replace("hosts:\n", f"hosts:\n{hosts}"))
    assert any("so 'core' stays at 'tag'" in warning for warning in result["warnings"])
    assert (operator.bundle("core").transit_stage, operator.bundle("core").exempt) == ("tag", [])


def test_with_a_controller_only_newcomers_start_at_their_goal(operator):
    operator.apply(plant("observe"))
    later = plant("enforce").replace("hosts:", "hosts:\n  new: {addresses: 10.0.1.77}")
    assert [(one["name"], one["detail"]) for one in operator.apply(later)["changes"] if one["kind"] == "stage"] == [
        ("of the domain", "enforce (was observe)")
    ]
    assert [operator.bundle(node).stage for node in ("scada", "new")] == ["observe", "enforce"]
    assert operator.json("status")["stages"] == {
        "moving": True,
        "waiting_for": ["admin", "cell", "hmi", "log", "scada"],
    }
    assert "skips a stage" in " ".join(operator.apply(later, "--at-once")["warnings"])
    assert operator.bundle("scada").stage == "enforce" and not operator.json("status")["stages"]["moving"]


def test_without_a_controller_stages_hold_as_written(operator):
    operator.apply(plant("observe", ""))
    for stage, warned in (("accept", False), ("tag", False), ("observe", True)):
        assert ("skips a stage" in " ".join(operator.apply(plant(stage, ""))["warnings"])) == warned
        assert operator.bundle("scada").stage == stage


def step(times):
    for _ in range(times):
        with state_at("state").transaction(write=True) as state:
            old = state.require()
            state.save(old, transitions.step_stages(old), "stages")


@pytest.mark.parametrize(("lapsed", "stage"), [(False, "enforce"), (True, "observe")])
def test_after_a_trial_the_stages_go_on_from_where_the_nodes_are(operator, lapsed, stage):
    operator.apply(plant("observe"))
    operator.apply(plant("enforce"), "--confirm-within 1h")
    step(4)
    with state_at("state").transaction(write=True) as state:
        updates.undo(state, state.require(), "undo", lapsed)
    assert operator.bundle("scada").stage == stage


@pytest.mark.parametrize(("steps", "stage"), [(0, "observe"), (3, "tag"), (4, "enforce")])
def test_a_restore_finds_the_stages_where_they_were(operator, steps, stage):
    Path("passphrase").write_text("correct horse battery")
    operator.apply(plant("observe"))
    operator.json("backup -o backup --passphrase-file passphrase")
    operator.apply(plant("enforce"))
    step(steps)
    shutil.move("state", "lost")
    operator.json("restore backup --log lost/changes.log --passphrase-file passphrase")
    operator.apply(plant("enforce"))
    assert operator.bundle("scada").stage == stage


def test_an_issuer_that_follows_gives_what_a_new_one_does():
    domain = transitions.update(transitions.create(policy(plant("observe"))), policy(plant("enforce")))
    issuer = Issuer(domain)
    for _ in range(4):
        assert all(encode(issuer.bundle(node)) == encode(fresh) for node, fresh in bundles(domain).items())
        domain = transitions.request_rekey(transitions.step_stages(domain), "a test")
        assert issuer.can_follow(domain)
        issuer.follow(domain)
    assert not issuer.can_follow(transitions.distrust(domain, "cell", "a test", for_good=False))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (plant("enforce", hmi="accept"), 18, "'gate' is at 'enforce' and 'hmi' at 'accept'"),
        (plant("tag", plc="enforce", dam="observe"), 19, "untagged to 'io'"),
        (plant("tag").replace("{dam:", "{damm:"), 5, "no host is in the zone 'damm'; did you mean 'dam'?"),
        (plant("tag", core="enforced"), 7, "did you mean 'enforce'?"),
    ],
    ids=["flow", "group", "zone", "spelling"],
)
def test_errors(operator, text, line, message):
    error = operator.refusal(text)
    assert error.startswith(f"p.yaml:{line}: ") and message in error
