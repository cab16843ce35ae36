"""These tests take finished images: the sensor's in HOPPER_FIRMWARE, and others' in HOPPER_FIRMWARE_NAME."""

import os
from pathlib import Path

import pytest

from lab.firmware import Firmware, board_of
from support.topology import without_ipv6

IMAGE = os.environ.get("HOPPER_FIRMWARE")
# What an application says once it has started. The samples say nothing that both boards show.
READY = {"sensor": "The sensor is running", "lean": "The sensor is running", "probe": "The probe is running"}


def pytest_configure(config):
    config.addinivalue_line("markers", "application(name): takes the image in HOPPER_FIRMWARE_NAME")


def pytest_collection_modifyitems(config, items):
    def is_for_another_board(item):
        return any(mark.args[0] != board_of(Path(IMAGE)) for mark in item.iter_markers("board"))

    if IMAGE:
        if not Path(IMAGE).is_file():
            raise pytest.UsageError(f"HOPPER_FIRMWARE names {IMAGE}, which is no file")
        config.hook.pytest_deselected(items=[item for item in items if is_for_another_board(item)])
        items[:] = [item for item in items if not is_for_another_board(item)]


@pytest.fixture
def application(request):
    mark = request.node.get_closest_marker("application")
    return mark.args[0] if mark else "sensor"


@pytest.fixture
def image(application):
    variable = "HOPPER_FIRMWARE" if application == "sensor" else f"HOPPER_FIRMWARE_{application.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"this test needs an image built with Zephyr, in {variable}; see docs/firmware.md")
    if not Path(os.environ[variable]).is_file():
        pytest.fail(f"{variable} names {os.environ[variable]}, which is no file")
    return Path(os.environ[variable]).resolve()


@pytest.fixture
def cables(image, native):
    """The node that holds the device's TAP devices."""
    return without_ipv6(native.node("cables"))


@pytest.fixture
def device(application, image, cables, tmp_path):
    """Powered, with nothing in its flash."""
    firmware = Firmware(image, cables, tmp_path, ready=READY.get(application))
    try:
        firmware.power_on()
        yield firmware
    finally:
        firmware.cut_power()
        print(firmware.log[-6000:])
