"""Jobs that need only the programs that CI has."""

import socket
import sys

from lab import ROOT
from plant.whole.jobs import call, common, needs, values
from plant.whole.network import AT, BROADCAST, FLOATING, POOL
from support.outskirts import talks

_MODBUS = f"{sys.executable} {ROOT}/scripts/demo/modbus.py"
_UDHCPD = f"""\
interface eth0
start {POOL[0]}
end {POOL[1]}
lease_file /var/lib/leases
pidfile /var/lib/udhcpd.pid
option subnet 255.255.255.0
option router 10.0.2.1
"""


@needs()
def dhcp(plant):
    plant["services"].write("/var/lib/udhcpd.conf", _UDHCPD.encode())
    plant["services"].write("/var/lib/leases", b"")
    plant["services"].start("busybox udhcpd -f -a 10 /var/lib/udhcpd.conf", ready="started")
    return lambda: common.lease(plant)


@needs("scada plc-1 tcp/502")
def modbus(plant):
    plant["plc-1"].start(f"{_MODBUS} serve", ready="serving")

    def work():
        value = next(values)
        assert plant[plant.active_half()].run(f"{_MODBUS} {AT['plc-1']} {value}") == f"{value}\n"

    return work


@needs("office scada tcp/4840", "laptops plc-1 tcp/102", "plc-1 plc-2 tcp/44818")
def streams(plant):
    def work():
        assert call(plant["office"], FLOATING, plant[plant.active_half()], 4840) == AT["office"]
        call(plant["laptop"], AT["plc-1"], plant["plc-1"], 102)
        call(plant["plc-1"], AT["plc-2"], plant["plc-2"], 44818)

    return work


@needs("services ups udp/161", "ups services udp/162")
def ups(plant):
    def work():
        for client, server, port in (("services", "ups", 161), ("ups", "services", 162)):
            assert talks(plant[client], AT[client], plant[server], AT[server], port)

    return work


@needs(f"services {BROADCAST} udp/47808", "services hvac udp/47808", "hvac services udp/47808")
def discovery(plant):
    """Between equal ports, as in BACnet."""

    def work():
        asker, device = (plant[name].socket("0.0.0.0", port=47808) for name in ("services", "hvac"))
        asker.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        asker.sendto(b"who is there", (BROADCAST, 47808))
        assert asker.recv(99) == b"who is there"
        device.sendto(b"I am", device.recvfrom(99)[1])
        asker.sendto(b"read", asker.recvfrom(99)[1])
        assert device.recv(99) == b"read"
        asker.close()
        device.close()

    return work


@needs(*common.TRACES)
def traceroute(plant):
    return lambda: common.check_traces(plant, "busybox traceroute")


JOBS = [common.failover, dhcp, modbus, streams, ups, discovery, common.container, common.ping, traceroute, common.ospf]
