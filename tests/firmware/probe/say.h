/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Through the shell, since printk() would mix its bytes with the shell's. */
#ifndef PROBE_SAY_H
#define PROBE_SAY_H

#include <zephyr/shell/shell_uart.h>

#define say(...) shell_print(shell_backend_uart_get_ptr(), __VA_ARGS__)

#endif
