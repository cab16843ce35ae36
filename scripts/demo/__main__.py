"""Runs the plant, then attacks it. Every result is read from the nodes, and a wrong one ends the demo with status 1."""

import shlex
import socket
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from demo.plant import ADDRESSES, ROUTERS, Plant, mac_of
from hopper import layer
from hopper.bundle import BundleEpoch, decode
from hopper.frames import claim_of
from hopper.protocol import ENCRYPTED
from lab import ROOT, boot, load
from lab.domain import Domain
from lab.machine import Socket, wait_until

MODBUS = f"{ROOT}/build/venv/bin/python {ROOT}/scripts/demo/modbus.py"
BROKER_SETTINGS = b"listener 1883\nallow_anonymous true\nuser root\n"
WRITE_REGISTER = 6
MQTT_PORT = 1883
TAGGED = 253
GRANT_SECONDS = 30


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def report(what: str, seen: object, expected: object, result: str) -> None:
    if seen != expected:
        sys.exit(f"  {what}: expected {expected!r}, but saw {seen!r}")
    print(f"  {what:<58} {result}", flush=True)


def run_production(plant: Plant) -> list[bytes]:
    """Returns the frames on scada's cable, both ways."""
    nodes, broker = plant.nodes, ADDRESSES["historian"]
    before, wire = plant.drops(), nodes["switches"].tap("scada")
    foreign = nodes["dam-router"].tap("wan")
    nodes["historian"].write("/var/lib/mosquitto.conf", BROKER_SETTINGS)
    nodes["historian"].start("mosquitto -c /var/lib/mosquitto.conf", ready="running")
    nodes["sluice-plc"].start(f"{MODBUS} serve", ready="serving")

    gate = nodes["scada"].run(f"{MODBUS} {ADDRESSES['sluice-plc']} 40").strip()
    report("Modbus/TCP: scada opens the sluice to 40 %", gate, "40", f"the PLC reads back {gate}")
    nodes["level-sensor"].run(f"mosquitto_pub -h {broker} -q 1 -r -t dam/level -m '12.4 m'")
    level = nodes["scada"].run(f"mosquitto_sub -h {broker} -t dam/level -C 1 -W 60").strip()
    report("MQTT: level-sensor publishes through Mosquitto", level, "12.4 m", f"scada receives {level}")
    carried = foreign.receive_all()
    legible = [frame for frame in carried if b"dam/level" in frame or socket.inet_aton(broker) in frame]
    report("Readable on the foreign network", (legible, bool(carried)), ([], True), f"none of {len(carried)} frames")
    report("Dropped meanwhile", plant.drops(), before, "nothing")
    return wire.receive_all()


def gate_command(recorded: list[bytes]) -> bytes:
    def writes_gate(frame: bytes) -> bool:
        segment = Ether(frame).getlayer(TCP)
        return bool(segment and segment.dport == 502 and bytes(segment.payload)[7:8] == bytes([WRITE_REGISTER]))

    return next(filter(writes_gate, recorded))


def read_the_wire(recorded: list[bytes]) -> None:
    request = bytes(Ether(gate_command(recorded))[TCP].payload)[7:]
    opening = int.from_bytes(request[-2:])
    report("Modbus is sealed, and anyone can read it", opening, 40, f"{request.hex(' ')}: write {opening} to the gate")
    tagged = [frame for frame in recorded if frame[12:14] == b"\x08\x00" and frame[23] == TAGGED]
    mqtt = [frame for frame in tagged if claim_of(frame)[1].port == MQTT_PORT]
    forms = {bool(claim_of(frame)[1].flags & ENCRYPTED) for frame in mqtt}
    legible = [frame for frame in recorded if any(word in frame for word in (b"MQTT", b"dam/level", b"12.4 m"))]
    report("MQTT has 'encrypt: true'", (forms, legible), ({True}, []), f"no topic or reading in its {len(mqtt)} frames")


