"""Whom the controller invites to a new address, with no network."""

import struct
from dataclasses import replace

import pytest

from hopper.control.wire import Sender
from support import packed
from support.offline_controller import record, running

POLICY = """\
version: 1
domain: plant
controller: admin
hosts:
  admin: {addresses: 10.0.1.5}
  plc: {addresses: 10.0.1.10}
flows: {from: admin, to: plc, services: tcp/502}
"""
OLD, NEW = packed("10.0.1.10"), packed("10.0.1.11")
CONTROL_EPOCH = record(2, struct.pack(">I??", 1, 1, 1))
ABILITIES = record(9, struct.pack(">BQ", 0b1110, 2**33 - 2) + b"0.2.0")
LINUX, FIRMWARE = (ABILITIES + record(10, struct.pack(">IIIHHB", 1 << 26, size, 0, 0, 0, 0)) for size in (0, 1 << 16))


@pytest.fixture
def controller(operator, monkeypatch):
    operator.apply(POLICY)
    operator.json("enrol plc")
    with running(monkeypatch) as controller:
        yield controller


def move(operator, controller, abilities=LINUX):
    (peer,) = controller.server._fleet.peers.values()
    peer.line.sender = Sender(OLD, 129)
    controller.hear("plc", more=CONTROL_EPOCH + abilities)
    operator.apply(POLICY.replace("10.0.1.10", "10.0.1.11"))
    controller.tick()


def addressed(controller, tries=1):
    """The addresses that are invited, and those that are called, in so many tries."""
    channel = controller.server._channel
    channel.reset_mock()
    for _ in range(tries):
        controller.now += 31
        controller.server._fleet.work(controller.now)
    called = {place.address for call in channel.call.call_args_list for place in call.args[1]}
    return {call.args[1].address for call in channel.invite.call_args_list}, called


@pytest.mark.parametrize(
    ("abilities", "invited"), [(LINUX, {NEW}), (FIRMWARE, set()), (b"", set())], ids=["linux", "firmware", "0.1.0"]
)
def test_only_the_new_address_is_invited_and_the_old_one_is_soon_left_alone(operator, controller, abilities, invited):
    move(operator, controller, abilities)
    assert addressed(controller, 8) == (invited, {OLD, NEW})
    assert addressed(controller) == (invited, {NEW})
    controller.tick()
    assert "plc: it was last heard at its old address 10.0.1.10" in operator.run("status --state state").out


def test_a_revoked_node_is_not_invited(operator, controller):
    move(operator, controller)
    operator.json("revoke plc")
    controller.tick()
    assert addressed(controller, 10) == (set(), set())


def test_a_restored_state_invites_nobody_until_the_nodes_have_had_their_say(operator, controller):
    move(operator, controller)
    issuer = controller.server._issuer
    issuer.follow(replace(issuer.domain, unverified=True))
    assert addressed(controller, 10)[0] == set()
    issuer.follow(replace(issuer.domain, unverified=False))
    controller.server._fleet.follow(issuer)
    assert addressed(controller)[0] == {NEW}
