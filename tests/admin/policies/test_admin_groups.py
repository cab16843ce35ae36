"""Multicast and broadcast groups."""

from itertools import permutations

import pytest

from hopper.keys import subsets
from hopper.protocol import REPLY, Flow, Parameters, receiver_keys

POLICY = """\
version: 1
domain: plant
legacy: [arp, igmp]
delegates: {a: {inside: eth1, outside: eth0}, b: {inside: eth1, outside: eth0}}
hosts:
  scada: {addresses: 10.0.1.10}
  one: {addresses: 10.0.2.1, groups: plcs}
  two: {addresses: 10.0.2.2, groups: plcs, via: [a, b]}
multicast:
  io: {address: 239.192.1.1, members: [plcs]}
flows:
  - {from: scada, to: io, services: [udp/2222]}
"""
IO, SCADA = bytes([239, 192, 1, 1]), bytes([10, 0, 1, 10])


@pytest.fixture
def op(operator):
    operator.apply(POLICY)
    return operator


def with_members(count):
    more = "".join(f"  h{at}: {{addresses: 10.0.3.{at + 1}, groups: plcs}}\n" for at in range(count))
    return POLICY.replace("hosts:\n", f"hosts:\n{more}")


def least_private(shares):
    return min(len(set(one) - set(other)) for one, other in permutations(shares, 2))


