"""An address that moves between the halves of a redundant pair."""

import pytest

from support import SERIES
from support.cells import Floor, mac_of
from support.outskirts import refusal, talks

FLOATING, PLC = "10.0.0.12", "10.0.0.21"
POLICY = """\
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
legacy: [arp]
delegates:
  cell: {inside: "to-*", outside: outside, isolate: true}
hosts:
  a: {addresses: 10.0.0.10, PLACE_A}
  b: {addresses: 10.0.0.11, PLACE_B}
  c: {addresses: 10.0.0.13, via: cell, port: to-c}
  scada: {addresses: 10.0.0.12, shared_by: [a, b]}
  plc: {addresses: 10.0.0.21}
flows:
  - {from: scada, to: plc, services: [udp/502]}
  - {from: plc, to: scada, services: [udp/162]}
"""


@pytest.mark.parametrize(
    ("hosting", "behind"), [(SERIES[-1], "switch"), ("bpf", "switch"), ("bpf", "cell")], indirect=["hosting"]
)
def test_each_half_sends_in_turn_and_revoking_one_spares_the_other(hosting, tmp_path, behind):
    policy = POLICY
    for half in "ab":
        policy = policy.replace(f", PLACE_{half.upper()}", f", via: cell, port: to-{half}" * (behind == "cell"))
    floor = Floor(hosting, tmp_path, policy)
    keepers = [floor.delegate("cell") and "cell"] if behind == "cell" else ["a", "b"]
    a, b = floor.host("a", "10.0.0.10", behind=behind), floor.host("b", "10.0.0.11", behind=behind)
    plc = floor.host("plc", PLC)
    floor.load("plc", *keepers)

    def move_to(holder, *others):
        for other in others:
            other.attempt(f"ip address del {FLOATING}/32 dev eth0")
        holder.ip(f"address add {FLOATING}/32 dev eth0")
        plc.ip("neighbour flush all")

    def works(holder):
        return talks(holder, FLOATING, plc, PLC, 502) and talks(plc, PLC, holder, FLOATING, 162)

    for holder, other in ((a, b), (b, a), (a, b)):
        move_to(holder, other)
        assert works(holder)
    assert not floor.drops("plc", *keepers)
    assert not any(floor.nodes[name].show()["faults"] for name in keepers)

    move_to(b, a)
    floor.domain.run("revoke", "a")
    staying = ["plc", *set(keepers) - {"a"}]
    for step in range(3):
        for name in staying:
            floor.load(name)
            assert works(b)
        if step < 2:
            floor.domain.run("rekey")
    a.ip(f"address add {FLOATING}/32 dev eth0", f"neighbour replace {PLC} lladdr {mac_of('plc')} dev eth0")
    judge, reason = (floor.nodes["cell"], "no_flow") if behind == "cell" else (plc, "unknown_epoch")
    assert refusal(judge, a, FLOATING, plc, PLC, 502) == {reason}
    assert works(b)
