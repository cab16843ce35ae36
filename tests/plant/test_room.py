"""What `apply` takes for a node's room is what the node really has."""

import pytest

from hopper.bundle import decode
from hopper.domain.abilities import Room
from hopper.domain.room import Needs
from hopper.state import state_at
from lab.domain import Domain
from lab.fleet import CONTROLLER
from support.cortex_m import Board
from support.segment import POLICY, Segment


def many(sender, count):
    ranges = ", ".join(f"udp/{first + 1}-{min(first + 1000, count)}" for first in range(0, count, 1000))
    return f"  - {{from: {sender}, to: scada, services: [{ranges}], reply: false}}\n"


def test_a_delegate_rekeys_with_the_most_flows_that_apply_accepts(native, tmp_path):
    policy = "crypto: {macs: 2, mac_bytes: 4}\n" + POLICY
    segment = Segment(native, tmp_path, policy, ["cell"]).follow()
    for count in (41000, 32766):
        with pytest.raises(RuntimeError, match=r"cell needs 1\d\d,\d\d\d entries .* and has 131,072; narrow"):
            segment.domain.apply(policy + many("plc", count))
    segment.kill(CONTROLLER)
    segment.kill("cell")
    segment.domain.apply(policy + many("plc", 32765))
    segment.domain.run("rekey")
    # The table is fullest while one bundle of two epochs replaces another.
    bundle = segment.domain.bundle("cell")
    for _ in range(2):
        segment.nodes["cell"].load(bundle)
    assert [epoch["epoch"] for epoch in segment.nodes["cell"].show()["epochs"]] == [1, 2]


@pytest.mark.parametrize("crypto", ["{}", "{suite: siphash-chacha20}"])
def test_firmware_loads_two_epochs_of_what_fits_its_reported_room(tmp_path, crypto):
    board, policy = Board(), f"crypto: {crypto}\n{POLICY}"
    room, domain = Room(*board.room()), Domain(tmp_path, policy)
    state = state_at(domain.state)

    def loads(count):
        """Whether it is said to fit, and whether it does."""
        domain.apply(policy + many("laptop", count))
        fits = not [one for one in Needs(state.read()).overflows("laptop", room) if one.limit == "memory"]
        while len(state.read().epochs) == 1 or len(state.read().control.epochs) == 1:
            domain.run("rekey", "--control")
        bundle = domain.bundle("laptop")
        assert len(decode(bundle).epochs) == 2
        return fits, not board.take_file(bundle)

    first = (room.memory - 3000) // 500
    outcomes = []
    while not outcomes or outcomes[-1][1]:
        outcomes.append(loads(first + len(outcomes)))
    assert outcomes[0] == (True, True) and (True, False) not in outcomes
    # Room is kept for the longest note, which is as much as one flow.
    assert outcomes.count((False, True)) <= 1
