/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The module uses the network names of Zephyr 4.4. This gives them to earlier versions. */
#ifndef HOPPER_NET_NAMES_H
#define HOPPER_NET_NAMES_H

#include <zephyr/net/net_ip.h>

#ifndef NET_AF_INET
#define NET_AF_UNSPEC AF_UNSPEC
#define NET_AF_INET AF_INET
#define NET_AF_INET6 AF_INET6
#define NET_AF_PACKET AF_PACKET
#define NET_IPPROTO_TCP IPPROTO_TCP
#define NET_IPPROTO_UDP IPPROTO_UDP
#define NET_SOCK_DGRAM SOCK_DGRAM
#define net_htonl htonl
#define net_htons htons
#define net_in_addr in_addr
#define net_in6_addr in6_addr
#define net_sockaddr sockaddr
#define net_sockaddr_ll sockaddr_ll
#define net_socklen_t socklen_t
#endif

#endif
