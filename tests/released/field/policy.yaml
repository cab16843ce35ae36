# What release 0.1.0 cannot read. The addresses in 10.0.0.0/24 are those of the tests' Segment.
version: 1
domain: field
include: [cells/*.yaml]
controller: {host: admin, patience: 3s, drain: 0.05s, grant_rekey_every: 4h}
crypto: {suite: siphash-chacha20}
hosts:
  admin: {addresses: [10.0.0.1]}
  scada: {addresses: [10.0.0.10], interfaces: [eth0], description: The control room, owner: Operations}
  laptop: {addresses: [10.0.0.7]}
  ups: {addresses: [10.0.0.40], unmanaged: true}
  reader: {addresses: [192.0.2.1]}
  meter: {addresses: [192.0.2.2], sleeps: 6h}
networks:
  office: {prefixes: [10.8.0.0/16], except: [10.8.9.0/24], via: gateway}
delegates:
  gateway: {inside: eth1, outside: eth0, address: 10.0.0.3}
forwarders:
  router: {class: routers, address: 10.0.0.254, replay: limit}
  far: {class: field-routers, address: 10.0.9.2}
relays:
  hub: {address: 198.51.100.1}
links:
  dam: {relay: hub, id: 7, ends: {router: {inner: 10.0.9.1/30}, far: {inner: 10.0.9.2/30}}}
greeters: {scada: eth0}
joining:
  laptop: {ca: acme, subject: CN=laptop}
  meter: {key: 000102030405060708090a0b0c0d0e0f}
flows:
  - {from: laptop, to: scada, services: [udp/5000], encrypt: true}
  - {from: laptop, to: scada, services: [udp/5001], expires: 2200-01-31T18:00+01:00}
  - {from: office, to: scada, services: [tcp/4840]}
  - {from: scada, to: ups, services: [udp/161]}
  - {from: reader, to: meter, services: [udp/5683]}
legacy: [arp, {kind: ospf, from: [router, far]}]
