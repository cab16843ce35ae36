"""A running plant goes from no HOPPER to `enforce` and back:  scada, historian ── router ── delegate ── plc."""

import signal

from lab import ROOT, load
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.cells import Floor

PYTHON = f"{ROOT}/build/venv/bin/python"
POLICY = """\
version: 1
domain: plant
controller: {host: admin, drain: 0.1s}
legacy: [arp]
forwarders: {switch: {address: 10.0.0.2}}
delegates: {cell: {inside: to-plc, outside: outside, address: 10.0.0.3}}
hosts:
  admin: {addresses: 10.0.0.5}
  scada: {addresses: 10.0.0.10}
  historian: {addresses: 10.0.0.20}
  plc: {addresses: 10.0.0.21, via: cell}
flows:
  - {from: scada, to: plc, services: [tcp/502, udp/2222]}
  - {from: plc, to: historian, services: [tcp/1883, udp/2222]}
"""
NODES = ("admin", "switch", "cell", "scada", "historian")
POLLER = b"""\
import itertools, time
from pymodbus.client import ModbusTcpClient
client = ModbusTcpClient("10.0.0.21", retries=0, timeout=30)
client.connect()
print("polling", flush=True)
for count in itertools.count():
    client.write_register(0, count % 100)
    assert client.read_holding_registers(0).registers == [count % 100]
    time.sleep(0.02)
"""


def test_to_enforce_and_back_with_no_reset_and_no_loss(native, tmp_path):
    floor = Floor(native, tmp_path, POLICY + "stage: observe")
    floor.delegate("cell").ip("address add 10.0.0.3/24 dev bridge")
    floor.switch.ip("address add 10.0.0.2/24 dev bridge")
    for name, last in (("admin", 5), ("scada", 10), ("historian", 20), ("printer", 99)):
        floor.host(name, f"10.0.0.{last}")
    plc, scada, historian = (
        floor.host("plc", "10.0.0.21", behind="cell"),
        floor.nodes["scada"],
        floor.nodes["historian"],
    )

    historian.write("/var/lib/mosquitto.conf", b"listener 1883\nallow_anonymous true\nuser root\n")
    broker = historian.start("mosquitto -c /var/lib/mosquitto.conf", ready="running")
    plc.start(f"{PYTHON} {ROOT}/scripts/demo/modbus.py serve", ready="serving")
    scada.write("/var/lib/poller.py", POLLER)
    poller = scada.start(f"{PYTHON} /var/lib/poller.py", ready="polling")
    publisher = plc.start(
        "mosquitto_pub -h 10.0.0.20 -q 1 -t level -m 12 --repeat 999999 --repeat-delay 0.02 -d", ready=""
    )
    pairs = [floor.datagrams("scada", "plc", 2222), floor.datagrams("plc", "historian", 2222)]
    running = native.call(load.start, [(a.handle, b.handle) for a, b in pairs], 0.005, 1472)
    stranger, door = floor.datagrams("printer", "plc", 161)

    def stages():
        return {floor.nodes[name].show()["host"]["stage"] for name in ("scada", "historian", "cell")}

    def stranger_gets_in():
        stranger.send(b"hello")
        return bool(door.receive_all(1, 0.3))

    fleet = Fleet(floor.domain, floor.nodes["admin"], {name: floor.nodes[name] for name in NODES})
    fleet.start(CONTROLLER)
    for name in NODES:
        fleet.enrol(name)
    assert wait_until(fleet.are_current) and stranger_gets_in()
    assert floor.nodes["cell"].show()["would_drop"]["untagged"]
    for stage in ("accept", "tag", "enforce", "tag", "accept", "observe", "enforce", "observe"):
        floor.domain.apply(f"{POLICY}stage: {stage}", "--wait", "1m")
        assert (stages(), stranger_gets_in()) == ({stage}, stage != "enforce")
    for name in NODES:
        fleet.kill(name)
        floor.nodes[name].run(
            "for port in /proc/sys/net/ipv4/conf/*; do ip link set dev ${port##*/} xdp off || true; done"
        )
        floor.nodes[name].run("hopperctl unload")

    assert [tally.sent - tally.arrived for tally in native.call(load.stop, running)] == [0, 0]
    assert historian.output_of(broker).count("New client connected") == 1
    assert scada.finish(poller, signal.SIGKILL) == (-signal.SIGKILL, "polling\n")
    assert plc.finish(publisher, signal.SIGKILL)[0] == -signal.SIGKILL