def attack(plant: Plant, what: str, wire: Socket, frames: list[bytes], node: str, reason: str) -> None:
    before = plant.drops()
    wire.send_all(frames)
    died = {place: count - before.get(place, 0) for place, count in plant.drops().items() if count != before.get(place)}
    report(what, died, {(node, reason): len(frames)}, f"{len(frames)} dropped at {node}: {reason}")


def stolen_keys(plant: Plant) -> BundleEpoch:
    return decode(plant.nodes["printer"].read("/var/lib/hopper/bundle")).epochs[0]


def attack_from_printer(plant: Plant) -> None:
    printer, wire = ADDRESSES["printer"], plant.nodes["printer"].tap("eth0")
    stolen = stolen_keys(plant)

    def syn(source: str, target: str, port: int, payload: bytes = b"") -> bytes:
        address = ADDRESSES[target]
        link = Ether(src=mac_of(printer), dst=mac_of(address if address.startswith("10.0.1.") else "10.0.1.1"))
        return bytes(link / IP(src=source, dst=address) / TCP(sport=40000, dport=port) / payload)

    def forged(frame: bytes) -> bytes:
        return layer.tag(frame, stolen.parameters, next(iter(stolen.flows.values())), epoch=stolen.number)

    scan = [syn(printer, "sluice-plc", port) for port in range(1, 1025)]
    attack(plant, "A port scan of the PLC", wire, scan, "main-router", "untagged")
    attack(plant, "The same, tagged with the printer's keys", wire, list(map(forged, scan)), "main-router", "bad_tag")
    scan = [syn(printer, "scada", port) for port in range(1, 1025)]
    attack(plant, "A port scan of scada, on the same switch", wire, scan, "scada", "untagged")
    publish = b"\x30\x10\x00\x09dam/level0.0 m"
    reading = forged(syn(ADDRESSES["level-sensor"], "historian", 1883, publish))
    attack(plant, "A spoofed reading, from level-sensor's address", wire, [reading], "historian", "bad_tag")


def attack_with_recording(plant: Plant, recorded: list[bytes]) -> None:
    command, wire = gate_command(recorded), plant.nodes["printer"].tap("eth0")
    # With scada's own MAC address, the switch would send scada's traffic to the printer for a while.
    command = command[:6] + bytes.fromhex(mac_of(ADDRESSES["printer"]).replace(":", "")) + command[12:]
    changed = command[:-1] + bytes([100])
    attack(plant, "A changed byte: scada's command, with 100 % for 40 %", wire, [changed], "sluice-cell", "bad_seal")
    header = IP(command[14:34])
    header.dst, header.chksum = ADDRESSES["level-sensor"], None
    diverted = command[:14] + bytes(header) + command[34:]
    attack(plant, "A changed address: the same command, to level-sensor", wire, [diverted], "main-router", "bad_tag")
    attack(plant, "A replay of scada's command, unchanged", wire, [command], "sluice-cell", "replay")


def rekey_and_revoke(plant: Plant, domain: Domain) -> int:
    """Returns how many readings were sent meanwhile."""
    machine = plant.nodes["scada"].machine
    sink = plant.nodes["scada"].socket(ADDRESSES["scada"], port=5683)
    source = plant.nodes["level-sensor"].socket(ADDRESSES["level-sensor"])
    source.connect(sink.getsockname())
    running = machine.call(load.start, [(source.handle, sink.handle)], 0.05, 64)
    domain.run("rekey", "--wait")
    epoch = plant.nodes["sluice-cell"].show()["epochs"][0]["epoch"]
    report("hopper rekey", epoch, 2, f"the remote sluice is in epoch {epoch}")
    print(textwrap.indent(f"hopper revoke printer\n{domain.run('revoke', 'printer', '--wait')}", "  "), flush=True)
    ((sent, arrived),) = machine.call(load.stop, running)
    report("Readings meanwhile", arrived, sent, f"{arrived} of {sent} arrived")

    stolen, printer = stolen_keys(plant), ADDRESSES["printer"]
    link = Ether(src=mac_of(printer), dst=mac_of(ADDRESSES["historian"]))
    upload = link / IP(src=printer, dst=ADDRESSES["historian"]) / TCP(dport=445)
    frame = layer.tag(upload, stolen.parameters, stolen.flows[layer.flow_of(upload)], epoch=stolen.number)
    wire = plant.nodes["printer"].tap("eth0")
    plant.fleet.kill("printer")  # or its vain calls to the controller would be counted too
    attack(plant, "The printer uses the flow that it had", wire, [frame], "historian", "unknown_epoch")
    return sent


