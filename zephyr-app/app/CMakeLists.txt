# SPDX-License-Identifier: MIT OR GPL-2.0-only

cmake_minimum_required(VERSION 3.20)

# For a workspace whose manifest does not name the module.
list(APPEND EXTRA_ZEPHYR_MODULES ${CMAKE_CURRENT_LIST_DIR}/..)

find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(sensor C)

target_sources(app PRIVATE src/commands.c src/main.c)
target_sources_ifdef(CONFIG_MQTT_LIB app PRIVATE src/broker.c)
target_sources_ifdef(CONFIG_SENSOR_CERTIFICATE app PRIVATE src/maker.c)
