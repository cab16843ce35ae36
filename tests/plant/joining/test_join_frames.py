"""A frame of joining reaches a node that the policy concerns, and never gets past it."""

import pytest

from support import A_MAC, B_MAC, encode, epoch, packed
from support.joining import ASK, JOIN_TYPE, join_frame
from support.topology import Cell, Wire, bridge

ASKING = join_frame(ASK)


def frames(body=ASKING, source=A_MAC):
    start = packed(source) + JOIN_TYPE.to_bytes(2)
    return [to + start + body for to in (b"\xff" * 6, packed(B_MAC), packed(A_MAC))]


def joins_in(tap):
    return [frame[14:] for frame in tap.receive_all(patience=0.2) if frame[12:14] == JOIN_TYPE.to_bytes(2)]


def test_a_bridge_takes_them_itself_and_forwards_none(native):
    middle, near, far = bridge(native)
    own = middle.tap("near", JOIN_TYPE)
    for serial, rate in enumerate((0, 100), 1):
        middle.load(encode(epoch(held=(0, 1)), serial=serial, join_rate=rate))
        near.send_all(frames() + frames(b"\2HOPX" + ASKING[5:]) + frames(ASKING[:4]))
        assert not joins_in(far) and joins_in(own) == [ASKING] * 3 * bool(rate)
    assert (middle.show()["admitted"], middle.drops()["untagged"]) == (3, 15)


def test_a_delegate_takes_them_from_outside_and_passes_none_either_way(native):
    cell = Cell(native)
    device, own = cell.host.tap("eth0"), cell.keeper.tap("outside", JOIN_TYPE)
    cell.load(settings={"join_rate": 100})
    cell.tap.send_all(frames())
    assert joins_in(own) == [ASKING] * 3 and not joins_in(device)
    device.send_all(frames(source=B_MAC) + frames(source="02:00:00:00:00:77"))
    assert not joins_in(cell.tap)
    own.send_all(frames(source="02:00:00:00:00:dd")[:1])
    assert joins_in(cell.tap) == [ASKING]


@pytest.mark.parametrize("hosting", ["6.12", "bpf"], indirect=True)
def test_a_host_in_ethernet_mode_has_them_only_by_its_bundle(hosting):
    wire = Wire(hosting)
    wire.addresses.append(B_MAC)
    own = wire.host.tap("eth0", JOIN_TYPE)
    for serial, rate in enumerate((0, 100), 1):
        wire.load(serial=serial, settings={"join_rate": rate})
        wire.tap.send_all(frames()[:2])
        assert joins_in(own) == [ASKING] * 2 * bool(rate)
    own.send_all(frames(source=B_MAC)[:1])
    assert joins_in(wire.tap) == [ASKING]
