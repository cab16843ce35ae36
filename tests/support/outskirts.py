"""A floor with a gateway to foreign networks."""

import contextlib
import socket

from lab.machine import wait_until
from support.cells import Floor, mac_of

HEAD = "version: 1\ndomain: plant\ncrypto: {suite: siphash-chacha20}\n"
# Any address of a foreign network is the far machine's own.
FOREIGN = ("10.8.0.0/16", "10.9.0.0/16", "8.0.0.0/8", "fd00:8::/48")
# What a socket needs to bind to one of those.
_FREE_BIND = "echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind"


class Outskirts(Floor):
    """far ── edge ── switch. The gateway routes between `wan0` and `outside`."""

    def __init__(self, machine, folder, policy):
        super().__init__(machine, folder, HEAD + policy, ipv6=True)
        self.edge, self.far = self.node("edge"), self.node("far")
        self.switch.connect("edge", self.edge, "outside", "master bridge", f"address {mac_of('edge')}")
        self.edge.connect("wan0", self.far, "eth0", f"address {mac_of('wan0')}")
        self.edge.ip(
            *(f"address add {address} dev outside" for address in ("10.0.0.254/24", "fd00::fe/64")),
            *(f"address add {address} dev wan0" for address in ("192.168.0.1/24", "fd00:f::1/64")),
            *(f"route add {net} via {'fd00:f::2' if ':' in net else '192.168.0.2'}" for net in FOREIGN),
        )
        self.edge.run("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        self.far.ip(
            "link set dev lo up",
            *(f"address add {address} dev eth0" for address in ("192.168.0.2/24", "fd00:f::2/64")),
            *(f"route add default via {gateway}" for gateway in ("192.168.0.1", "fd00:f::1")),
            *(f"route add local {net} dev lo" for net in FOREIGN),
        )
        self.far.run(_FREE_BIND)

    def host(self, name, *addresses, behind="switch"):
        made = super().host(name, *addresses, behind=behind)
        made.ip(*(f"route add default via {'fd00::fe' if ':' in at else '10.0.0.254'}" for at in addresses))
        return made

    def masquerade(self, port):
        chain = f"chain out {{ type nat hook postrouting priority 100; oifname {port} masquerade; }}"
        self.edge.run(f"nft 'table ip nat {{ {chain}; }}'")


def offer(source, payload, address):
    """A host with the module refuses at once what has no flow."""
    with contextlib.suppress(PermissionError):
        source.sendto(payload, address)


def talks(client, source, server, target, port, size=1):
    """Whether a datagram gets to the server, and its answer back."""
    near, far, payload = client.socket(source), server.socket(target, port=port), bytes(size)
    try:
        near.sendto(payload, (target, port))
        far.sendto(*far.recvfrom(1 << 16))
        return near.recv(1 << 16) == payload
    except TimeoutError:
        return False
    finally:
        near.close()
        far.close()


def refusal(keeper, client, source, server, target, port, source_port=0):
    """The reasons for which `keeper` drops a datagram, which must not arrive."""
    near, far = client.socket(source, port=source_port), server.socket(target, port=port)
    try:
        return dropped(keeper, lambda: offer(near, b"refused", (target, port)), far)
    finally:
        near.close()
        far.close()


def dropped(keeper, send, *sinks):
    before = keeper.drops()
    send()
    assert wait_until(lambda: keeper.drops() != before, 20)
    assert [sink.receive_all() for sink in sinks] == [[]] * len(sinks)
    return {reason for reason, count in keeper.drops().items() if count != before.get(reason)}


def streams(client, source, server, target, port):
    """Whether bulk TCP gets through, both ways."""
    listener = server.socket(target, socket.SOCK_STREAM, port)
    listener.listen()
    near = client.socket(source, socket.SOCK_STREAM)
    near.connect((target, port))
    far = listener.accept()
    listener.close()
    return near.stream_to(far, 100_000) and far.stream_to(near, 100_000)
