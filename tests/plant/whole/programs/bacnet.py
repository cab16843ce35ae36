"""Usage: bacnet.py serve|find OWN-ADDRESS/LENGTH

`find` broadcasts a Who-Is, and reads the name of the device that answers.
"""

import asyncio
import sys

from bacpypes3.app import Application
from bacpypes3.argparse import SimpleArgumentParser

DEVICE = 23


def application(address, name, instance):
    options = ["--address", address, "--name", name, "--instance", str(instance)]
    return Application.from_args(SimpleArgumentParser().parse_args(options))


async def serve(address):
    application(address, "air-handler", DEVICE)
    print("serving", flush=True)
    await asyncio.Future()


async def find(address):
    station = application(address, "station", 1)
    (found,) = await station.who_is(DEVICE, DEVICE, timeout=20)
    print(found.pduSource, await station.read_property(found.pduSource, found.iAmDeviceIdentifier, "object-name"))
    station.close()


asyncio.run({"serve": serve, "find": find}[sys.argv[1]](sys.argv[2]))
