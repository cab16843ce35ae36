"""Permitted traffic and forgeries, while keys change and nodes restart, for HOPPER_SOAK_SECONDS."""

import collections
import itertools
import os
import random
import re
import time

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from hopper import layer
from hopper.protocol import ANY_PORT, flow_keys
from lab import traffic
from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support import CRASH, flipped, packed
from support.sites import ACROSS, CRYPTO, FAR, HOSTS, NEAR, POLICY, Site, cabled
from support.topology import without_ipv6

SECONDS = int(os.environ.get("HOPPER_SOAK_SECONDS", 0))
# The policy permits this port, and only the forger sends to it.
BAIT = 5999
FORGER_MAC, PLC_MAC = "02:00:00:00:00:66", "02:00:00:00:00:21"
# The default drain, and a host that can reboot with no steady traffic of its own.
SOAKED = POLICY.replace(", drain: 0.05s", "").replace("[plc, historian]", "[plc, historian, sensor]")
# Every flow encrypted, and floods of recorded packets cut at the router.
SECRET = SOAKED.replace("tcp/502]}", "tcp/502], encrypt: true}").replace("10.0.9.1}", "10.0.9.1, replay: limit}")
SEALED = "crypto: {suite: siphash-chacha20}"
POLICIES = [SOAKED + SEALED, SECRET + SEALED, *(f"{SOAKED}crypto: {crypto}" for crypto in CRYPTO), SECRET + SEALED]
PATHS = ACROSS, FAR, ("scada", "sensor")
# KiB by which the end may differ from the middle.
SLACK = {CONTROLLER: 1024, "sensor": 64, "hosts' kernel": 1024, "router's maps": 0}


class Forger:
    """Has a tap on each side of the router, and the router's own keys."""

    def __init__(self, site, native):
        self.site, self.sent, self.chance, self.taps = site, 0, random.Random(1), []
        node = without_ipv6(native.node("forger"))
        for side in (0, 1):
            site.cables.connect(f"forger{side}", node, f"eth{side}", f"master switch{side}")
            self.taps.append(node.tap(f"eth{side}", 0))
        self.router_mac = site.nodes["router"].run("ip -br link show near").split()[2]
        self.overheard = site.cables.tap("tap1")

    def forge(self, held, mac, roots):
        plain = Ether(src=FORGER_MAC, dst=mac) / IP(src=HOSTS["scada"], dst=HOSTS["plc"]) / UDP(dport=BAIT) / b"open"
        guessed = [roots.get(index) or self.chance.randbytes(16) for index in range(held.parameters.keys)]
        keys = flow_keys(held.parameters.suite, guessed, layer.flow_of(plain, ANY_PORT))
        numbers = [self.chance.getrandbits(63) for _ in range(4)]
        header = {"epoch": held.number % 128, "flags": ANY_PORT}
        return [bytes(plain)] + [layer.tag(bytes(plain), held.parameters, keys, sequence=n, **header) for n in numbers]

    def attack(self):
        """Guesses at the router, its keys to get past it, and replays, changes and guesses beside the PLC."""
        held = self.site.domain.secrets_of("router")
        to_plc = [frame for frame in self.overheard.receive_all() if frame[:6] == packed(PLC_MAC)]
        replays = [frame[:6] + packed(FORGER_MAC) + frame[12:] for frame in to_plc[-40:] if frame[23] == 253]
        replays += [flipped(frame, -1) for frame in replays[-4:]]
        for tap, frames, rate in (
            (self.taps[0], self.forge(held, self.router_mac, {}), 20_000),
            (self.taps[0], self.forge(held, self.router_mac, held.root_keys), 300),
            (self.taps[1], self.forge(held, PLC_MAC, {}) + replays, 300),
        ):
            self.sent += tap.node.machine.call(traffic.flood, tap.handle, frames, rate, 0.5)


def reboot(site, name):
    """It is off the network while it has no keys, as under its unit."""
    node = site.nodes[name]
    site.kill(name)
    node.run(f"ip link set dev eth0 down; {CRASH}")
    site.start(name)
    node.ip("link set dev eth0 up", "route replace default via 10.0.1.1")
    assert wait_until(site.are_current)
    source, sink = site.datagrams(*NEAR)
    source.send(b"back")
    assert sink.recv(9) == b"back"
    for one in (source, sink):
        one.close()


def memory(site):
    kernel = re.findall(r"(?:SUnreclaim|VmallocUsed|Percpu): +(\d+)", site.guest.root.read("/proc/meminfo").decode())
    maps = re.findall(r"name hopper.*\n.*memlock (\d+)B", site.nodes["router"].run("bpftool map show"))
    used = {name: site.memory(name) for name in (CONTROLLER, "sensor")}
    return used | {"hosts' kernel": sum(map(int, kernel)), "router's maps": sum(map(int, maps)) >> 10}


@pytest.mark.skipif(not SECONDS, reason="the soak takes an hour: run 'make soak'")
def test_nothing_is_lost_or_forged_and_memory_stays_flat(native_machine, tmp_path):
    with cabled(native_machine) as machines:
        site = Site(machines, tmp_path, SOAKED)
        forger, bait = Forger(site, native_machine), site.nodes["plc"].socket(HOSTS["plc"], port=BAIT)
        start, done, samples = time.monotonic(), collections.Counter(), []
        policies = itertools.cycle(POLICIES)
        victims = itertools.cycle(["router", "scada", CONTROLLER, "plc", "historian"])
        with site.losing_nothing(*PATHS):
            while (progress := (time.monotonic() - start) / SECONDS) < 1:
                done["rekeys"] += 1
                if done["rekeys"] % 10:
                    site.domain.run("rekey")
                else:
                    site.domain.apply(next(policies))
                victim = next(victims) if done["rekeys"] % 3 == 0 else None
                # A restart would hide a leak, so the controller gets none after the first quarter.
                if victim == "historian":
                    done["reboots"] += 1
                    reboot(site, victim)
                elif victim and (victim != CONTROLLER or progress < 0.25):
                    done["restarts"] += 1
                    site.kill(victim)
                    site.start(victim)
                forger.attack()
                site.domain.run("status", "--wait", "3m")
                assert bait.receive_all() == []
                if done["rekeys"] % 5 == 0:
                    samples.append(memory(site))
        drops = site.drops()
    print(f"\n{dict(done)}; {site.delivered:,} messages delivered; {forger.sent:,} forged; {drops}")
    assert {
        ("router", "bad_tag"),
        *(("plc", why) for why in ("bad_tag", "bad_seal", "replay", "untagged")),
    } <= drops.keys()
    quarter = len(samples) // 4
    growth = {}
    for name in SLACK:
        # The least of a quarter, since buffers and dead objects come and go.
        middle, end = (
            min(one[name] for one in some) for some in (samples[-2 * quarter : -quarter], samples[-quarter:])
        )
        print(f"{name}: {middle:,} KiB in the third quarter, {end:,} in the last")
        growth[name] = end - middle
    assert all(growth[name] <= slack for name, slack in SLACK.items()), growth
