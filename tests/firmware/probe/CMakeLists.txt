# SPDX-License-Identifier: MIT OR GPL-2.0-only
# An application for test_firmware_probe.py, on mps2/an385, with the hardware that the sensor lacks.

cmake_minimum_required(VERSION 3.20)

set(MODULE ${CMAKE_CURRENT_LIST_DIR}/../../../zephyr-app)
list(APPEND EXTRA_ZEPHYR_MODULES ${MODULE})
set(EXTRA_DTC_OVERLAY_FILE ${MODULE}/app/boards/mps2_an385.overlay)

find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(probe C)

target_sources(app PRIVATE crypto.c interfaces.c main.c)
target_include_directories(app PRIVATE ${MODULE}/core ${MODULE}/../common)
target_compile_options(app PRIVATE -std=c11 -fasm)
