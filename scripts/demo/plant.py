"""The plant's cabling and keys."""

from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import Machine

ADDRESSES = {
    "admin": "10.0.1.5",
    "scada": "10.0.1.10",
    "historian": "10.0.1.20",
    "printer": "10.0.1.99",
    "sluice-plc": "10.0.2.21",
    "level-sensor": "10.0.2.31",
}
# For each router: its network, its address on the link to the other, and the other's.
ROUTERS = {"main-router": (1, "10.0.9.1", "10.0.9.2"), "dam-router": (2, "10.0.9.2", "10.0.9.1")}


def mac_of(address: str) -> str:
    return "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))


class Plant:
    def __init__(self, machine: Machine, domain: Domain) -> None:
        machine.root.run("modprobe hopper")
        self.nodes = {name: machine.node(name) for name in (*ADDRESSES, *ROUTERS, "switches")}
        for node in self.nodes.values():
            node.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1")
        self._cable()
        enrolments = {name: domain.enrolment(name) for name in (*ROUTERS, *ADDRESSES)}
        domain.move_to(self.nodes["admin"])
        self.fleet = Fleet(domain, self.nodes["admin"], self.nodes)
        for name, enrolment in enrolments.items():
            self.fleet.enrol(name, enrolment)
        self.fleet.start(CONTROLLER)

    def _cable(self) -> None:
        """The switches are plain bridges that check nothing."""
        switches = self.nodes["switches"]
        switches.ip(*(f"link add name switch{number} up type bridge mcast_snooping 0" for number in (1, 2)))
        self.nodes["main-router"].connect("link", self.nodes["dam-router"], "link")
        ports = [(name, "eth0", address) for name, address in ADDRESSES.items()]
        ports += [(name, "lan", f"10.0.{network}.1") for name, (network, _, _) in ROUTERS.items()]
        for name, interface, address in ports:
            network = address.split(".")[2]
            switches.connect(name, self.nodes[name], interface, f"master switch{network}", f"address {mac_of(address)}")
            commands = [f"address add {address}/24 dev {interface}"]
            if name in ROUTERS:
                _, ours, theirs = ROUTERS[name]
                commands += [f"address add {ours}/30 dev link", f"route add default via {theirs}"]
                self.nodes[name].write("/proc/sys/net/ipv4/ip_forward", b"1")
            else:
                commands.append(f"route add default via 10.0.{network}.1")
            self.nodes[name].ip("link set dev lo up", *commands)

    def drops(self) -> dict[tuple[str, str], int]:
        names = (*ADDRESSES, *ROUTERS)
        return {(name, reason): count for name in names for reason, count in self.nodes[name].drops().items()}
