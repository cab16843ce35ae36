"""Every state on the way to and from encryption, with real keys: no possible mix of bundles loses a packet."""

import random
from dataclasses import replace
from itertools import product

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from hopper import frames
from hopper.bundle import decode, encode
from hopper.domain import transitions
from hopper.domain.issuer import Issuer
from hopper.domain.model import Trial
from hopper.policy import parse
from hopper.protocol import ANY_PORT, ENCRYPTED, REPLY
from hopper.state import recovery
from support import packed

AES, SEALED = "aes-sha256", "siphash-chacha20"
PLANT = """\
version: 1
domain: plant
controller: scada
stage: {stage}
crypto: {{suite: {suite}, macs: 4, mac_bytes: 4}}
forwarders: {{core: {{address: 10.0.0.9}}}}
hosts:
  scada: {{addresses: 10.0.0.1, mac: 020000000001}}
  plc: {{addresses: 10.0.0.2, mac: 020000000002}}
  log: {{addresses: 10.0.0.3}}
multicast: {{io: {{address: 239.0.0.1, members: [plc, log]}}}}
flows:
  - {{from: scada, to: plc, services: [{service}, profinet], encrypt: {encrypt}}}
  - {{from: scada, to: io, services: udp/2222, reply: false, encrypt: {encrypt}}}
  - {{from: scada, to: log, services: udp/514}}
"""


def packet(sender, receiver, transport):
    return bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src=sender, dst=receiver) / transport)


REQUEST = packet("10.0.0.1", "10.0.0.2", TCP(sport=40000, dport=502))
# Sender, receiver and frame. The flows of all but the last have `encrypt`.
TRAFFIC = [
    ("scada", "plc", REQUEST),
    ("plc", "scada", packet("10.0.0.2", "10.0.0.1", TCP(sport=502, dport=40000))),
    ("scada", "plc", REQUEST[:12] + b"\x88\x92cyclic"),
    ("scada", "log", packet("10.0.0.1", "239.0.0.1", UDP(sport=2222, dport=2222))),
    ("scada", "log", packet("10.0.0.1", "10.0.0.3", UDP(sport=40000, dport=514))),
]


def policy(suite=SEALED, encrypt=False, stage="enforce", service="tcp/502"):
    return parse(PLANT.format(suite=suite, encrypt=encrypt, stage=stage, service=service).encode(), "p.yaml", 0)


def sent(bundle, frame):
    """As a node tags it: encrypted flows first, then the sending epoch first, then by rising flags."""
    is_ip = frame[12:14] == b"\x08\x00"
    flow_of, tag = (frames.flow_of, frames.tag) if is_ip else (frames.ethernet_flow_of, frames.tag_ethernet)
    epochs = sorted(bundle.epochs, key=lambda epoch: not epoch.send)
    for form, epoch, flags in product((ENCRYPTED, 0), epochs, (0, REPLY, ANY_PORT, REPLY | ANY_PORT)):
        if keys := epoch.flows.get(flow_of(frame, form | flags)):
            return tag(frame, epoch.parameters, keys, epoch=epoch.number % 128, flags=form | flags)
    return None


def is_encrypted(frame):
    return bool(frames.claim_of(frame)[1].flags & ENCRYPTED)


def at_router(bundle, frame):
    return frames.verify(frame, {epoch.number % 128: (epoch.parameters, epoch.root_keys) for epoch in bundle.epochs})


def losses(states):
    """Each way to lose a permitted packet, if every node may have its bundle of any of these states."""
    for sender, receiver, plain in TRAFFIC:
        for frame in {sent(state[sender], plain) for state in states}:
            if not frame:
                yield f"{sender} has no keys"
                continue
            for state in states:
                yield from filter(
                    None, (at_router(state["core"], frame), frames.receive(frame, state[receiver].epochs))
                )
                if is_encrypted(frame) and state[receiver].stage == "observe":
                    yield f"{receiver} is not ready"


class Plant:
    """A controller's view: a step waits for all nodes, and an `apply` waits for none."""

    def __init__(self, first):
        self.issuer, self.held = Issuer(transitions.create(first)), []
        self.take(self.domain)

    @property
    def domain(self):
        return self.issuer.domain

    def take(self, domain):
        if self.issuer.can_follow(domain):
            self.issuer.follow(domain)
        else:
            self.issuer = Issuer(domain)
        self.held.append({node: decode(encode(self.issuer.bundle(node))) for node in domain.nodes})
        assert not set(losses(self.held))

    def apply(self, new, trial=None):
        self.take(transitions.update(self.domain, new, trial))

    def step(self):
        self.held, domain = self.held[-1:], self.domain
        is_rekeying = not domain.trial and (domain.step or not domain.rollout.moving)
        self.take(transitions.advance(domain)[0] if is_rekeying else transitions.step_stages(domain))

    def settle(self):
        while not self.domain.settled or self.domain.rollout.moving:
            self.step()

    def encrypts(self):
        *secret, other = (is_encrypted(sent(self.held[-1][sender], frame)) for sender, _, frame in TRAFFIC)
        assert len(set(secret)) == 1 and not other
        return secret[0]


STATES = [(AES, False), (SEALED, False), (SEALED, True)]


