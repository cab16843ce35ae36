"""Usage: s7_block.py serve | s7_block.py write ADDRESS VALUE | s7_block.py read ADDRESS"""

import signal
import sys

from snap7 import Client, Server, SrvArea

if sys.argv[1] == "serve":
    server = Server()
    server.register_area(SrvArea.DB, 1, bytearray(2))
    server.start()
    print("serving", flush=True)
    signal.pause()
else:
    client = Client().connect(sys.argv[2], 0, 1)
    if sys.argv[1] == "write":
        client.db_write_int(1, 0, int(sys.argv[3]))
    else:
        print(client.db_read_int(1, 0))
    client.disconnect()
