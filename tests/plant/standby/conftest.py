"""Two controllers on one database, with keepalived as we ship it.

database ─┬─ one ─┬─ switch ── router ─┬─ scada
          └─ two ─┘                    ├─ laptop
                                       └─ plc
"""

import contextlib
import signal
import time
from pathlib import Path

import pytest

from lab import ROOT, postgres
from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.topology import without_ipv6
from support.upgrading import losing_nothing

HOSTS = {"scada": "10.0.1.10", "plc": "10.0.2.21", "laptop": "10.0.3.7"}
POLICY = f"""\
version: 1
domain: plant
controller: {{host: admin, patience: 10m, drain: 0.2s}}
legacy: [arp]
hosts:
  admin: {{addresses: 10.0.9.5}}
{"".join(f"  {name}: {{addresses: {address}}}{chr(10)}" for name, address in HOSTS.items())}
forwarders:
  router: {{address: 10.0.9.1}}
flows:
  - {{from: [scada, laptop], to: plc, services: [udp/5000-5001]}}
"""


class Pair(Fleet):
    policy, hosts = POLICY, HOSTS

    def __init__(self, machine, folder, server, key):
        self.machine, self.server, self.running = machine, server, {}
        nodes = {name: without_ipv6(machine.node(name)) for name in ("router", *HOSTS)}
        self.switch, self.database, router = machine.node("switch"), machine.node("database"), nodes["router"]
        for hub in (self.switch, self.database):
            hub.ip("link add name hub up type bridge mcast_snooping 0")
        self.switch.connect("router", router, "admin", "master hub")
        self.database.ip("address add 10.0.8.1/24 dev hub")
        router.run("ip address add 10.0.9.1/24 dev admin; echo 1 >/proc/sys/net/ipv4/ip_forward")
        for name, address in HOSTS.items():
            gateway = f"{address.rpartition('.')[0]}.1"
            router.connect(name, nodes[name], "eth0")
            router.ip(f"address add {gateway}/24 dev {name}")
            nodes[name].ip(f"address add {address}/24 dev eth0", f"route add default via {gateway}")
        self.start_database()
        self.schema = server.create()
        super().__init__(Domain(folder, POLICY), None, nodes)
        del self.nodes[CONTROLLER]
        self.domain.move_to_database(server.url(self.schema))
        self.controllers = {name: self.add_controller(name, at, key) for at, name in enumerate(("one", "two"), 2)}
        for name in self.controllers:
            self.start_controller(name)
        for name in nodes:
            self.enrol(name)
        assert wait_until(self.are_current)

    def add_controller(self, name, number, key):
        node = without_ipv6(self.machine.node(name))
        self.switch.connect(name, node, "eth0", "master hub")
        self.database.connect(name, node, "eth1", "master hub")
        node.ip("link set dev lo up", f"address add 10.0.9.{number}/24 dev eth0")
        node.ip(f"address add 10.0.8.{number}/24 dev eth1", "route add default via 10.0.9.1")
        node.write("/var/lib/state.key", key.read_bytes())
        node.write("/var/lib/keepalived.conf", Path(ROOT, "packaging/keepalived.conf").read_bytes())
        node.start(
            "keepalived -nlP -f /var/lib/keepalived.conf -p /var/lib/pid -r /var/lib/vrrp.pid", "Startup complete"
        )
        return node

    def start_controller(self, name):
        command = f"hopper controller --state '{self.server.url(self.schema, '10.0.8.1')}'"
        self.running[name] = self.controllers[name].start(f"env HOPPER_STATE_KEY=/var/lib/state.key {command}")

    def start_database(self):
        self.database_process = self.server.start_in(self.database, "10.0.8.1")

    def stop_database(self, number=signal.SIGQUIT):
        self.database.finish(self.database_process, number)

    def role(self, name):
        return self.controllers[name].attempt("curl -qs -m 0.5 --noproxy '*' 127.0.0.1:9254/health/leading")[1].strip()

    def has_address(self, name):
        return "10.0.9.5" in self.controllers[name].run("ip -4 address")

    def leader(self):
        """Once one leads with the address, and the other stands by."""
        found = []

        def is_settled():
            roles = {(self.role(name), self.has_address(name)): name for name in self.controllers}
            found[:] = [roles.get(("leading", True)), roles.get(("standing by", False))]
            return all(found)

        assert wait_until(is_settled), self.words()
        return found

    def words(self):
        return {name: self.controllers[name].output_of(pid) for name, pid in self.running.items()}

    def starts(self):
        return {
            (pid, at) for name, pid in self.running.items() for at in range(self.words()[name].count("is listening"))
        }

    def await_service(self, earlier_starts):
        """Until a controller has begun anew, has heard the router, and has said so in the database."""
        assert wait_until(lambda: self.starts() - earlier_starts), self.words()
        began = time.time() - 0.5
        assert wait_until(lambda: self.status()["router"]["last_contact"] > began), self.words()

    def datagrams(self, sender, port):
        sink, source = self.nodes["plc"].socket(HOSTS["plc"], port=port), self.nodes[sender].socket(HOSTS[sender])
        source.connect(sink.getsockname())
        return source, sink

    def drops(self):
        found = {(name, why): count for name, node in self.nodes.items() for why, count in node.drops().items()}
        # VRRP reaches the router, calls go out in every control epoch, and stacks speak unasked. The tallies decide.
        return {key: count for key, count in found.items() if key[1] not in ("untagged", "unknown_epoch", "no_flow")}

    def losing_nothing(self):
        return losing_nothing(self.machine, {bytes(100): [self.datagrams("scada", 5000)]}, self.drops, 0.01)


@pytest.fixture
def pair(native_machine, needs_postgres, tmp_path, state_key):
    with postgres.cluster() as server, native_machine.scope(), contextlib.ExitStack() as stack:
        made = Pair(native_machine, tmp_path, server, state_key)
        stack.callback(made.stop_database)
        yield made
