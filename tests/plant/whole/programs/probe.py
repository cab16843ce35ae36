"""Usage: probe.py SOURCE MARK PORT,... ADDRESS...

Sends each address a ping, and each of its ports a SYN and a datagram. MARK is their source port and the ping's
identifier, by which a receiver knows the sender even behind a NAT.
"""

import socket
import struct
import sys

source, mark, ports, addresses = sys.argv[1], int(sys.argv[2]), sys.argv[3].split(","), sys.argv[4:]


def opened(kind, protocol=0):
    made = socket.socket(socket.AF_INET, kind | socket.SOCK_NONBLOCK, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Probes that wait for ARP count against the buffer.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    # A reset leaves nothing behind that the next scan could meet.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    made.bind((source, mark))
    return made


for address in addresses:
    with opened(socket.SOCK_RAW, socket.IPPROTO_ICMP) as pings, opened(socket.SOCK_DGRAM) as datagrams:
        pings.sendto(struct.pack(">BxHH2x", 8, 0xF7FF - mark, mark), (address, 0))
        for port in map(int, ports):
            datagrams.sendto(b"probe", (address, port))
            with opened(socket.SOCK_STREAM) as stream:
                stream.connect_ex((address, port))
