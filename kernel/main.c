// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/module.h>
#include <net/genetlink.h>

#include "crypto.h"
#include "datapath.h"

static int __init hopper_init(void)
{
	int err = hopper_crypto_init();

	if (err)
		return err;
	err = hopper_nodes_init();
	if (err)
		goto err_crypto;
	err = hopper_handler_init();
	if (err)
		goto err_nodes;
	err = hopper_netlink_init();
	if (err)
		goto err_handler;
	/* A host does not need the kfuncs, and a router can do without. */
	if (hopper_kfunc_init())
		pr_notice("built without BTF, so XDP keeps to its portable path\n");
	return 0;

err_handler:
	hopper_handler_exit();
err_nodes:
	hopper_nodes_exit();
err_crypto:
	hopper_crypto_exit();
	return err;
}

static void __exit hopper_exit(void)
{
	hopper_netlink_exit();
	hopper_handler_exit();
	hopper_nodes_exit();
	hopper_crypto_exit();
}

module_init(hopper_init);
module_exit(hopper_exit);
MODULE_DESCRIPTION("HOPPER: per-flow packet tags for industrial networks");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_ALIAS_GENL_FAMILY(HOPPER_GENL_NAME);
/* The generic code is built in, so without this the crypto API would never look for the CPU's own. */
MODULE_SOFTDEP("pre: crypto-sha256 crypto-aes");
