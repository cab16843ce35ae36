"""One flow in two traffic classes, of which a switch holds one back.

sender ── switch ── host
"""

import socket

import pytest

from hopper.protocol import ANY_PORT
from lab.machine import wait_until
from support import A4, A_MAC, B4, B_MAC, SEALED, encode, epoch, flow, tagged, udp
from support.topology import Wire, without_ipv6
from support.upgrading import install, needs_the_release

SLOW, BULK = 300, 0x20
SLOW_CLASS = "dev eth0 parent 1: classid 1:2 htb quantum 1500"


def sender_behind_a_queue(wire):
    """A socket for each class. The slow class lets one packet go in a second."""
    switch, sender = wire.peer, without_ipv6(wire.peer.machine.node("sender"))
    switch.ip("link add name bridge up type bridge mcast_snooping 0")
    switch.ip("link set dev eth0 address 02:00:00:00:00:ee master bridge")
    switch.connect("sender", sender, "eth0", "master bridge", f"address {A_MAC}")
    sender.ip(f"address add {A4}/24 dev eth0", f"neighbour add {B4} lladdr {B_MAC} dev eth0")
    sender.load(encode(epoch(SEALED, addresses=[A4], flows=[flow(A4, B4, 17, 0, ANY_PORT)])))
    switch.run(
        f"tc qdisc add dev eth0 root handle 1: htb; tc class add {SLOW_CLASS} rate 1000bit burst 1 cburst 1;"
        f"tc filter add dev eth0 parent 1: protocol ip u32 match ip dsfield {BULK} 0xfc flowid 1:2"
    )
    slow, fast = sender.socket(A4), sender.socket(A4)
    slow.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, BULK)
    slow.setsockopt(socket.SOL_SOCKET, 32, 1 << 24)  # SO_SNDBUFFORCE, since it pays for what is queued
    return slow, fast


def overtake(wire, each, at_the_end):
    wire.load(SEALED)
    slow, fast = sender_behind_a_queue(wire)
    late, crowded = wire.host.socket(B4, port=5000), wire.host.socket(B4, port=5001)
    crowded.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    wire.tap.close()
    messages = [number.to_bytes(2) for number in range(SLOW)]
    for message in messages:
        slow.sendto(message, (B4, 5000))
        fast.send_all([b""] * each, (B4, 5001))
    fast.send_all([b""] * at_the_end, (B4, 5001))
    early = late.receive_all()
    assert len(early) < SLOW // 2

    wire.tap = wire.peer.tap("eth0")
    wire.peer.run(f"tc class change {SLOW_CLASS} rate 1gbit")
    assert early + late.receive_all(SLOW - len(early), 3) == messages
    assert wait_until(lambda: wire.keeper.show()["passed"] == SLOW * (1 + each) + at_the_end, 5)
    assert "replay" not in wire.keeper.drops()
    held = [frame for frame in wire.tap.receive_all() if frame[15] == BULK]
    assert len(held) > SLOW // 2
    assert (wire.judge(held), late.receive_all()) == ({"replay": len(held)}, [])


def test_300_slow_packets_arrive_once_after_10_000_fast_ones(wiring):
    overtake(wiring(), 0, 10_000)


@pytest.mark.parametrize("hosting", ["bpf"], indirect=True)
@pytest.mark.long
def test_so_do_300_that_are_spread_among_a_million(hosting):
    overtake(Wire(hosting), 3320, 4000)


def judge(wire, numbers):
    return wire.judge(tagged(udp(), sequence=number) for number in numbers)


def test_a_lossy_flow_forgets_its_oldest_holes_and_an_epoch_takes_its_own_along(wiring):
    wire = wiring()
    wire.load()
    # Each leaves 62 words with holes. A window has room for 1,280.
    arrived = range(1, 30 * 3968, 3968)
    assert judge(wire, arrived) == {"passed": 30}
    newest, oldest = [one + 1 for one in arrived[-19:]], [one + 1 for one in arrived[:7]]
    assert judge(wire, newest) == {"passed": 19}
    assert judge(wire, [*arrived, *newest, *oldest]) == {"replay": 30 + 19 + 7}

    wire.load(number=6)
    wire.load(options="--force")
    again = [arrived[-9] + 2, arrived[-1]]
    assert (judge(wire, again), judge(wire, again)) == ({"passed": 2}, {"replay": 2})


@needs_the_release
@pytest.mark.parametrize("hosting", ["bpf"], indirect=True)
def test_an_upgrade_keeps_the_windows_and_their_holes_count_from_then_on(hosting):
    wire = Wire(hosting)
    install(wire.host, released=True)
    wire.load()
    assert judge(wire, [1, 3]) == {"passed": 2}
    install(wire.host, released=False)
    wire.load()
    assert judge(wire, [4000, 8000, 2]) == {"passed": 3}
    assert judge(wire, [1, 2, 3]) == {"replay": 3}
