"""Relays, and the links that dial them."""

from dataclasses import replace
from pathlib import Path

import pytest

from hopper.bundle import UNLIMITED, BundleError, Enrolment, Link, decode, encode
from hopper.domain.abilities import FIRST_RELEASE
from hopper.state import state_at, versions

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
hosts: {admin: {addresses: 10.0.1.5}}
forwarders: {main: {address: 10.0.1.1}, dam: {}, well: {}}
relays:
  hub: {address: 198.51.100.9, port: 5000}
links:
  sluice:
    relay: hub
    id: 1
    ends: {main: {inner: 10.0.9.1/30}, dam: {inner: 10.0.9.2/30}}
  weir: {relay: hub, id: 2, ends: {main: {inner: 10.0.9.5/30}, well: {inner: 10.0.9.6/30}}}
flows: []
"""
HUB = bytes([198, 51, 100, 9])


@pytest.fixture
def op(operator):
    operator.apply(POLICY)
    return operator


def keys(bundle):
    return [key for epoch in bundle.epochs + bundle.control for key in epoch.relay_keys.values()]


def test_each_end_dials_the_relay_with_a_key_of_its_own(op):
    main, dam, well = map(op.bundle, ("main", "dam", "well"))
    assert dam.links == [Link("sluice", "vxlan", 0, 1, 5000, 1418, bytes(4), HUB, "", bytes([10, 0, 9, 2]), 30)]
    assert (dam.legacy["udp/5000"], main.legacy_senders) == (UNLIMITED, {"udp/5000": [HUB]})
    assert len({*keys(main), *keys(dam), *keys(well)}) == 4 and not keys(op.bundle("admin"))
    op.run("enrol dam --state state -o out")
    assert keys(decode(Enrolment.decode(Path("out").read_bytes()).bundle)) == keys(dam)


def test_only_new_control_keys_change_an_ends_key_and_nothing_changes_the_relays(op):
    hub, before = op.bundle("hub"), keys(op.bundle("dam"))
    assert (hub.epochs, hub.control, hub.links, hub.relay.address, hub.relay.port) == ([], [], [], HUB, 5000)
    op.json("rekey")
    assert keys(op.bundle("dam")) == before
    op.json("replace dam -o out")
    assert keys(op.bundle("dam"))[0] == before[0] != keys(op.bundle("dam"))[1]
    op.json("revoke well")
    assert op.bundle("hub").relay == hub.relay
    op.apply(POLICY.replace("hub", "hub-2"))
    assert op.bundle("hub-2").relay.secret != hub.relay.secret and before[0] not in keys(op.bundle("dam"))


def test_with_no_controller_the_data_epochs_have_the_keys(operator):
    operator.apply(POLICY.replace("controller: admin\n", ""))
    operator.json("rekey")
    assert len(set(keys(operator.bundle("dam")))) == 2


def test_a_relays_bundle_with_an_epoch_is_no_bundle(op):
    with pytest.raises(BundleError, match="a relay has the keys"):
        decode(encode(replace(op.bundle("hub"), epochs=op.bundle("dam").epochs)))


@pytest.mark.parametrize("command", ["enrol", "spare", "revoke", "replace"])
def test_a_relay_follows_no_controller(op, command):
    assert "'hub' is a relay" in op.run(f"{command} hub --state state", 1).err


def test_the_first_release_reads_neither_an_ends_bundle_nor_the_state(op):
    domain = state_at(Path("state")).read()
    lacking = {node: FIRST_RELEASE.lacks([], domain.features(node)) for node in domain.nodes}
    assert lacking == {"admin": [], "main": ["relay"], "dam": ["relay"], "well": ["relay"]}
    assert versions.version_of(domain) > versions.FIRST_VERSION


def test_apply_tells_what_changes(op):
    Path("p.yaml").write_text(POLICY.replace("5000", "5001"))
    said = op.run("apply p.yaml --state state").out
    assert "198.51.100.9, port 5001" in said and "dam through hub" in said


@pytest.mark.parametrize(
    ("old", "new", "warnings"),
    [
        ("5000", "5001", {"needs a new bundle", "interrupts"}),
        ("198.51.100.9", "198.51.100.10", {"interrupts"}),
        ("hub", "hub-2", {"interrupts"}),
        ("controller: admin\n", "", {"will refuse"}),
        ("[arp]", "[arp, dhcp]", set()),
    ],
)
def test_apply_says_what_is_left_to_do_by_hand(op, old, new, warnings):
    Path("p.yaml").write_text(POLICY.replace(old, new))
    said = op.run("apply p.yaml --state state").err
    assert {words for words in ("needs a new bundle", "interrupts", "will refuse") if words in said} == warnings


def test_a_relays_name_is_suggested(op):
    assert "did you mean 'hub'" in op.run("bundle hubb --state state -o out", 1).err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("relay: hub\n", "relay: hib\n", "unknown relay 'hib'; did you mean 'hub'"),
        ("id: 1", "kind: l2tp", "only vxlan"),
        ("id: 1", "port: 4000", "move 'port' to 'hub'"),
        ("{inner: 10.0.9.2/30}", "{address: 203.0.113.7}", "remove its 'address'"),
        (" relay: hub\n    id: 1\n    ends: {main: {inner", " ends: {main: {inner", "or give the link a 'relay'"),
        ("relays:\n", "relays:\n  admin: {address: 192.0.2.1}\n", "can be nothing else"),
        ("relays:\n", "relays:\n  twin: {address: 198.51.100.9, port: 5000}\n", "one address and port"),
        ("address: 198.51.100.9, ", "", "no 'address' for the ends to dial"),
        ("5000", "443", "1024"),
    ],
)
def test_a_mistake_is_named_once(operator, old, new, words):
    assert words in operator.refusal(POLICY.replace(old, new))
