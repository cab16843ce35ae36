"""On a real-time kernel, one packet interrupts another anywhere. HOPPER_RACE_PACKETS makes each race longer."""

import os

import pytest

from lab import boot
from lab.rivals import Rivals
from support import ALL_SUITES

PACKETS = int(os.environ.get("HOPPER_RACE_PACKETS", 1500))
# One command may take two minutes.
LAP = 5000
SOURCES = 30


@pytest.fixture(scope="module")
def real_time():
    with boot.guest("rt", options="panic_on_warn=1") as machine:
        assert "PREEMPT_RT" in machine.root.run("uname -v")
        yield machine


@pytest.mark.parametrize(
    ("host", "crypto"),
    [pytest.param("bpf", "portable", marks=pytest.mark.platforms), ("bpf", "tuned"), ("module", "tuned")],
)
def test_no_packet_suffers_from_another(real_time, host, crypto):
    # The kernel's own AES, which is all that there is on ARM, keeps its key in a transform.
    if crypto == "tuned":
        real_time.root.run("modprobe hopper aesni=0")
    with real_time.scope():
        rivals, results = Rivals(real_time, sources=SOURCES), {}
        for suite in ALL_SUITES:
            rivals.load(suite, "--bpf" * (host == "bpf"), forwards=True)
            if not results:
                for node in rivals.nodes:
                    node.attach("eth0", "eth1", mode="xdpdrv")
                rivals.poll_in_threads()
            laps = [rivals.race(min(LAP, left)) for left in range(PACKETS, 0, -LAP)]
            results[suite] = [sum(column) for column in zip(*laps, strict=True)]
        print(f"\n{host}, {crypto}: sent, arrived and damaged: {results}")
        statuses = [node.show() for node in rivals.nodes]
    for status in statuses:
        assert status["host"]["datapath"] == host
        assert [one["crypto"] for one in status["forwarder"]["interfaces"]] == [crypto] * 2
        assert not {reason: count for reason, count in status["dropped"].items() if count}
    total, arrived, damaged = map(sum, zip(*results.values(), strict=True))
    assert total >= len(ALL_SUITES) * PACKETS and (arrived, damaged) == (total, 0)
    # The verifier and the host each count a packet.
    assert [sum(status[name] for status in statuses) for name in ("sent", "passed")] == [total, total + arrived]
