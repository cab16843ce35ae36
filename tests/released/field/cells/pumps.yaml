delegates:
  cell: {inside: [eth1, eth2], outside: eth0, address: 10.0.0.2, isolate: true}
hosts:
  pump-a: {addresses: [10.0.0.21], via: cell, port: eth1}
  pump-b: {addresses: [10.0.0.22], via: cell, port: eth2}
  pump: {addresses: [10.0.0.20], shared_by: [pump-a, pump-b]}
flows:
  - {from: scada, to: pump, services: [tcp/502]}