def show_flows(domain: Domain, readings: int) -> None:
    table = domain.run("flows")
    print(textwrap.indent(table, "  "), flush=True)
    (words,) = (line.split() for line in table.splitlines() if "telemetry" in line)
    counted = int(words[words.index("telemetry") + 1].replace(",", ""))
    report("The readings of step 6, as the nodes have counted them", counted, readings, f"{counted} of {readings}")


def let_a_vendor_in(plant: Plant, domain: Domain) -> None:
    def connects() -> bool:
        client = plant.nodes["historian"].socket(ADDRESSES["historian"], socket.SOCK_STREAM)
        try:
            client.connect((ADDRESSES["sluice-plc"], 502))
        except (ConnectionRefusedError, TimeoutError):
            return False
        finally:
            client.close()
        return True

    report("Before: historian connects to the PLC", connects(), False, "refused")
    command = "grant", "historian", "sluice-plc", "modbus", "--for", f"{GRANT_SECONDS}s", "--reason", "firmware update"
    asked = time.monotonic()
    print(textwrap.indent(f"hopper {shlex.join(command)}\n{domain.run(*command, '--wait')}", "  "), flush=True)
    report("Meanwhile: historian connects to the PLC", connects(), True, "connected")
    has_ended = wait_until(lambda: not connects(), 3 * GRANT_SECONDS)
    lasted = time.monotonic() - asked
    outcome = f"refused again, {lasted:.0f} s after the command"
    report("The grant runs out by itself", (has_ended, lasted >= GRANT_SECONDS), (True, True), outcome)


def main() -> None:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, boot.guest("6.12") as machine:
        heading("1. hopper apply examples/hydro-plant.yaml")
        domain = Domain(Path(folder), Path(ROOT, "examples/hydro-plant.yaml").read_text())
        print(textwrap.indent(domain.report.rstrip(), "  "))

        heading("2. Five hosts, two routers and the PLC's delegate enrol and fetch their keys, in an emulated kernel")
        plant = Plant(machine, domain)
        for name in ROUTERS:
            status = plant.nodes[name].show()
            paths = {interface["crypto"] for interface in status["forwarder"]["interfaces"]}
            checks = f"checks {status['epochs'][0]['root_keys']} of {status['epochs'][0]['macs']} MACs"
            report(name, paths, {"tuned"}, f"{checks}, on the tuned path")

        heading("3. Unmodified programs use the permitted flows")
        recorded = run_production(plant)
        heading("4. An attacker owns the printer, and writes frames straight to its wire")
        attack_from_printer(plant)
        heading("5. The attacker has recorded scada's cable, on the plain LAN")
        read_the_wire(recorded)
        attack_with_recording(plant, recorded)

        heading("6. The operator rekeys, and revokes the printer, while readings flow")
        readings = rekey_and_revoke(plant, domain)
        heading("7. Production goes on")
        gate = plant.nodes["scada"].run(f"{MODBUS} {ADDRESSES['sluice-plc']} 35").strip()
        report("Modbus/TCP: scada closes the sluice to 35 %", gate, "35", f"the PLC reads back {gate}")
        heading("8. hopper status")
        print(textwrap.indent(domain.run("status"), "  "))
        heading("9. hopper flows")
        show_flows(domain, readings)
        heading("10. A vendor needs the PLC for a moment, from the historian")
        let_a_vendor_in(plant, domain)
    print(f"Done in {time.monotonic() - started:.0f} s.")


main()
