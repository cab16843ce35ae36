"""An ordinary Modbus/TCP server and client, which know nothing of HOPPER.

Usage: modbus.py serve | modbus.py ADDRESS VALUE
"""

import asyncio
import sys

from pymodbus.client import ModbusTcpClient
from pymodbus.datastore import ModbusSequentialDataBlock, ModbusServerContext, ModbusSlaveContext
from pymodbus.server import ModbusTcpServer

GATE = 0


async def serve() -> None:
    registers = ModbusSlaveContext(hr=ModbusSequentialDataBlock(0, [0] * 8))  # type: ignore[no-untyped-call]
    context = ModbusServerContext(slaves=registers)  # type: ignore[no-untyped-call]
    server = ModbusTcpServer(context, address=("0.0.0.0", 502))
    await server.listen()
    print("serving", flush=True)
    await server.serving


def move_gate(address: str, percent: int) -> None:
    with ModbusTcpClient(address, timeout=30) as client:
        client.write_register(GATE, percent)
        print(client.read_holding_registers(GATE).registers[0])


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        asyncio.run(serve())
    else:
        move_gate(sys.argv[1], int(sys.argv[2]))
