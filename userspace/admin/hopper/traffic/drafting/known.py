"""The services that plants commonly run."""

import re

from hopper.policy.channels import Run
from hopper.protocol import TCP, UDP

# Where Linux starts to draw its clients' ports. Windows starts higher, and many a PLC at 1024.
FIRST_EPHEMERAL = 32768
FIRST_UNPRIVILEGED = 1024
# Windows up to XP, which plants still run, draws from 1025 to here.
LAST_OLD_EPHEMERAL = 5000

_TCP = """
    ftp 21, ssh 22, telnet 23, smtp 25, dns-tcp 53, http 80, kerberos 88, s7 102, portmap 111, ms-rpc 135,
    netbios-session 139, ldap 389, https 443, smb 445, modbus 502, ldaps 636, modbus-tls 802, codesys-2 1200,
    ms-sql 1433, oracle 1521, mqtt 1883, niagara-fox 1911, pcworx 1962, nfs 2049, iec-104 2404, mysql 3306, rdp 3389,
    synchrophasor 4712, opc-ua 4840, opc-ua-tls 4843, melsec 5007, hart-ip 5094, postgresql 5432, osisoft-pi 5450,
    amqp 5672, vnc 5900, winrm 5985, syslog-tls 6514, http-alt 8080, https-alt 8443, mqtt-tls 8883, printer-raw 9100,
    fins-tcp 9600, codesys 11740, ge-srtp 18245, iec-104-tls 19998, dnp3-tls 19999, dnp3 20000, ethernet-ip 44818,
    ads 48898
"""
_UDP = """
    dns 53, tftp 69, kerberos-udp 88, portmap-udp 111, ntp 123, netbios-name 137, netbios-datagram 138, snmp 161,
    snmp-trap 162, modbus-udp 502, syslog 514, radius 1812, ssdp 1900, ethernet-ip-io 2222, knx 3671, ws-discovery 3702,
    synchrophasor-udp 4713, opc-ua-pubsub 4840, melsec-udp 5006, hart-ip-udp 5094, mdns 5353, llmnr 5355, coap 5683,
    coaps 5684, fins 9600, ge-egd 18246, dnp3-udp 20000, profinet-rt 34962, profinet-rtm 34963, profinet-rpc 34964,
    ethercat-udp 34980, ethernet-ip-udp 44818, bacnet 47808, ads-discovery 48899
"""
_SPELLINGS = """
    modbustcp modbus, s7comm s7, s7commplus s7, siemenss7 s7, isotsap s7, isoontcp s7, rfc1006 s7, mms s7,
    iec61850mms s7, opctcp opc-ua, enip ethernet-ip, cip ethernet-ip, iec608705104 iec-104, dnp dnp3, bacnetip bacnet,
    mqtts mqtt-tls, sntp ntp, cifs smb, sftp ssh, remotedesktop rdp, sqlserver ms-sql, postgres postgresql
"""

NAMES = {
    (protocol, int(port)): name
    for protocol, table in ((TCP, _TCP), (UDP, _UDP))
    for name, port in map(str.split, table.split(","))
}
ONE_WAY = ("syslog", "snmp-trap", "ethernet-ip-io", "opc-ua-pubsub", "ge-egd", "synchrophasor-udp", "profinet-rt")
CHATTER = ("netbios-name", "netbios-datagram", "ssdp", "ws-discovery", "mdns", "llmnr")
# Each tells its client of another port, which differs the next time.
BROKERS = ("ftp", "tftp", "ms-rpc", "portmap", "portmap-udp", "profinet-rpc")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_BY_NAME = {_bare(name): Run(protocol, 0, port, port) for (protocol, port), name in NAMES.items()}
_BY_NAME |= {spelling: _BY_NAME[_bare(name)] for spelling, name in map(str.split, _SPELLINGS.split(","))}


def named(name: str) -> Run | None:
    """The service that people call so, however they space it."""
    return _BY_NAME.get(_bare(name))


def is_fixed(protocol: int, port: int) -> bool:
    """Whether a port by itself is good evidence of a server."""
    return port < FIRST_UNPRIVILEGED or (protocol, port) in NAMES
