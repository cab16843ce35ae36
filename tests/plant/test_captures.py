"""Real plant traffic under the policy that is learned from it, across a bridge that checks."""

import random
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import rdpcap

from hopper import layer, policy
from hopper.cli import main
from hopper.policy import channels
from hopper.protocol import HEADER_SIZE, REPLY, address_text
from lab import ROOT
from lab.domain import Domain
from support import flipped
from support.topology import bridge

CAPTURES = Path(ROOT).parent / "shared/captures"
# Places in an IPv4 frame with the default tag. A piece has eight more bytes before its payload.
SEAL, SEALED_PAYLOAD, PAYLOAD = range(50, 66), 86, 70


@pytest.mark.parametrize("suite", ["siphash-chacha20", "aes-sha256"])
@pytest.mark.parametrize(
    ("name", "client", "server", "port", "count"),
    [
        ("modbus", "192.168.23.200", "192.168.23.30", 502, 3030),
        ("s7", "192.168.23.200", "192.168.23.30", 102, 242),
        ("opcua", "192.168.0.43", "192.168.0.48", 51210, 392),
    ],
)
def test_every_packet_crosses_and_none_with_a_bit_changed(native, tmp_path, name, client, server, port, count, suite):
    if not CAPTURES.is_dir():
        pytest.skip("the captures are not part of the project, and ../shared/captures is absent")
    capture, file = str(CAPTURES / f"{name}.pcapng"), tmp_path / "learned.yaml"
    assert main(["learn", capture, "-o", str(file)]) == main(["check", str(file)]) == 0
    learned = policy.load(file)
    grants = {tuple(map(address_text, pair)): channels.describe(granted) for pair, granted in learned.grants.items()}
    assert grants == {(server, client): f"tcp/{port}", (client, server): f"tcp/{port} reply"}

    text = file.read_text().replace("siphash-chacha20", suite)
    domain = Domain(tmp_path, text + "forwarders: {bridge: {class: bridges}}")
    secrets = {address_text(host.addresses[0]): domain.secrets_of(host.name) for host in learned.hosts.values()}
    middle, near, far = bridge(native)
    middle.load(domain.bundle("bridge"))
    packets, frames = rdpcap(capture), []
    assert len(packets) == count

    for packet in packets:
        held, flags = secrets[packet[IP].src], REPLY if packet[TCP].sport == port else 0
        arguments = packet, held.parameters, held.flows[layer.flow_of(packet, flags)]
        header = {"epoch": held.number, "flags": flags, "sequence": len(frames) + 1}
        if packet[IP].len + HEADER_SIZE + held.parameters.tag_length <= 1500:
            frames.append(layer.tag(*arguments, **header))
        else:
            frames += layer.tag_fragments(*arguments, mtu=1500, identification=packet[IP].id, **header)

    # In the sealed suite a forwarder checks the seal, and only the receiver checks the payload.
    chance, is_sealed = random.Random(name), held.parameters.sealed
    for frame in frames[::10] if is_sealed else ():
        receiver = [secrets[address_text(frame[30:34])]]
        assert layer.receive(frame, receiver) is None
        assert layer.receive(flipped(frame, chance.randrange(SEALED_PAYLOAD + 8, len(frame))), receiver) == "bad_seal"
    for start in range(0, len(frames), 100):
        batch = frames[start : start + 100]
        places = [chance.choice(SEAL if is_sealed else range(PAYLOAD, len(frame))) for frame in batch]
        damaged = [flipped(frame, at, 1 << chance.randrange(8)) for frame, at in zip(batch, places, strict=True)]
        near.send_all(damaged + batch)
        assert far.receive_all(len(batch)) == batch
    assert middle.show()["passed"] == sum(middle.drops().values()) == len(frames)
