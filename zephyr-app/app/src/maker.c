/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Joins by a maker's certificate, if hopper_partition has a P-256 key and then its certificates,
 * all in DER. A product would keep the key in a secure element, and give HOPPER only its PSA
 * identifier.
 */
#include <hopper/hopper.h>
#include <psa/crypto.h>
#include <string.h>
#include <zephyr/init.h>
#include <zephyr/storage/flash_map.h>
#include <zephyr/sys/byteorder.h>

enum { SEQUENCE = 0x30, TWO_BYTES = 0x82, SECRET_AT = 7, SECRET_LEN = 32 };

static uint8_t file[1536];

/* The start of an ECPrivateKey of RFC 5915, with version 1. */
static bool has_key(void)
{
	return file[0] == SEQUENCE && file[1] < 0x80 &&
	       !memcmp(file + 2, "\x02\x01\x01\x04\x20", SECRET_AT - 2);
}

static const char *use_file(void)
{
	psa_key_attributes_t attributes = PSA_KEY_ATTRIBUTES_INIT;
	size_t start = 2 + file[1], end = start;
	psa_key_id_t key;

	while (end + 4 <= sizeof(file) && file[end] == SEQUENCE && file[end + 1] == TWO_BYTES) {
		end += 4 + sys_get_be16(file + end + 2);
	}
	if (end + 4 > sizeof(file)) {
		return "it is too long for this sensor";
	}
	psa_set_key_type(&attributes, PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_SECP_R1));
	psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_SIGN_MESSAGE);
	psa_set_key_algorithm(&attributes, PSA_ALG_ECDSA(PSA_ALG_SHA_256));
	if (psa_import_key(&attributes, file + SECRET_AT, SECRET_LEN, &key) != PSA_SUCCESS) {
		return "its key cannot be imported";
	}
	return hopper_use_certificate(key, file + start, end - start);
}

/* Before any thread runs, so that the first try to join has the certificate. */
static int use_makers_certificate(void)
{
	const struct flash_area *area;
	const char *refusal;

	if (flash_area_open(FIXED_PARTITION_ID(hopper_partition), &area) ||
	    flash_area_read(area, 0, file, sizeof(file)) || !has_key()) {
		return 0;
	}
	refusal = psa_crypto_init() == PSA_SUCCESS ? use_file() : "PSA Crypto does not start";
	memset(file + SECRET_AT, 0, SECRET_LEN);
	if (refusal) {
		printk("The maker's certificate is refused: %s\n", refusal);
	}
	return 0;
}

SYS_INIT(use_makers_certificate, APPLICATION, 1);
