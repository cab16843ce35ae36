"""Usage: opc_ua.py serve NAME | opc_ua.py read ADDRESS"""

import asyncio
import logging
import sys

from asyncua import Client, Server

STATION = "ns=1;s=station"


async def serve(name):
    server = Server()
    await server.init()
    server.set_endpoint("opc.tcp://0.0.0.0:4840")
    await server.nodes.objects.add_variable(STATION, "1:station", name)
    async with server:
        print("serving", flush=True)
        await asyncio.Future()


async def read(address):
    async with Client(f"opc.tcp://{address}:4840", timeout=20) as client:
        print(await client.get_node(STATION).read_value())


logging.basicConfig(level=logging.ERROR)
asyncio.run({"serve": serve, "read": read}[sys.argv[1]](sys.argv[2]))
