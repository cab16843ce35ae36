"""A factory of any size, for the report: `python tests/support/generated_plant.py LINES CELLS` prints its policy."""

import sys

HEAD = """\
version: 1
domain: bottling-plant
controller: {host: keys}
distribution: {scheme: cover-free, tolerate: 1}
services: {s7: tcp/102, modbus: tcp/502, opc-ua: tcp/4840, mqtt: tcp/8883, https: tcp/443, rdp: tcp/3389,
           ntp: udp/123, sql: tcp/1433, enip: [tcp/44818, udp/2222], rtsp: tcp/554, bacnet: udp/47808}
legacy: [arp, lldp, igmp, {kind: ptp, from: [clock], rate: 200}]
multicast:
  alarms: {address: 239.192.0.1, members: [hmis], forgeable: true}
"""
SITE = {
    "enterprise": ["erp", "reporting", "vendor"],
    "dmz": ["jump-host", "mirror", "patches"],
    "operations": ["mes", "historian", "broker", "clock", "keys"],
    "control-room": ["scada-a", "scada-b", "console-1", "console-2"],
    "engineering": ["eng-1", "eng-2"],
    "safety": ["sis-a", "sis-b", "sis-panel"],
    "utilities": ["boiler", "chiller", "compressor", "bms"],
    "cameras": ["recorder", *(f"camera-{at}" for at in range(1, 8))],
}
FLOWS = """\
  - {from: [erp, reporting], to: mirror, services: [https], reason: production figures}
  - {from: vendor, to: jump-host, services: [rdp], reason: remote support, expires: 2037-01-31}
  - {from: vendor, to: eng-2, services: [rdp], reason: commissioning, expires: 2024-06-30}
  - {from: jump-host, to: engineering, services: [rdp], reason: remote support}
  - {from: historian, to: mirror, services: [sql], reason: replication}
  - {from: [engineering, control-room], to: patches, services: [https], reason: updates}
  - {from: control-room, to: [historian, mes], services: [sql, https], reason: trends and batches}
  - {from: [console-1, console-2], to: [scada-a, scada-b], services: [opc-ua], reason: operator screens}
  - {from: [scada-a, scada-b], to: plcs, services: [s7, ping], reason: polling}
  - {from: [scada-a, scada-b], to: alarms, services: [udp/5000], reply: false, reason: plant-wide alarms}
  - {from: scada-a, to: [sis-a, sis-b], services: [modbus], reason: trip status}
  - {from: sis-panel, to: [sis-a, sis-b], services: [modbus], reason: reset and override}
  - {from: scada-a, to: line-1-plc-1, services: [s7]}
  - {from: eng-1, to: line-1, services: [tcp/any], reason: retrofit}
  - {from: eng-2, to: line-2-plc-1, services: [udp/34964], reply: any-port, reason: device naming}
  - {from: bms, to: [boiler, chiller, compressor], services: [bacnet], reason: building control}
  - {from: historian, to: bms, services: [opc-ua], reason: energy records}
  - {from: recorder, to: cameras, services: [rtsp], reason: video}
  - {from: console-1, to: recorder, services: [https], reason: watching the lines}
  - {from: [plcs, control-room, safety], to: clock, services: [ntp], reason: time}
  - {from: sensors, to: broker, services: [mqtt], reason: condition monitoring}
"""


def policy(lines=22, cells=2, zones=True):
    """With the defaults, 300 devices in 30 zones."""
    hosts, delegates, flows = [], [], []

    def add(name, address, zone, group="", more=""):
        labels = f"zone: {zone}, groups: [{group}]" if zones else f"groups: [{zone}, {group}]"
        hosts.append(f"  {name}: {{addresses: [{address}], {labels}, {more}}}")

    for net, (zone, names) in enumerate(SITE.items()):
        for at, name in enumerate(names):
            add(name, f"10.0.{net}.{10 + at}", zone, more="stage: tag" if name == "chiller" else "")
    for line in range(1, lines + 1):
        zone = f"line-{line}"
        add(f"{zone}-hmi", f"10.{line}.0.10", zone, "hmis")
        add(f"{zone}-scale", f"10.{line}.0.11", zone, "sensors")
        for cell in range(1, cells + 1):
            net, plc, delegate = f"10.{line}.{cell}", f"{zone}-plc-{cell}", f"{zone}-cell-{cell}"
            delegates.append(f'  {delegate}: {{inside: "lan*", outside: eth0, address: {net}.2}}')
            add(plc, f"{net}.10", zone, "plcs", f"via: {delegate}, port: lan1")
            add(f"{zone}-drive-{cell}", f"{net}.11", zone, more=f"via: {delegate}, port: lan2")
            add(f"{zone}-io-{cell}", f"{net}.12", zone)
            add(f"{zone}-vibration-{cell}", f"{net}.13", zone, "sensors")
            flows.append(f"  - {{from: {plc}, to: {zone}-io-{cell}, services: [enip], reason: cyclic data}}")
            flows.append(f"  - {{from: {zone}-hmi, to: {plc}, services: [s7], reason: local panel}}")
        first = f"{zone}-plc-1"
        flows.append(f"  - {{from: eng-{1 + line % 2}, to: {first}, services: [s7, https], reason: programming}}")
        if line % 3:
            flows.append(f"  - {{from: {first}, to: line-{line % lines + 1}-plc-1, services: [s7], reason: hand-over}}")
    forwarders = [
        f"  {name}: {{class: {kind}, address: 10.0.200.{at}}}"
        for at, (name, kind) in enumerate(
            [("core-a", "core"), ("core-b", "core"), ("hall-1", "halls"), ("edge", "edge")], 1
        )
    ]
    parts = ["hosts:", *hosts, "delegates:", *delegates, "forwarders:", *forwarders, "flows:", FLOWS.rstrip(), *flows]
    return HEAD + "\n".join(parts) + "\n"


if __name__ == "__main__":
    print(policy(*map(int, sys.argv[1:])), end="")
