# SPDX-License-Identifier: MIT OR GPL-2.0-only
# A script that stops a build whose interfaces cannot work. It reads the symbols of BUILD/IMAGE with NM.

execute_process(COMMAND ${NM} -S ${BUILD}/${IMAGE} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
file(READ ${BUILD}/.config config)
file(READ ${BUILD}/include/generated/zephyr/devicetree_generated.h devicetree)

function(refuse)
  string(CONCAT cause ${ARGV})
  file(REMOVE ${BUILD}/${IMAGE})
  message(FATAL_ERROR "HOPPER: ${cause}")
endfunction()

# Every Ethernet interface has link-layer data of the same size as ours.
if(NOT symbols MATCHES " ([0-9a-f]+) . _net_l2_data_hopper0")
  message(WARNING "HOPPER: this Zephyr names its interfaces in an unknown way, so they were not checked")
  return()
endif()
set(ethernet " ${CMAKE_MATCH_1} . _net_l2_data_")
string(REGEX MATCHALL "${ethernet}" ports "${symbols}")
list(POP_BACK ports)
list(LENGTH ports ports)
if(ports EQUAL 0)
  refuse("there is no Ethernet port. Enable one in the devicetree, and its driver in Kconfig")
endif()

foreach(name port second_port)
  if(devicetree MATCHES "#define DT_CHOSEN_hopper_${name} +([A-Za-z0-9_]+)")
    string(REGEX MATCH "#define ${CMAKE_MATCH_1}_ORD ([0-9]+)" found "${devicetree}")
    if(NOT symbols MATCHES "${ethernet}dts_ord_${CMAKE_MATCH_1}0[.\n]")
      string(REPLACE _ - name ${name})
      refuse("the chosen node hopper,${name} is neither an Ethernet nor a Wi-Fi interface")
    endif()
  elseif(name STREQUAL port AND ports GREATER 1 AND NOT config MATCHES "\nCONFIG_HOPPER_FORWARDER=y")
    message(WARNING "HOPPER: it takes the first of ${ports} Ethernet interfaces. Choose one with hopper,port")
  endif()
endforeach()

# The connection manager has a table of the larger of these two counts, and writes past it.
if(config MATCHES "\nCONFIG_NET_CONNECTION_MANAGER=y")
  string(REGEX MATCHALL " __net_if_dev_" interfaces "${symbols}")
  list(LENGTH interfaces interfaces)
  foreach(version 4 6)
    if(config MATCHES "\nCONFIG_NET_IF_MAX_IPV${version}_COUNT=([0-9]+)" AND NOT CMAKE_MATCH_1 LESS interfaces)
      return()
    endif()
  endforeach()
  refuse("with its own there are ${interfaces} interfaces. For the connection manager, set "
         "CONFIG_NET_IF_MAX_IPV4_COUNT and CONFIG_NET_IF_MAX_IPV6_COUNT to ${interfaces}")
endif()
