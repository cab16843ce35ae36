# SPDX-License-Identifier: MIT OR GPL-2.0-only

if(NOT CONFIG_HOPPER)
  return()
endif()

set(COMMON ${CMAKE_CURRENT_LIST_DIR}/../common)

zephyr_include_directories(include)
zephyr_library_named(hopper)
zephyr_library_include_directories(core ${COMMON})
zephyr_library_link_libraries_ifdef(CONFIG_MBEDTLS mbedTLS)
zephyr_library_compile_options(-std=gnu11 -fno-strict-aliasing)

zephyr_library_sources(
  ${COMMON}/bundle.c ${COMMON}/channel/enrolment.c ${COMMON}/message.c
  core/base/bridge.c core/choice.c core/datagrams.c core/base/keyring.c core/loader.c core/macs.c
  core/neighbours.c core/node.c core/primitives.c core/receive.c core/base/records.c core/base/requests.c
  core/secrets.c core/send.c core/windows.c
  lib/filters.c lib/interface.c lib/load.c lib/packets.c lib/system.c
)
zephyr_library_sources_ifdef(CONFIG_HOPPER_FOLLOW
  ${COMMON}/channel/channel.c ${COMMON}/channel/client.c ${COMMON}/channel/keep.c
  core/base/alarms.c core/base/heads.c lib/channel_crypto.c lib/follow.c lib/sleep.c
)
zephyr_library_sources_ifdef(CONFIG_HOPPER_ADDRESSES lib/addresses.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_CRYPTO_DRIVER lib/crypto_driver.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_CRYPTO_PSA lib/crypto_psa.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_SHELL lib/paste.c lib/shell.c)
