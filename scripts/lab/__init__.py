"""Networks of namespaces, on this kernel or in a QEMU guest, for the tests and the demo.

Python is slow under emulation, so packets are built and judged outside. A small agent inside does the system calls.
"""

import os

ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
XDP_OBJECT = f"{ROOT}/build/bpf/hopper.bpf.o"
PATH = f"{ROOT}/build/bin:/usr/sbin:/usr/bin:/sbin:/bin"
