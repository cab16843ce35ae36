"""Addresses on their way out of a network."""

from hopper.bundle import decode, encode
from hopper.domain import Trial, transitions
from hopper.domain.encryption import Readiness
from hopper.domain.issuer import Issuer
from hopper.policy import parse
from hopper.protocol import ENCRYPTED
from support import packed

ENGINEER, TRIAL = packed("10.8.1.5"), Trial(1e12, b"earlier")


def policy(hosts="", networks="", flows=""):
    text = f"""\
version: 1
domain: plant
crypto: {{suite: siphash-chacha20}}
delegates: {{edge: {{inside: wan0, outside: eth0}}}}
hosts: {{scada: {{addresses: 10.0.1.10}}, {hosts}}}
networks: {{office: {{prefixes: 10.8.0.0/16, via: edge}}, {networks}}}
flows: [{{from: office, to: scada, services: tcp/4840}}, {flows}]
"""
    return parse(text.encode(), "p.yaml", 0)


def listed(name):
    return f"{name}: {{addresses: 10.8.1.5, via: edge}}"


def bundle(domain, node):
    return decode(encode(Issuer(domain).bundle(node)))


def test_its_encrypted_flow_waits_for_the_switch_and_is_reported_until_then():
    secret = policy(listed("eng"), flows="{from: eng, to: scada, services: tcp/4840, encrypt: true}")
    domain = transitions.update(transitions.create(policy()), secret)
    for has_switched in (False, True):
        for node in ("edge", "scada"):
            flags = [flow.flags & ENCRYPTED for epoch in bundle(domain, node).epochs for flow in epoch.flows]
            assert any(flags) == has_switched
        gaps = {gap[:2] for gap in Readiness.of_domain(domain).gaps(domain.encrypted)}
        assert gaps == (set() if has_switched else {("eng", "scada"), ("scada", "eng")})
        domain, _ = transitions.advance(domain)


def test_a_revoked_address_is_freed_only_by_a_trial_that_is_confirmed():
    revoked = transitions.distrust(transitions.create(policy(listed("eng"))), "eng", "stolen", for_good=True)
    for before in (revoked, transitions.update(revoked, policy())):
        trying = transitions.update(before, policy(listed("new")), TRIAL)
        assert ENGINEER in transitions.update(trying, policy()).barred
        assert not transitions.confirm(trying).barred


def test_a_revoked_network_does_not_pass_as_the_one_around_it():
    guests = policy(networks="guests: {prefixes: [10.8.5.0/24, 10.9.0.0/24], via: edge}")
    domain = transitions.update(transitions.create(policy()), guests)
    devices = [one.address for one in bundle(transitions.distrust(domain, "guests", "", True), "edge").devices]
    assert packed("10.9.0.0/24") in devices and packed("10.8.5.0/24") not in devices
