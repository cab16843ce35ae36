"""OPC UA, S7, EtherNet/IP and BACnet, from the Python programs that `make test-plant` installs."""

from lab import ROOT
from lab.machine import wait_until
from plant.whole.jobs import PROGRAMS, needs, values
from plant.whole.network import AT, BROADCAST, FLOATING

_PYTHON = f"env HOME=/var/lib {ROOT}/build/plant/venv/bin/python -B"


@needs("office scada tcp/4840")
def opc_ua(plant):
    for name in ("scada-a", "scada-b"):
        plant[name].start(f"{_PYTHON} {PROGRAMS}/opc_ua.py serve {name}", ready="serving")

    def work():
        assert plant["office"].run(f"{_PYTHON} {PROGRAMS}/opc_ua.py read {FLOATING}") == f"{plant.active_half()}\n"

    return work


@needs("laptops plc-1 tcp/102", "scada plc-1 tcp/102")
def s7(plant):
    program = f"{_PYTHON} {PROGRAMS}/s7_block.py"
    plant["plc-1"].start(f"{program} serve", ready="serving")

    def work():
        value = next(values)
        plant["laptop"].run(f"{program} write {AT['plc-1']} {value}")
        assert plant[plant.active_half()].run(f"{program} read {AT['plc-1']}") == f"{value}\n"

    return work


@needs("plc-1 plc-2 tcp/44818", "scada plc-2 tcp/44818")
def ethernet_ip(plant):
    plant["plc-2"].start(f"{_PYTHON} -m cpppo.server.enip --no-config --address {AT['plc-2']} Speed=INT")
    assert wait_until(lambda: plant["plc-2"].run("ss -Hlt sport 44818"))
    client = f"{_PYTHON} -m cpppo.server.enip.client --print --timeout 20 --address {AT['plc-2']}"

    def work():
        value = next(values)
        plant["plc-1"].run(f"{client} 'Speed=(INT){value}'")
        assert f"== [{value}]" in plant[plant.active_half()].run(f"{client} Speed")

    return work


@needs(f"services {BROADCAST} udp/47808", "services hvac udp/47808", "hvac services udp/47808")
def bacnet(plant):
    program = f"{_PYTHON} {PROGRAMS}/bacnet.py"
    plant["hvac"].start(f"{program} serve {AT['hvac']}/24", ready="serving")

    def work():
        assert plant["services"].run(f"{program} find {AT['services']}/24") == f"{AT['hvac']} air-handler\n"

    return work
