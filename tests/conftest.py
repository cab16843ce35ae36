import contextlib
import functools
import os
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from lab import boot, postgres
from support import B4, SEALED, SERIES, Router, epoch, kernels
from support.priorities import competing
from support.topology import Cell, Wire

# These start first, so that the short ones are left to even the workers out.
LONGEST = [*reversed(SERIES), "test_no_loss", "test_controller", "test_links", "test_bench", "test_models"]
LONG = Path(__file__).with_name("long.txt").read_text().replace("[", "[[]").splitlines()[1:]
# A guest of this kernel, without the module, takes the place of the running kernel.
STAND_IN = os.environ.get("HOPPER_NATIVE")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps the tests of one guest, or else of one file, on one worker, so that nothing boots twice."""
    places = {}
    for item in items:
        values = map(str, item.callspec.params.values()) if hasattr(item, "callspec") else ()
        series = next((one for value in values for one in SERIES if value.partition("-")[0] == one), None)
        if not series and "booted" in item.fixturenames and not hasattr(item, "callspec"):
            series = SERIES[-1]
        if series:
            item.add_marker(pytest.mark.guest)
        if any(fnmatchcase(f"{item.path.name}::{item.name}", pattern) for pattern in LONG):
            item.add_marker(pytest.mark.long)
        group = series or item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
        places[item] = LONGEST.index(group) if group in LONGEST else len(LONGEST)
    items.sort(key=places.get)


def pytest_runtest_setup(item):
    if item.get_closest_marker("platforms") and not os.environ.get("HOPPER_PLATFORMS"):
        pytest.skip("needs the kernels of `make test-platforms`")
    if item.get_closest_marker("long") and not os.environ.get("HOPPER_LONG"):
        pytest.skip("takes too long for CI: run `make test-long`")


@pytest.fixture(scope="session")
def session_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def needs_postgres():
    if not postgres.PROGRAMS:
        pytest.skip("needs Debian's postgresql, which `make test` installs")


@pytest.fixture(scope="session")
def database_server(needs_postgres, session_stack):
    server = session_stack.enter_context(postgres.cluster())
    server.start()
    return server


@pytest.fixture
def state_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPPER_STATE_KEY", str(tmp_path / "state.key"))
    return tmp_path / "state.key"


@pytest.fixture(scope="session")
def native_machine(session_stack):
    if STAND_IN:
        machine = session_stack.enter_context(kernels.checking(STAND_IN, "modprobe.blacklist=hopper"))
        session_stack.enter_context(competing(machine))
        return machine
    if os.geteuid():
        pytest.skip("XDP on this kernel needs root")
    return session_stack.enter_context(boot.native())


@pytest.fixture(scope="session")
def booted(session_stack):
    """Boots each kernel once, and gives it with a router and a host from before the module, and a router from after."""

    @functools.cache
    def boot_once(series):
        machine = session_stack.enter_context(kernels.checking(series))
        if boot.architecture_of(series) == "armhf":
            machine.root.run("modprobe hopper")
            return machine, {}
        routers = {"portable": Router(machine), "endpoint": Wire(machine)}
        routers["endpoint"].install(
            epoch(addresses=[B4]), epoch(SEALED, 6, send=False, addresses=[B4]), options="--bpf"
        )
        machine.root.run("modprobe hopper")
        routers["tuned"] = Router(machine)
        session_stack.enter_context(competing(machine))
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


def machine_for(request, booted, name):
    if name != "bpf":
        return booted(name)[0]
    if not STAND_IN and os.path.exists("/sys/module/hopper"):
        pytest.skip("this kernel has the module, so hosts would not fall back on BPF")
    return request.getfixturevalue("native_machine")


@pytest.fixture(params=[*SERIES, "bpf"])
def hosting(request, booted):
    """A machine for hosts: with the module, or this kernel, where they tag in BPF."""
    with machine_for(request, booted, request.param).scope() as machine:
        yield machine


@pytest.fixture(params=[SERIES[-1], "bpf", "bpf-delegate"])
def wiring(request, booted):
    """Makes a Wire for one datapath. `6.1-kfuncs` would be a host in BPF that has the module's crypto."""
    name, _, kind = request.param.partition("-")
    with machine_for(request, booted, name).scope() as machine:
        options = "--bpf" if kind == "kfuncs" else ""
        yield (
            functools.partial(Cell, machine)
            if kind == "delegate"
            else functools.partial(Wire, machine, options=options)
        )


@pytest.fixture(params=["native", *(f"{series}-{path}" for series in SERIES for path in ("portable", "tuned"))])
def router(request, booted):
    """The XDP object on each kernel and each crypto path."""
    if request.param == "native":
        return Router(request.getfixturevalue("native"))
    series, path = request.param.split("-")
    found = booted(series)[1][path]
    assert found.node.show()["forwarder"]["interfaces"][0]["crypto"] == path
    return found
