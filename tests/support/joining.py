"""Makers' certificates, and a plant that others can join:  admin ── core ── edge ── switch ── the joiners."""

import re
import textwrap
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lab.domain import Domain
from lab.fleet import CONTROLLER, Fleet
from lab.machine import wait_until
from support.topology import without_ipv6

JOIN_TYPE, JOIN_START = 0x88B7, b"\x02HOPJ\x01"
ASK, OFFER, REQUEST, ANSWER = range(1, 5)
POLICY = """\
version: 1
domain: works
controller: {host: admin, patience: 2s, drain: 0.05s}
legacy: [arp]
hosts:
  admin: {addresses: 10.0.0.1}
  scada: {addresses: 10.0.7.7}
  plc: {addresses: 10.0.2.21, router: 10.0.2.1/24}
  drive: {addresses: 10.0.2.22, router: 10.0.2.1/24, mac: "02:00:00:00:02:22"}
forwarders:
  core: {class: a, address: 10.0.0.2}
  edge: {class: b, address: 10.0.1.2}
flows:
  - {from: scada, to: [plc, drive], services: [ping, udp/4000]}
greeters: {edge: down}
"""


def join_frame(kind, session=bytes(8), step=0, counter=0, body=b""):
    return JOIN_START + bytes([kind]) + session + step.to_bytes(2) + counter.to_bytes(4) + len(body).to_bytes(2) + body


class Certified:
    """A key with its certificate. With no issuer, a root."""

    def __init__(self, subject, issuer=None, key=None, is_ca=False, days=(-1, 1)):
        self.key, self.issuer = key or ec.generate_private_key(ec.SECP256R1()), issuer or self
        self.name = subject if isinstance(subject, x509.Name) else x509.Name.from_rfc4514_string(subject)
        start, end = (datetime.now(UTC) + timedelta(days=day) for day in days)
        names, serial = (self.issuer.name, self.name), x509.random_serial_number()
        builder = x509.CertificateBuilder(*names, self.key.public_key(), serial, start, end)
        builder = builder.add_extension(x509.BasicConstraints(is_ca or not issuer, None), critical=True)
        self.certificate = self.issuer.signed(builder)
        self.der, self.pem = (self.certificate.public_bytes(form) for form in (Encoding.DER, Encoding.PEM))
        self.key_pem = self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def signed(self, builder):
        return builder.sign(self.key, None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256())

    def crl(self, *withdrawn):
        now = datetime.now(UTC)
        entries = [x509.RevokedCertificateBuilder(one.certificate.serial_number, now).build() for one in withdrawn]
        builder = x509.CertificateRevocationListBuilder(self.name, now, now + timedelta(days=1), [], entries)
        return self.signed(builder).public_bytes(Encoding.PEM)

    def as_authority(self, name="acme", crl=b""):
        """The section of a policy."""
        fields = {"certificate": self.pem, "crl": crl}
        text = "".join(f"{word}: |\n{textwrap.indent(pem.decode(), '  ')}" for word, pem in fields.items() if pem)
        return f"authorities:\n  {name}:\n{textwrap.indent(text, '    ')}"


class Works(Fleet):
    """Both routers enforce, and `edge` greets on `down`, where a plain switch is."""

    def __init__(self, machine, folder, policy=POLICY, is_guest=False):
        nodes = {name: without_ipv6(machine.node(name)) for name in ("core", "edge", "scada")}
        admin, self.switch = machine.node("admin"), without_ipv6(machine.node("switch"))
        core, edge, scada = nodes.values()
        self.switch.ip("link add name bridge up type bridge mcast_snooping 0")
        admin.connect("down", core, "up")
        core.connect("down", edge, "up")
        core.connect("side", scada, "up")
        edge.connect("down", self.switch, "up")
        self.switch.ip("link set dev up master bridge")
        admin.ip("address add 10.0.0.1/24 dev down", "route add default via 10.0.0.2")
        scada.ip("address add 10.0.7.7/24 dev up", "route add default via 10.0.7.1")
        core.ip("address add 10.0.0.2/24 dev up", "address add 10.0.1.1/24 dev down")
        core.ip("address add 10.0.7.1/24 dev side", "route add 10.0.2.0/24 via 10.0.1.2")
        edge.ip("address add 10.0.1.2/24 dev up", "address add 10.0.2.1/24 dev down", "route add default via 10.0.1.1")
        for router in (core, edge):
            router.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
        super().__init__(Domain(folder, policy), admin, nodes)
        self.machine, self.key = machine, self.domain.json("keys")["controller_key"]
        enrolments = {name: self.domain.enrolment(name) for name in nodes}
        if is_guest:
            self.domain.move_to(admin)
        self.start(CONTROLLER)
        for name, enrolment in enrolments.items():
            self.enrol(name, enrolment)
        assert wait_until(self.are_current)

    def plug(self, name, address=None, options=""):
        """A new machine on the switch."""
        node = self.nodes[name] = without_ipv6(self.machine.node(name))
        node.connect("eth0", self.switch, name, options)
        self.switch.ip(f"link set dev {name} master bridge")
        if address:
            node.ip(f"address add {address}/24 dev eth0", "route add default via 10.0.2.1")
        assert wait_until(lambda: "state forwarding" in self.switch.run(f"bridge link show dev {name}"))
        return node

    def knocking(self):
        return self.domain.json("status")["knocking"]

    def line_to_add(self, node):
        """As an operator copies it."""
        assert wait_until(self.knocking)
        return re.search(r"'joining':  NODE(: .*)", self.domain.run("status")).expand(rf"  {node}\1\n")

    def reaches(self, address):
        return wait_until(lambda: not self.nodes["scada"].attempt(f"ping -c 1 -W 1 {address}")[0], 30)
