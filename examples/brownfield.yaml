# A plant with what no single Linux machine stands for: networks, a UPS with no delegate, and a redundant SCADA pair.
#
#   office, cloud ── edge ──┐                 ┌─ ups
#   admin ──────────────────┼──── core ───────┤           ┌─ plc-1
#   scada-a, scada-b ───────┘                 └── cell ───┼─ plc-2
#                                                         └─ laptops
version: 1
domain: brownfield
controller: admin
crypto: {suite: siphash-chacha20}

hosts:
  admin: {addresses: [10.0.1.5], zone: control}
  scada-a: {addresses: [10.0.1.10], zone: control, groups: [servers]}
  scada-b: {addresses: [10.0.1.11], zone: control, groups: [servers]}
  scada: {addresses: [10.0.1.12], shared_by: [scada-a, scada-b]}
  ups: {addresses: [10.0.2.40], zone: line, unmanaged: true}
  plc-1: {addresses: [10.0.2.21], zone: line, groups: [plcs], via: cell, port: eth1}
  plc-2: {addresses: [10.0.2.22], zone: line, groups: [plcs], via: cell, port: eth2}

networks:
  office: {prefixes: [10.8.0.0/16], except: [10.8.9.0/24], zone: business, via: edge, port: lan0}
  cloud: {prefixes: [internet], zone: outside, via: edge, port: wan0}
  laptops: {prefixes: [10.0.2.192/26], zone: maintenance, via: cell, port: eth3}

delegates:
  cell: {inside: [eth1, eth2, eth3], outside: eth0, address: 10.0.2.2, isolate: true}
  edge: {inside: [lan0, wan0], outside: eth0, address: 10.0.1.2, isolate: true}

forwarders:
  core: {class: routers, address: 10.0.1.1}

flows:
  - {from: office, to: scada, services: [tcp/4840], encrypt: true, reason: production figures}
  - {from: servers, to: plcs, services: [tcp/502], reason: polling}
  - {from: servers, to: cloud, services: [tcp/443], reason: the vendor's analytics}
  - {from: scada-a, to: ups, services: [udp/161], reason: battery state}
  - {from: ups, to: scada, services: [udp/162], reply: false, reason: traps}
  - {from: plc-1, to: plc-2, services: [tcp/102], reason: interlock}
  - {from: laptops, to: plc-1, services: [tcp/102], reason: programming}

legacy: [arp, dhcp]

tests:
  - {from: office, to: scada, service: tcp/4840, expect: allow}
  - {from: [office, cloud], to: plcs, service: [tcp/any, udp/any], expect: deny}
  - {from: cloud, to: office, service: [tcp/any, udp/any], expect: deny}
  - {from: [plc-1, laptops], to: plc-2, service: tcp/502, expect: deny}
