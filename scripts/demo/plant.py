"""The plant's cabling and keys."""

import json

from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import Machine, wait_until

ADDRESSES = {
    "admin": "10.0.1.5",
    "scada": "10.0.1.10",
    "historian": "10.0.1.20",
    "printer": "10.0.1.99",
    "sluice-cell": "10.0.2.2",
    "sluice-plc": "10.0.2.21",
    "level-sensor": "10.0.2.31",
}
# For each router: its network, its address on the foreign network, and the other's inside the link.
ROUTERS = {"main-router": (1, "198.51.100.1", "10.0.9.2"), "dam-router": (2, "198.51.100.2", "10.0.9.1")}
# The PLC runs nothing of ours.
NODES = (*ROUTERS, *(name for name in ADDRESSES if name != "sluice-plc"))


def mac_of(address: str) -> str:
    return "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))


class Plant:
    def __init__(self, machine: Machine, domain: Domain) -> None:
        machine.root.run("modprobe hopper")
        self.nodes = {name: machine.node(name) for name in (*ADDRESSES, *ROUTERS, "switches")}
        for node in self.nodes.values():
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        self._cable()
        enrolments = {name: domain.enrolment(name) for name in NODES}
        domain.move_to(self.nodes["admin"])
        self.fleet = Fleet(domain, self.nodes["admin"], self.nodes)
        self.fleet.start(CONTROLLER)
        for name, enrolment in enrolments.items():
            self.fleet.enrol(name, enrolment)
        for name, (_, _, other) in ROUTERS.items():
            self._await(name, "link sluice is up")
            self.nodes[name].ip(f"route add default via {other}")
        for name in NODES:
            self._await(name, "from the controller")

    def _await(self, name: str, words: str) -> None:
        if not wait_until(lambda: words in self.fleet.said(name)):
            raise RuntimeError(f"{name} has not said {words!r}:\n{self.fleet.said(name)}")

    def _cable(self) -> None:
        """The switches are plain bridges that check nothing."""
        switches, cell = self.nodes["switches"], self.nodes["sluice-cell"]
        switches.ip(*(f"link add name switch{number} up type bridge mcast_snooping 0" for number in (1, 2)))
        self.nodes["main-router"].connect("wan", self.nodes["dam-router"], "wan")
        ports = [(name, "eth0", address) for name, address in ADDRESSES.items()]
        ports += [(name, "lan", f"10.0.{network}.1") for name, (network, _, _) in ROUTERS.items()]
        for name, interface, address in ports:
            network, commands = address.split(".")[2], ["link set dev lo up"]
            near, port, master = (cell, "eth1", "br0") if name == "sluice-plc" else (switches, name, f"switch{network}")
            near.connect(port, self.nodes[name], interface, f"master {master}", f"address {mac_of(address)}")
            if name == "sluice-cell":
                commands += ["link add name br0 up type bridge mcast_snooping 0", "link set dev eth0 master br0"]
                interface = "br0"
            commands.append(f"address add {address}/24 dev {interface}")
            if name in ROUTERS:
                commands.append(f"address add {ROUTERS[name][1]}/24 dev wan")
                self.nodes[name].write("/proc/sys/net/ipv4/ip_forward", b"1")
            else:
                commands.append(f"route add default via 10.0.{network}.1")
            self.nodes[name].ip(*commands)

    def drops(self) -> dict[tuple[str, str], int]:
        """Of the nodes that an attack can reach, asked all at once."""
        names = [name for name in NODES if name not in ("admin", "printer", "level-sensor")]
        asked = {name: self.nodes[name].start("hopperctl show --json") for name in names}
        dropped = {name: json.loads(self.nodes[name].finish(pid)[1])["dropped"] for name, pid in asked.items()}
        return {(name, reason): count for name in names for reason, count in dropped[name].items() if count}
