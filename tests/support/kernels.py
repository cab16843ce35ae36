"""Booting a guest so that whatever its kernel can find fails the test."""

import contextlib
import re
import time

from lab import boot
from lab.machine import wait_until

DEBUG = "debug"
# These do not all count as warnings, and so do not all end the guest.
_COMPLAINT = re.compile(r"BUG:|WARNING:|UBSAN:|INFO: |kmemleak: .*disabled")


@contextlib.contextmanager
def debugging(cpus=2, options=""):
    """The kernel of `make test-debug`. At the end the module must come out, and leave nothing behind."""
    with boot.guest(DEBUG, cpus=cpus, options=f"panic_on_warn=1 kasan.fault=panic log_buf_len=8M {options}") as machine:
        root = machine.root
        root.run("mount -t debugfs none /sys/kernel/debug; echo scan=off >/sys/kernel/debug/kmemleak")
        with machine.scope():
            yield machine
        # A tuned program holds the module until its namespace has gone, which the kernel does in its own time.
        assert wait_until(lambda: root.attempt("! grep -q ^hopper /proc/modules || rmmod hopper")[0] == 0)
        # An object counts once it is five seconds old, and has not changed between two scans.
        for _ in range(2):
            time.sleep(5)
            root.write("/sys/kernel/debug/kmemleak", b"scan")
        assert root.read("/sys/kernel/debug/kmemleak").decode() == ""
        log = root.run("dmesg")
        assert not (found := _COMPLAINT.search(log)), log[found.start() :][:6000]
        assert re.search(rb"debug_locks: +1", root.read("/proc/lockdep_stats"))


def checking(series, options="", cpus=1):
    if series == DEBUG:
        return debugging(options=options)
    return boot.guest(series, cpus=cpus, options=f"{boot.DEBUG} {options}")
