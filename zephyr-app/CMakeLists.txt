# SPDX-License-Identifier: MIT OR GPL-2.0-only

if(NOT CONFIG_HOPPER)
  return()
endif()

include(cmake/refusals.cmake)

set(COMMON ${CMAKE_CURRENT_LIST_DIR}/../common)

zephyr_include_directories(include)
zephyr_library_named(hopper)
zephyr_library_include_directories(core ${COMMON})
zephyr_library_link_libraries_ifdef(CONFIG_MBEDTLS mbedTLS)
# GNU's keywords, but not its dialect, in which the C library defines types that Zephyr's POSIX API has too.
zephyr_library_compile_options(-std=c11 -fasm -fno-strict-aliasing)

set(CORE
  ${COMMON}/bundle.c ${COMMON}/channel/enrolment.c ${COMMON}/message.c
  core/base/bridge.c core/choice.c core/datagrams.c core/base/keyring.c core/loader.c core/macs.c
  core/neighbours.c core/node.c core/primitives.c core/receive.c core/base/records.c core/base/requests.c
  core/reset.c core/secrets.c core/send.c core/windows.c
)
zephyr_library_sources(${CORE}
  lib/filters.c lib/interface.c lib/kinds.c lib/load.c lib/packets.c lib/system.c
)
zephyr_library_sources_ifdef(CONFIG_HOPPER_FOLLOW
  ${COMMON}/channel/channel.c ${COMMON}/channel/client.c ${COMMON}/channel/keep.c ${COMMON}/channel/report.c
  core/base/alarms.c core/base/heads.c lib/channel_crypto.c lib/follow.c lib/sleep.c
)
zephyr_library_sources_ifdef(CONFIG_HOPPER_JOIN
  ${COMMON}/join/frame.c ${COMMON}/join/joiner.c ${COMMON}/join/noise.c lib/applicant.c lib/join.c lib/x25519.c
)
zephyr_library_sources_ifdef(CONFIG_HOPPER_ADDRESSES lib/addresses.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_CRYPTO_CHECK lib/crypto_check.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_CRYPTO_DRIVER lib/crypto_driver.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_CRYPTO_PSA lib/crypto_psa.c)
zephyr_library_sources_ifdef(CONFIG_HOPPER_SHELL lib/paste.c lib/shell.c)

if(CONFIG_HOPPER_SOCKET_ERRORS)
  zephyr_library_sources(lib/sockets.c)
  zephyr_link_libraries(-Wl,--wrap=net_try_send_data)
  zephyr_link_libraries_ifdef(CONFIG_NET_SOCKETS_PACKET -Wl,--wrap=net_context_sendto)
endif()

# Optimised as one, the module is smaller.
if(CONFIG_HOPPER_LEAN AND CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT CONFIG_ARCH_POSIX)
  zephyr_library_compile_options(-flto -ffat-lto-objects)
  set_source_files_properties(lib/sockets.c PROPERTIES COMPILE_OPTIONS -fno-lto)
endif()

# Only the linked image tells which interfaces the drivers have made.
set_property(GLOBAL APPEND PROPERTY extra_post_build_commands
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DBUILD=${PROJECT_BINARY_DIR} -DIMAGE=${KERNEL_ELF_NAME}
          -P ${CMAKE_CURRENT_LIST_DIR}/cmake/interfaces.cmake
)
