# What an engineer knows before any capture: the machines, and no flow.
version: 1
domain: plant
crypto: {suite: siphash-chacha20}
stage: observe
controller: {host: admin, drain: 0.1s}
hosts:
  admin: {addresses: [10.0.1.5]}
  scada-a: {addresses: [10.0.1.10]}
  scada-b: {addresses: [10.0.1.11]}
  scada: {addresses: [10.0.1.12], shared_by: [scada-a, scada-b]}
  historian: {addresses: [10.0.1.20]}
  ups: {addresses: [10.0.1.40], unmanaged: true}
  # A router that is no host sends what it likes, and the unmanaged UPS on its link would take it.
  r1: {addresses: [10.0.1.1, 10.0.5.1, 10.0.9.1]}
  services: {addresses: [10.0.2.53]}
  plc-1: {addresses: [10.0.2.21], via: cell, port: to-plc-1}
  plc-2: {addresses: [10.0.2.22], via: cell, port: to-plc-2}
  hvac: {addresses: [10.0.2.23], via: cell, port: to-hvac}
networks:
  laptops: {prefixes: [10.0.2.100-10.0.2.150], via: cell, port: to-laptop}
  office: {prefixes: [10.8.0.0/16], via: edge, port: to-office}
  cloud: {prefixes: [internet], via: edge, port: to-cloud}
forwarders:
  r1: {class: routers}
  r2: {class: routers, address: 10.0.5.2}
delegates:
  cell: {inside: "to-*", outside: outside, address: 10.0.2.2, isolate: true}
  edge: {inside: "to-*", outside: outside, address: 10.0.9.2, isolate: true}
flows: []
