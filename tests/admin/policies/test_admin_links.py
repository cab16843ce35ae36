"""Site links."""

from pathlib import Path

import pytest

from hopper.bundle import UNLIMITED, Enrolment, Link, decode

POLICY = """\
version: 1
domain: plant
controller: admin
legacy: [arp]
hosts: {admin: {addresses: 10.0.1.5}}
forwarders: {main: {address: 10.0.1.1}, dam: {}, other: {address: 10.0.1.2}}
links:
  sluice:
    kind: vxlan
    ends:
      main: {address: 198.51.100.1, inner: 10.0.9.1/30}
      dam: {address: 203.0.113.7, inner: 10.0.9.2/30}
flows: []
"""
MAIN, DAM = bytes([198, 51, 100, 1]), bytes([203, 0, 113, 7])


@pytest.fixture
def op(operator):
    operator.apply(POLICY)
    return operator


def keys(bundle):
    return [key for epoch in bundle.epochs + bundle.control for key in epoch.link_keys.values()]


def test_each_end_gets_the_link_and_a_rule_for_the_other(op):
    main, dam, other = map(op.bundle, ("main", "dam", "other"))
    identifier = main.links[0].identifier
    assert main.links == [Link("sluice", "vxlan", 1, identifier, 4789, 1418, MAIN, DAM, "", bytes([10, 0, 9, 1]), 30)]
    assert (dam.links[0].end, dam.links[0].remote, dam.source) == (0, MAIN, bytes([10, 0, 9, 2]))
    assert (main.legacy, main.legacy_senders) == ({"arp": 100, "udp/4789": UNLIMITED}, {"udp/4789": [DAM]})
    assert (other.links, keys(other), other.legacy, other.mtu) == ([], [], {"arp": 100}, 1418)


def test_every_epoch_has_a_key_of_its_own(op):
    op.json("rekey --control")
    assert keys(op.bundle("main")) == keys(op.bundle("dam")) and len(set(keys(op.bundle("dam")))) == 4


def test_an_enrolment_can_bring_the_link_up(op):
    inside = decode(Enrolment.decode(Path(op.json("enrol dam")["files"]["dam"]).read_bytes()).bundle)
    assert inside.links == op.bundle("dam").links and keys(inside) == keys(op.bundle("main"))[1:]


@pytest.mark.parametrize(
    ("edits", "port", "inside", "domain"),
    [
        ({"vxlan": "l2tp"}, 1701, 1418, 1418),
        ({"inner: 10.0.9.1/30": "bridge: br0"}, 4789, 1414, 1414),
        ({"198.51.100.1": "2001:db8::1", "203.0.113.7": "2001:db8::2"}, 4789, 1398, 1398),
        ({"vxlan": "vxlan\n    mtu: 9000\n    port: 4790"}, 4790, 8918, 1500),
        ({"flows": "mtu: 1300\nflows"}, 4789, 1418, 1300),
    ],
)
def test_ports_and_mtus(operator, edits, port, inside, domain):
    text = POLICY
    for old, new in edits.items():
        text = text.replace(old, new)
    operator.apply(text)
    main = operator.bundle("main")
    assert (main.links[0].port, main.links[0].mtu, main.mtu) == (port, inside, domain)


def test_the_order_of_the_ends_means_nothing(op):
    lines = POLICY.splitlines()
    lines[10], lines[11] = lines[11], lines[10]
    assert not op.apply("\n".join(lines))["changed"]


def test_another_end_starts_both_rekeys(op):
    assert op.apply(POLICY.replace("      main:", "      other:"))["rekey_started"] == ["a link's end changed"]
    assert keys(op.bundle("main")) == [] and len(set(keys(op.bundle("other")))) == 4


def test_replacing_an_end_starts_both_rekeys(op):
    assert op.json("revoke dam --dry-run")["links"] == ["sluice"]
    op.json("replace dam")
    assert len(set(keys(op.bundle("main")))) == 4


SECOND = (
    "links:\n  x: {%s, ends: {main: {address: 198.51.100.1}, other: {address: 198.51.100.2}}}\n  sluice:\n    id: 7"
)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("sluice", "sluice-number-2", 8, "shorten it to 13 bytes"),
        ("vxlan", "vxlna", 9, "did you mean 'vxlan'?"),
        ("      dam:", "      # dam:", 8, "has 1 ends"),
        ("      dam:", "      admin:", 12, "'admin' is none"),
        ("address: 203.0.113.7, ", "", 12, "has no 'address'"),
        ("203.0.113.7", "2001:db8::2", 8, "two addresses of one family"),
        ("10.0.9.2/30", "10.0.9.1/30", 8, "the same 'inner'"),
        ("10.0.9.2/30", "10.0.9.2/30, bridge: br0", 12, "keep one"),
        ("kind: vxlan", "id: 16777216", 9, "from 1 to 16777215"),
        ("kind: vxlan", "mtu: 600", 9, "from 658 to"),
        ("flows", "mtu: 1500\nflows", 13, "link 'sluice' carries 1418"),
        ("links:\n  sluice:", SECOND % "id: 7", 9, "have the id 7"),
        ("links:\n  sluice:", SECOND % "kind: l2tp, port: 4789", 9, "share port 4789 at 'main'"),
        ("[arp]", str([f"ether/0x900{at}" for at in range(8)]), 4, "counting its links"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(operator, old, new, line, message):
    error = operator.refusal(POLICY.replace(old, new))
    assert error.startswith(f"p.yaml:{line}: ") and message in error