@pytest.mark.parametrize(("first", "second", "third"), list(product(STATES, repeat=3)), ids=str)
@pytest.mark.parametrize("steps", range(3))
def test_any_two_changes_any_number_of_steps_apart(first, second, third, steps):
    plant = Plant(policy(*first))
    plant.apply(policy(*second))
    for _ in range(steps):
        plant.step()
    plant.apply(policy(*third))
    plant.settle()
    assert plant.encrypts() == third[1] and plant.domain.epochs[0].parameters.suite == third[0]
    assert not any(epoch.revoked for bundle in plant.held[-1].values() for epoch in bundle.epochs)


@pytest.mark.parametrize("seed", range(10))
def test_long_walks_with_stages_ports_and_trials(seed):
    draws = random.Random(seed)

    def draw():
        stage, service = (
            draws.choice(["observe", "accept", "tag", "enforce", "enforce"]),
            draws.choice(["tcp/502", "tcp/any"]),
        )
        return policy(*draws.choice([*STATES, STATES[-1]]), stage, service)

    plant = Plant(last := draw())
    for _ in range(10):
        if plant.domain.settled and draws.random() < 0.4:
            plant.apply(draw(), Trial(0, b""))
            plant.apply(last)
        else:
            plant.apply(last := draw())
        for _ in range(draws.choice((1, 2, 3, 7))):
            plant.step()


def test_when_encryption_begins_and_ends():
    plant = Plant(policy(AES))
    plant.apply(policy(SEALED, True))
    assert not plant.encrypts()
    plant.step()
    assert plant.encrypts()
    plant.settle()
    for wanted in (False, True):
        plant.apply(policy(SEALED, wanted))
        assert plant.encrypts() == wanted and plant.domain.step == "learn"
        plant.settle()
    plant.apply(policy(SEALED, True, "observe"))
    seen = []
    while plant.domain.rollout.moving:
        plant.step()
        seen.append((plant.held[-1]["plc"].stage, plant.encrypts()))
    assert seen == [("tag", True), ("accept", False), ("accept", False), ("observe", False)]


@pytest.mark.parametrize("beside", ["", "  - {from: log, to: plc, services: tcp/any}\n"])
def test_a_new_encrypted_flow_waits_for_the_switch_and_never_starts_in_clear(beside):
    text = PLANT.format(suite=SEALED, encrypt=True, stage="enforce", service="tcp/502")
    text += "  - {from: log, to: plc, services: tcp/102, encrypt: true}\n" + beside
    request, plant = packet("10.0.0.3", "10.0.0.2", TCP(sport=40000, dport=102)), Plant(policy(AES))
    reply = packet("10.0.0.2", "10.0.0.3", TCP(sport=102, dport=40000))
    for later in ("", "  - {from: scada, to: log, services: udp/515}\n"):
        plant.apply(parse((text + later).encode(), "p.yaml", 0))
        assert (sent(plant.held[-1]["log"], request), sent(plant.held[-1]["plc"], reply)) == (None, None)
    plant.step()
    assert is_encrypted(sent(plant.held[-1]["log"], request)) and is_encrypted(sent(plant.held[-1]["plc"], reply))


def test_the_model_sees_the_loss_that_early_keys_would_cause():
    plant = Plant(policy(AES))
    plant.apply(policy(SEALED, True))
    before, learning = plant.held
    plant.step()
    early = replace(learning["scada"], epochs=[learning["scada"].epochs[0], plant.held[-1]["scada"].epochs[1]])
    assert set(losses([before, learning | {"scada": early}])) == {"unknown_epoch"}


@pytest.mark.parametrize("forms", [(True,), (True, False), (False, True)])
@pytest.mark.parametrize("stage", ["accept", "enforce"])
def test_a_flow_that_leaves_is_revoked_in_each_form_that_was_issued(forms, stage):
    plant = Plant(policy(SEALED, forms[0], stage))
    plant.apply(policy(SEALED, forms[-1], stage))
    recorded = {sent(state["scada"], REQUEST) for state in plant.held}
    gone = transitions.update(plant.domain, policy(SEALED, forms[-1], stage, "tcp/503"))
    epochs = decode(encode(Issuer(gone).bundle("plc"))).epochs
    assert {frames.receive(frame, epochs) for frame in recorded} == {"revoked"}


def test_nodes_climb_to_a_restored_state_that_encrypts():
    """They keep their own epoch beside the new one, as nodes do that were cut off."""
    plant = Plant(policy(SEALED))
    (old,) = plant.held
    restored = recovery.begin(transitions.update(plant.domain, policy(SEALED, True)))
    issuer = Issuer(recovery.finish(restored))
    goal, states = issuer.domain.sending, [old]
    for numbers, sending in (((1, goal), 1), ((1, goal), goal), ((goal,), goal)):
        states.append({node: decode(encode(issuer.bundle(node, numbers, sending))) for node in old})
        for node, bundle in states[-1].items():
            bundle.epochs[:0] = [replace(old[node].epochs[0], send=send) for send in bundle.kept.values()]
        assert not set(losses(states[-2:]))
        assert is_encrypted(sent(states[-1]["scada"], REQUEST)) == (sending == goal)


def test_forwarders_never_hold_the_seal_s_keys_and_every_member_does():
    plant = Plant(policy(SEALED, True))
    (epoch,), (held,) = plant.domain.epochs, plant.held
    assert len(epoch.root_keys) == 6 and len(plant.domain.control.epochs[0].root_keys) == 6
    secret = [*epoch.root_keys[4:], *plant.domain.control.epochs[0].root_keys[4:]]
    assert not any(key in encode(bundle) for key in secret for bundle in held.values())
    assert all({4, 5} < held[node].epochs[0].groups[packed("239.0.0.1")].keys() for node in ("plc", "log"))
