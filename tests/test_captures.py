"""Real plant traffic, tagged with a real domain's keys, across a bridge that checks."""

import random
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import rdpcap

from hopper import layer
from hopper.protocol import REPLY
from lab import ROOT
from lab.domain import Domain
from support import flipped
from topology import bridge

CAPTURES = Path(ROOT).parent / "shared/captures"
POLICY = """
version: 1
domain: capture
hosts:
  client: {{addresses: [{client}]}}
  server: {{addresses: [{server}]}}
forwarders: {{bridge: {{class: bridges}}}}
flows: [{{from: client, to: server, services: [tcp/{port}]}}]
"""


@pytest.mark.parametrize(
    ("name", "client", "server", "port", "count"),
    [
        ("modbus", "192.168.23.200", "192.168.23.30", 502, 3030),
        ("s7", "192.168.23.200", "192.168.23.30", 102, 242),
        ("opcua", "192.168.0.43", "192.168.0.48", 51210, 392),
    ],
)
def test_every_packet_crosses_and_none_with_a_bit_changed(native, tmp_path, name, client, server, port, count):
    if not CAPTURES.is_dir():
        pytest.skip("the captures are not part of the project, and ../shared/captures is absent")
    domain = Domain(tmp_path, POLICY.format(client=client, server=server, port=port))
    secrets = {client: domain.secrets_of("client"), server: domain.secrets_of("server")}
    middle, near, far = bridge(native)
    middle.load(domain.bundle("bridge"))
    packets, frames = rdpcap(str(CAPTURES / f"{name}.pcapng")), []
    assert len(packets) == count

    for packet in packets:
        held, flags = secrets[packet[IP].src], REPLY if packet[TCP].sport == port else 0
        arguments = packet, held.parameters, held.flows[layer.flow_of(packet, flags)]
        header = {"epoch": held.number, "flags": flags, "sequence": len(frames) + 1}
        if packet[IP].len + 36 <= 1500:
            frames.append(layer.tag(*arguments, **header))
        else:
            frames += layer.tag_fragments(*arguments, mtu=1500, identification=packet[IP].id, **header)

    chance = random.Random(name)
    for start in range(0, len(frames), 100):
        batch = frames[start : start + 100]
        damaged = [flipped(frame, chance.randrange(70, len(frame)), 1 << chance.randrange(8)) for frame in batch]
        near.send_all(damaged + batch)
        assert far.receive_all(len(batch)) == batch
    assert middle.show()["passed"] == sum(middle.drops().values()) == len(frames)
