"""A host's counters, as hopperd gives them to a controller that the test plays."""

import itertools
import signal
import socket
import sys

import pytest
from scapy.layers.inet import IP, TCP

from hopper.bundle import FlowRange
from hopper.control import messages
from hopper.state.flows.counters import RECEIVED, SENT, read_name
from lab import boot, traffic
from support import A4, B4, B6, ETHER, epoch, flipped, flow, in_one_guest, packed, tagged, udp
from support.control import Controller, control_epoch, controlled, enrolment
from support.topology import Wire

HOST = {"addresses": [packed(B4), packed(B6)], "control": [control_epoch(held=())]}


class Host:
    def __init__(self, machine):
        self.wire, self._serials, self._numbers = Wire(machine), itertools.count(1), itertools.count(1)
        self.wire.host.load(enrolment(**HOST))
        self.controller = Controller(self.wire.tap)
        self.start()

    def start(self):
        self.daemon = self.wire.host.start("hopperd", ready="loaded")
        self.controller.welcome()
        assert self.controller.report().takes_polls

    def offer(self, *epochs, **settings):
        assert not self.controller.offer(controlled(*epochs, serial=next(self._serials), **HOST | settings)).problem

    def poll(self, *fields):
        self.controller.send(messages.poll(number := next(self._numbers), *fields))
        while True:
            answer = messages.parse(self.controller.association.open(self.controller.receive()) or b"")
            if isinstance(answer, messages.Counts) and answer.number == number:
                return answer

    def read(self, after=None):
        """The last part of a reading, and the counters of all its parts."""
        parts = [self.poll(*((after.mark, after.reading) if after else (0, 0)))]
        while (last := parts[-1]).next_place:
            since = after.reading if after and after.mark == last.mark else 0
            parts.append(self.poll(last.mark, since, last.reading, last.next_place))
        found = [(read_name(name), (packets, size)) for part in parts for name, packets, size in part.counters]
        assert len(found) == len(dict(found))
        return last, dict(found)


@in_one_guest
def test_a_reading_has_what_has_passed_since_the_one_before(hosting):
    host, outward = Host(hosting), flow(B4, A4, 17, 9)
    host.offer(epoch(addresses=[B4], flows=[outward]), stage="accept")
    first = [tagged(udp(dport=port)) for port in range(1000, 1700)]
    assert host.wire.judge([*first, first[0], flipped(tagged(udp(), sequence=2), -1)])["passed"] == 700
    source = host.wire.host.socket(B4)
    source.send_all([b"untagged"] * 600, (A4, 9))
    host.wire.tap.receive_all(600)
    wanted = {(flow(A4, B4, 17, port), RECEIVED): (1, 15) for port in range(1000, 1700)} | {
        (outward, SENT): (600, 9600)
    }
    before, found = host.read()
    assert (found, before.was_lax) == (wanted, True)

    host.offer(epoch(number=6, addresses=[B4], flows=[outward]))
    source.sendto(b"tagged", (A4, 9))
    host.wire.judge([tagged(bytes(ETHER / IP(src=A4, dst=B4) / TCP(dport=502) / b"write"), epoch=6)])
    news = {(outward, SENT): (601, 9614), (flow(A4, B4, 6, 502), RECEIVED): (1, 25)}
    # As after an answer that was lost.
    assert host.read(before)[1] == news
    latest, found = host.read(before)
    assert (found, latest.mark) == (news, before.mark)
    idle, found = host.read(latest)
    assert (found, idle.was_lax, idle.was_open, idle.missed) == ({}, False, False, 0)

    host.wire.host.finish(host.daemon, signal.SIGKILL)
    host.start()
    again, found = host.read(idle)
    assert (found, again.mark) == (wanted | news, before.mark)
    assert again.reading > idle.reading


RIVAL = """\
import os, socket, sys, time
os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-int(sys.argv[1])]])
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(int(sys.argv[2])))
source = socket.socket(type=socket.SOCK_DGRAM)
for number in range(3000):
    source.sendto(b"race", ("192.0.2.1", 1000 + number // 300))
    number % 8 or time.sleep(0.0005)
"""


@pytest.mark.long
@pytest.mark.parametrize("datapath", ["module", "bpf"])
def test_senders_that_interrupt_each_other_on_two_cpus_lose_no_count(datapath):
    flows = [flow(B4, A4, 17, port) for port in range(1000, 1010)]
    with boot.guest("rt", cpus=2, options="panic_on_warn=1" + " modprobe.blacklist=hopper" * (datapath == "bpf")) as rt:
        host = Host(rt)
        host.offer(epoch(addresses=[B4], flows=flows))
        node = host.wire.host
        host.wire.tap.close()
        node.write("/var/lib/rival.py", RIVAL.encode())
        places = [(1, 10), (1, 20), (0, 10), (0, 20)]
        rivals = [node.start(f"{sys.executable} -S /var/lib/rival.py {cpu} {priority}") for cpu, priority in places]
        assert [node.finish(pid) for pid in rivals] == [(0, "")] * 4
        host.controller.tap = host.wire.peer.tap("eth0")
        assert node.show()["host"]["datapath"] == datapath
        assert host.read()[1] == {(one, SENT): (1200, 14400) for one in flows}


@pytest.mark.long
@in_one_guest
def test_a_full_table_says_so_and_starts_again_with_the_next_bundle(hosting):
    host = Host(hosting)
    ranges = [FlowRange(flow(B4, A4, protocol, 1), 65535) for protocol in (6, 17)]
    host.offer(epoch(addresses=[B4]), unmanaged=ranges)
    host.wire.tap.close()
    source = host.wire.host.socket(B4)
    hosting.call(traffic.scan, source.handle, A4)
    for port in (1, 2, 3):
        client = host.wire.host.socket(B4, socket.SOCK_STREAM)
        client.setblocking(False)
        client.connect_ex((A4, port))
        client.close()
    host.controller.tap = host.wire.peer.tap("eth0")
    full, found = host.read()
    assert len(found) + full.missed == 65535 + 3 and 40_000 < len(found) <= 65536

    host.offer(epoch(addresses=[B4]), unmanaged=ranges)
    source.sendto(b"", (A4, 9))
    fresh, found = host.read(full)
    assert (found, fresh.missed, fresh.mark == full.mark) == ({(flow(B4, A4, 17, 9), SENT): (1, 8)}, 0, False)
