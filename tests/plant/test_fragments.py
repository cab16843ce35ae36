"""A host in BPF tags a datagram fragment by fragment, and its keys may change between two of them."""

from support.topology import Plant
from support.upgrading import losing_nothing

POLICY = """\
version: 1
domain: plant
hosts: {client: {addresses: 10.0.1.10}, server: {addresses: 10.0.2.21}}
forwarders: {router: {class: routers}}
legacy: [arp, nd, mld]
crypto: {suite: %s}
flows: [{from: client, to: server, services: [udp/5000], encrypt: %s}]
"""


def test_no_datagram_is_parted_by_a_change_of_suite_and_encryption(native, tmp_path):
    plant = Plant(native, tmp_path, POLICY % ("aes-sha256", False))
    source, sink = plant.client.socket(Plant.CLIENT[0]), plant.server.socket(Plant.SERVER[0], port=5000)
    source.connect(sink.getsockname())
    source.send(b"so that ARP is through")
    assert sink.recv(100)
    plant.domain.apply(POLICY % ("siphash-chacha20", True))
    plant.load()
    plant.domain.run("rekey")
    # At this size and rate, the sender is nearly always in the middle of a datagram.
    with losing_nothing(native, {bytes(30000): [(source, sink)]}, plant.drops, interval=0.0005):
        plant.load("client")
    assert plant.client.show()["host"]["encrypted_flows"]
