"""The way to the timed loops in bench.so. Runs in the agent. Times are nanoseconds for each packet."""

import ctypes
import functools
import os
from typing import NamedTuple

from bench import BUILT
from lab import bpf

HONEST, FORGED, ZERO_TAGS, ONE_FLOW, FORGED_NETWORKS = range(5)
ANY_VERDICT = 255


class Workload(NamedTuple):
    frame: bytes
    roots: bytes
    held: int
    parameters: bytes  # struct hopper_params


class _Workload(ctypes.Structure):
    _fields_ = [
        ("frame", ctypes.c_char_p),
        ("roots", ctypes.c_char_p),
        ("len", ctypes.c_uint32),
        ("held", ctypes.c_uint32),
        ("params", ctypes.c_uint8 * 4),
    ]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(f"{BUILT}/bench.so")
    library.open_driver.restype = ctypes.c_void_p
    return library


def _pointer(work: Workload) -> object:
    parameters = (ctypes.c_uint8 * 4)(*work.parameters)
    return ctypes.pointer(_Workload(work.frame, work.roots, len(work.frame), work.held, parameters))


def _time(name: str, *arguments: object) -> float:
    function = getattr(_library(), name)
    function.restype = ctypes.c_double
    result: float = function(*arguments)
    if result < 0:
        raise RuntimeError(f"{name}: a packet was lost or got the wrong verdict")
    return result


def pin() -> list[int]:
    """Keeps the agent on one CPU, whose share of the flow cache then stays warm. Returns all that there are."""
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cpus[-1:])
    return cpus


def program_on(node: str, interface: str) -> int:
    with bpf.attached_program(node, interface) as program:
        return os.dup(program)


def make_pool(work: Workload, kind: int, count: int) -> int:
    entries = ctypes.c_void_p()
    driver: int | None = _library().open_driver(f"{BUILT}/driver.bpf.o".encode(), count, ctypes.byref(entries))
    if not driver:
        raise RuntimeError("cannot load the driver")
    _library().fill_pool(_pointer(work), kind, count, entries)
    return driver


def time_driven(pool: int, program: int, work: Workload, repeat: int, verdict: int) -> float:
    return _time("time_driven", ctypes.c_void_p(pool), program, _pointer(work), repeat, verdict)


def time_native(name: str, work: Workload, derives: bool, repeat: int) -> float:
    return _time(name, _pointer(work), derives, repeat)


def time_on_cpus(program: int, work: Workload, repeat: int, cpus: list[int]) -> float:
    return _time("time_on_cpus", program, _pointer(work), repeat, (ctypes.c_int * len(cpus))(*cpus), len(cpus))


def time_burst(sender: int, frame: bytes, repeat: int) -> float:
    return _time("time_burst", sender, frame, len(frame), repeat)


def time_counted_burst(sender: int, frame: bytes, repeat: int) -> float:
    """The same, while the kernel adds up the time that each program takes."""
    counting = bpf.check(bpf.libbpf.bpf_enable_stats(0))
    try:
        return time_burst(sender, frame, repeat)
    finally:
        os.close(counting)


def time_one_by_one(sender: int, receiver: int, packet: bytes, repeat: int) -> float:
    return _time("time_one_by_one", sender, receiver, packet, len(packet), repeat, None)


def time_each(sender: int, receiver: int, packet: bytes, repeat: int) -> list[float]:
    each = (ctypes.c_float * repeat)()
    _time("time_one_by_one", sender, receiver, packet, len(packet), repeat, each)
    return each[:]
