"""These tests take a finished image of the sensor, which HOPPER_FIRMWARE names."""

import os
from pathlib import Path

import pytest

from lab.firmware import Firmware, board_of
from support.topology import without_ipv6

IMAGE = os.environ.get("HOPPER_FIRMWARE")


def pytest_collection_modifyitems(config, items):
    def is_for_another_board(item):
        return any(mark.args[0] != board_of(Path(IMAGE)) for mark in item.iter_markers("board"))

    if IMAGE:
        if not Path(IMAGE).is_file():
            raise pytest.UsageError(f"HOPPER_FIRMWARE names {IMAGE}, which is no file")
        config.hook.pytest_deselected(items=[item for item in items if is_for_another_board(item)])
        items[:] = [item for item in items if not is_for_another_board(item)]


@pytest.fixture
def image():
    if not IMAGE:
        pytest.skip("the firmware tests need an image built with Zephyr, in HOPPER_FIRMWARE; see docs/firmware.md")
    return Path(IMAGE).resolve()


@pytest.fixture
def cables(image, native):
    """The node that holds the device's TAP devices."""
    return without_ipv6(native.node("cables"))


@pytest.fixture
def device(image, cables, tmp_path):
    """Powered, with nothing in its flash."""
    firmware = Firmware(image, cables, tmp_path)
    try:
        firmware.power_on()
        yield firmware
    finally:
        firmware.cut_power()
        print(firmware.log[-6000:])