@pytest.mark.parametrize(
    ("macs", "size", "count", "distance"),
    [(10, 2, 2, 5), (10, 2, 3, 3), (10, 2, 26, 2), (10, 4, 252, 1), (3, 4, 3, 1), (16, 1, 14, 4), (32, 2, 600, 2)],
)
def test_shares_keep_their_distance(macs, size, count, distance):
    shares = subsets.draw(Parameters(macs=macs, mac_bytes=size), [str(at) for at in range(count)], False)
    assert {len(share) for share in shares.values()} == {(macs + 1) // 2}
    assert least_private(shares.values()) >= distance


def test_shares_are_shuffled():
    assert len({tuple(subsets.draw(Parameters(), "ab", False)["a"]) for _ in range(20)}) > 1


def test_each_holder_has_its_own_half_of_the_keys(op):
    roots = [bytes.fromhex(key) for key in op.json("keys --reveal")["epochs"][0]["root_keys"]]
    shares = [op.epochs(node)[0].groups[IO] for node in ("one", "a", "b")]
    keys = set(enumerate(receiver_keys("aes-sha256", roots, IO)))
    assert least_private(shares) >= 3 and all(len(share) == 5 and share.items() <= keys for share in shares)
    assert op.epochs("one")[0].groups[IO] == shares[0] and op.epochs("scada")[0].groups == {}


def test_replies_are_unicast(op):
    assert list(op.epochs("scada")[0].flows) == [Flow(IO, SCADA, 17, 2222, 0)]
    assert list(op.epochs("b")[0].flows) == [Flow(SCADA, bytes([10, 0, 2, 2]), 17, 2222, REPLY)]


def test_a_late_member_fits_in_without_a_rekey(op):
    before = op.epochs("one")[0].groups
    assert op.apply(with_members(2))["rekey"]["step"] is None and op.epochs("one")[0].groups == before
    assert least_private([op.epochs(node)[0].groups[IO] for node in ("one", "a", "b", "h0", "h1")]) >= 2


def test_a_late_member_that_does_not_fit_starts_a_rekey(operator):
    # Four MACs of two bytes have room for one pair of halves, and the first member keeps its half.
    small = POLICY.replace(", via: [a, b]", "") + "crypto: {macs: 4}"
    operator.apply(small)
    swapped = small.replace("10.0.2.1, groups: plcs", "10.0.2.1").replace("10.0.1.10", "10.0.1.10, groups: plcs")
    assert "group io has no keys left for a new member" in operator.apply(swapped)["rekey_started"]
    assert [IO in epoch.groups for epoch in operator.epochs("scada")] == [False, True]


@pytest.mark.parametrize("command", ["revoke one", "replace one", "revoke two", "revoke a", "replace b"])
def test_distrusting_a_member_starts_a_rekey(operator, command):
    operator.apply(POLICY.replace("2222]", "2222], reply: false"))
    assert operator.json(command)["rekey"]["step"] == "learn"


def test_a_member_that_leaves_gets_no_more_keys(op):
    assert "a member left its group" in op.apply(POLICY.replace("[plcs]", "[two]"))["rekey_started"]
    assert [epoch.groups for epoch in op.epochs("one")] == [{}, {}]


def test_a_revoked_flow_reaches_every_holder(op):
    assert op.json("revoke scada")["reach"] == {"io": "udp/2222"}
    assert [op.epochs(node)[0].revoked for node in ("one", "a", "b")] == [[Flow(IO, SCADA, 17, 2222, 0)]] * 3


def test_the_remedies_for_too_many_members_work(operator):
    crowded = with_members(40)
    error = operator.refusal(crowded)
    assert "43 nodes hold keys of 'io'" in error and "'forgeable: true'" in error
    for remedy in error.partition("under crypto set ")[2].partition(",")[0].split(" or "):
        assert operator.check(f"{crowded}crypto: {{{remedy}}}")["ok"]


def test_a_forgeable_group_gives_all_keys_until_it_is_not(operator):
    operator.apply(POLICY.replace("[plcs]", "[plcs], forgeable: true"))
    assert operator.apply(POLICY)["rekey_started"] == ["a group is no longer forgeable"]
    assert [len(epoch.groups[IO]) for epoch in operator.epochs("one")] == [10, 5]


@pytest.mark.parametrize("address", [(10, 0, 2, 255), (255, 255, 255, 255)])
def test_every_node_knows_a_broadcast_address(operator, address):
    operator.apply(POLICY.replace("address: 239.192.1.1", f"broadcast: {'.'.join(map(str, address))}"))
    assert operator.bundle("scada").broadcasts == list(operator.epochs("one")[0].groups) == [bytes(address)]


def test_a_group_mac_address(operator):
    text = POLICY.replace("239.192.1.1", "01-0C-CD-01-00-01").replace("udp/2222", "goose")
    for at, address in enumerate(("10.0.1.10", "10.0.2.1", "10.0.2.2")):
        text = text.replace(address, f"{address}, mac: 02000000000{at}")
    operator.apply(text)
    assert [(flow.receiver.hex(), flow.port) for flow in operator.epochs("scada")[0].flows] == [
        ("010ccd010001", 0x88B8)
    ]
    assert [flow.receiver.hex() for flow in operator.epochs("one")[0].flows] == ["020000000000"]


def test_tests_can_name_a_group(operator):
    test = POLICY + "tests: {from: scada, to: io, service: udp/2222, expect: %s}"
    assert operator.check(test % "allow")["tests"] == 1
    assert "narrow the flow on line 12" in operator.refusal(test % "deny")
    reply = POLICY.replace("udp/2222", "ping") + "tests: {from: one, to: scada, service: icmp/0, expect: deny}"
    assert "narrow the flow on line 12" in operator.refusal(reply)


def test_a_warning_where_nobody_can_join(operator):
    (warning,) = operator.check(POLICY.replace(", igmp", ""))["warnings"]
    assert warning.startswith("p.yaml:10: warning: no legacy rule admits 'igmp'")


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("from: scada, to: io", "from: io, to: scada", 12, "'io' is a multicast group, which can only receive"),
        ("239.192.1.1", "10.0.2.255", 10, "write 'broadcast' in place of 'address'"),
        ("239.192.1.1", "02:00:00:00:00:01", 10, "is no multicast address"),
        ("address: 239", "broadcast: 239", 10, "is no IPv4 broadcast address"),
        ("address: 239.192.1.1, ", "", 10, "either 'address' or 'broadcast'"),
        ("239.192.1.1", "ff15::1", 10, "'one' has no IPv6 address"),
        ("[plcs]", "[plsc]", 10, "did you mean 'plcs'?"),
        ("multicast:", "multicast:\n  plcs: {address: 239.1.1.1, members: one}", 10, "has the name of the group"),
        ("multicast:", "multicast:\n  x: {address: 239.192.1.1, members: one}", 11, "already belongs to 'x'"),
        (
            "multicast:",
            "multicast:" + "".join(f"\n  b{at}: {{broadcast: 10.1.{at}.255, members: one}}" for at in range(33)),
            10,
            "33 broadcast addresses",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(operator, old, new, line, message):
    error = operator.refusal(POLICY.replace(old, new))
    assert error.startswith(f"p.yaml:{line}: ") and message in error
