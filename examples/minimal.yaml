# Two hosts and the router between them:  scada ── router ── plc
version: 1
domain: minimal
crypto: {suite: siphash-chacha20}

hosts:
  scada: {addresses: [10.0.1.10]}
  plc: {addresses: [10.0.2.21]}

forwarders:
  router: {class: routers}

flows:
  - {from: scada, to: plc, services: [tcp/502, ping], reason: Modbus polling}

# ARP cannot carry a tag, so it needs an exception.
legacy: [arp]

tests:
  - {from: scada, to: plc, service: tcp/502, expect: allow}
  - {from: plc, to: scada, service: tcp/502, expect: deny}
