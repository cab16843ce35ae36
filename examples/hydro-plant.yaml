# The hydroelectric plant of the HOPPER paper, as `make demo` runs it.
#
#   admin ─────┐
#   scada ─────┤                 a foreign network                 ┌─ sluice-cell ── sluice-plc
#   historian ─┼── main-router ═══════════════════════ dam-router ─┤
#   printer ───┘                                                   └─ level-sensor
version: 1
domain: hydro-plant
controller: {host: admin, rekey_every: 30d}
crypto: {suite: siphash-chacha20}
distribution: {scheme: cover-free, tolerate: 1}

services:
  modbus: tcp/502
  mqtt: tcp/1883
  printing: tcp/9100
  scans: tcp/445
  telemetry: udp/5683

hosts:
  admin: {addresses: [10.0.1.5]}
  scada: {addresses: [10.0.1.10], zone: control}
  historian: {addresses: [10.0.1.20], zone: control}
  printer: {addresses: [10.0.1.99], zone: office}
  sluice-plc: {addresses: [10.0.2.21], zone: dam, via: sluice-cell, port: eth1}
  level-sensor: {addresses: [10.0.2.31], zone: dam}

delegates:
  sluice-cell: {inside: eth1, outside: eth0, address: 10.0.2.2, isolate: true}

forwarders:
  main-router: {class: plant-routers, address: 10.0.1.1}
  dam-router: {class: field-routers, address: 10.0.9.2}

links:
  sluice:
    kind: vxlan
    ends:
      main-router: {address: 198.51.100.1, inner: 10.0.9.1/30}
      dam-router: {address: 198.51.100.2, inner: 10.0.9.2/30}

flows:
  - {from: scada, to: sluice-plc, services: [modbus, ping], reason: moving the gate}
  - {from: [scada, level-sensor], to: historian, services: [mqtt], encrypt: true, reason: water level}
  - {from: level-sensor, to: scada, services: [telemetry], reply: false, reason: cyclic readings}
  - {from: control, to: printer, services: [printing], reason: shift reports}
  - {from: printer, to: historian, services: [scans], reason: archiving}

legacy: [arp]

tests:
  - {from: scada, to: sluice-plc, service: modbus, expect: allow}
  - {from: printer, to: dam, service: [tcp/any, udp/any], expect: deny}
  - {from: printer, to: historian, service: mqtt, expect: deny}
