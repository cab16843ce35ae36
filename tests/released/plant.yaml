# Every section that release 0.1.0 reads. `plc` and `scada` have the addresses of the tests' frames.
version: 1
domain: released
controller: {host: scada, port: 4253, rekey_every: 3000d, patience: 2m, drain: 2s}
crypto: {suite: aes-sha256, macs: 10, mac_bytes: 2}
distribution: {scheme: cover-free, tolerate: 1}
mtu: 1400
stage: enforce
zones: {office: {stage: tag}}
services: {modbus: tcp/502, readings: udp/5683}
hosts:
  scada: {addresses: [192.0.2.1, "2001:db8::1"], mac: "02:00:00:00:00:01", zone: control}
  plc: {addresses: [192.0.2.2, "2001:db8::2"], mac: "02:00:00:00:00:02", groups: [field], router: 192.0.2.254/24}
  drive: {addresses: [192.0.2.3], mac: "02:00:00:00:00:03", groups: [field], via: cell, port: eth1}
  printer: {addresses: [192.0.2.4], zone: office}
  laptop: {addresses: [192.0.2.5]}
delegates:
  cell: {inside: [eth1, "lan*"], outside: eth0, address: 192.0.2.253}
forwarders:
  router: {class: routers, address: 192.0.2.254, interfaces: ["eth*"]}
  far: {class: field-routers, address: 10.0.9.2}
links:
  dam:
    kind: vxlan
    ends:
      router: {address: 198.51.100.1, inner: 10.0.9.1/30}
      far: {address: 198.51.100.2, inner: 10.0.9.2/30}
multicast:
  io: {address: 239.192.1.1, members: [field]}
  discovery: {broadcast: 192.0.2.255, members: [field], forgeable: true}
flows:
  - {from: scada, to: field, services: [modbus, readings, ping, goose], reason: polling}
  - {from: plc, to: scada, services: [udp/9], reply: false}
  - {from: scada, to: [io, discovery], services: [udp/2222-2223], reply: any-port}
  - {from: scada, to: printer, services: [tcp/any]}
  - {from: scada, to: laptop, services: [ip/gre], contents: unchecked}
  - {from: laptop, to: plc, services: [tcp/102], expires: 2200-01-31T18:00+01:00}
legacy: [arp, igmp, {kind: nd, rate: 50}, {kind: vrrp, from: [router], rate: unlimited}, ether/0x8892]
tests:
  - {from: printer, to: field, service: tcp/any, expect: deny}
