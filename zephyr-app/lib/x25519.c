/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The key agreement that common/join/noise.h asks of the platform. */
#include <psa/crypto.h>

#include "join/noise.h"
#include "module.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

bool hopper_x25519(const u8 *secret, const u8 *point, u8 *result)
{
	psa_key_attributes_t attributes = PSA_KEY_ATTRIBUTES_INIT;
	psa_key_id_t key = PSA_KEY_ID_NULL;
	u8 clamped[HOPPER_SECRET_LEN], any = 0;
	psa_status_t status;
	size_t len;

	/* PSA leaves it to each provider whether importing a key clamps it. */
	memcpy(clamped, secret, sizeof(clamped));
	clamped[0] &= 0xf8;
	clamped[sizeof(clamped) - 1] = (clamped[sizeof(clamped) - 1] & 0x7f) | 0x40;
	psa_set_key_type(&attributes, PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_MONTGOMERY));
	psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_DERIVE);
	psa_set_key_algorithm(&attributes, PSA_ALG_ECDH);
	status = psa_import_key(&attributes, clamped, sizeof(clamped), &key) ?:
			 psa_raw_key_agreement(PSA_ALG_ECDH, key, point, HOPPER_POINT_LEN, result,
					       HOPPER_POINT_LEN, &len);
	psa_destroy_key(key);
	hopper_wipe(clamped, sizeof(clamped));
	if (status == PSA_ERROR_INSUFFICIENT_MEMORY) {
		LOG_ERR("PSA Crypto has no heap or no key slot left for X25519");
	}
	for (int i = 0; status == PSA_SUCCESS && i < HOPPER_POINT_LEN; i++) {
		any |= result[i];
	}
	return any;
}
