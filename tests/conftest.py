import contextlib
import functools
import os

import pytest

from lab import boot
from support import Router

SERIES = ["6.1", "6.12"]


@pytest.fixture(scope="session")
def session_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def native_machine(session_stack):
    if os.geteuid():
        pytest.skip("XDP on this kernel needs root")
    return session_stack.enter_context(boot.native())


@pytest.fixture(scope="session")
def booted(session_stack):
    """Boots each kernel once, and gives it with a router from before the module was loaded and one from after."""

    @functools.cache
    def boot_once(series):
        machine = session_stack.enter_context(boot.guest(series, options=boot.DEBUG))
        routers = {"portable": Router(machine)}
        machine.root.run("modprobe hopper")
        routers["tuned"] = Router(machine)
        return machine, routers

    return boot_once


@pytest.fixture
def native(native_machine):
    with native_machine.scope():
        yield native_machine


@pytest.fixture(params=SERIES)
def guest(request, booted):
    """A booted Debian kernel with the module loaded."""
    with booted(request.param)[0].scope() as machine:
        yield machine


@pytest.fixture(params=["native", *(f"{series}-{path}" for series in SERIES for path in ("portable", "tuned"))])
def router(request, booted):
    """The XDP object on each kernel and each crypto path."""
    if request.param == "native":
        return Router(request.getfixturevalue("native"))
    series, path = request.param.split("-")
    found = booted(series)[1][path]
    assert found.node.show()["forwarder"]["interfaces"][0]["crypto"] == path
    return found
