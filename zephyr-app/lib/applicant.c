/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the device joins with: its key pair, the controller's public key, and a maker's certificate.
 */
#include <psa/crypto.h>
#include <zephyr/shell/shell.h>

#include "base/records.h"
#include "join.h"
#include "module.h"
#include "sleep.h"

LOG_MODULE_DECLARE(hopper, CONFIG_HOPPER_LOG_LEVEL);

BUILD_ASSERT(HOPPER_FINGERPRINT_TEXT_SIZE == HOPPER_FINGERPRINT_SIZE);

/* ECDSA on P-521. */
enum { LONGEST_SIGNATURE = 132 };

static const char cannot_store[] = "the settings cannot store it";

static struct hopper_applicant applicant;
static bool has_pair, knows_controller;

static struct {
	/* Through a pointer, so that an image with no certificate links no signing. */
	psa_status_t (*sign)(const u8 *text, size_t *len);
	psa_key_id_t key;
	psa_algorithm_t algorithm;
	u8 signature[LONGEST_SIGNATURE];
} maker;

/* As people paste it: in either case, and with spaces or colons. */
static bool read_point(const char *text, u8 *point)
{
	u32 digits = 0;

	for (u8 value; *text; text++) {
		if (strchr(": \t\r\n", *text)) {
			continue;
		}
		if (char2hex(*text, &value) || digits == 2 * HOPPER_POINT_LEN) {
			return false;
		}
		point[digits / 2] = digits % 2 ? point[digits / 2] | value : value << 4;
		digits++;
	}
	return digits == 2 * HOPPER_POINT_LEN;
}

/* The joiner and the signature are about the keys as they were. */
static void start_afresh(void)
{
	hopper_join_stop();
	applicant.signature_len = 0;
	hopper_follow_nudge();
}

/* The pair is stored before anyone sees its fingerprint. */
static const char *make_pair(void)
{
	struct hopper_key_pair pair;
	const char *error = NULL;

	hopper_random(pair.secret, sizeof(pair.secret));
	if (!hopper_key_pair_complete(&pair)) {
		error = "PSA Crypto cannot compute X25519";
	} else if (!hopper_key_pair_write(&pair)) {
		error = cannot_store;
	} else {
		applicant.pair = pair;
		has_pair = true;
		start_afresh();
	}
	hopper_wipe(&pair, sizeof(pair));
	return error;
}

const char *hopper_applicant_prepare(void)
{
	char fingerprint[HOPPER_FINGERPRINT_SIZE];
	const char *error;

	if (has_pair) {
		return NULL;
	}
	knows_controller = hopper_controller_key_read(applicant.controller) ||
			   read_point(CONFIG_HOPPER_CONTROLLER_KEY, applicant.controller);
	has_pair = hopper_key_pair_read(&applicant.pair);
	error = has_pair ? NULL : make_pair();
	if (error) {
		LOG_ERR("there is no key pair to join with: %s", error);
		return error;
	}
	hopper_join_fingerprint(applicant.pair.point, fingerprint);
	LOG_INF("the device's fingerprint is %s", fingerprint);
	return NULL;
}

const struct hopper_applicant *hopper_applicant(void)
{
	return has_pair && knows_controller ? &applicant : NULL;
}

const char *hopper_applicant_vouch(void)
{
	u8 text[HOPPER_VOUCHED_LEN];
	size_t len;

	if (!maker.sign || applicant.signature_len) {
		return NULL;
	}
	hopper_join_vouched(&applicant, text);
	if (maker.sign(text, &len) != PSA_SUCCESS) {
		return "PSA Crypto cannot sign with the certificate's key";
	}
	applicant.signature = maker.signature;
	applicant.signature_len = len;
	return NULL;
}

static psa_status_t sign(const u8 *text, size_t *len)
{
	return psa_sign_message(maker.key, maker.algorithm, text, HOPPER_VOUCHED_LEN,
				maker.signature, sizeof(maker.signature), len);
}

/* 0 if the key allows none that the controller can check. */
static psa_algorithm_t algorithm_of(psa_key_id_t key)
{
	psa_key_attributes_t attributes = PSA_KEY_ATTRIBUTES_INIT;
	psa_algorithm_t allowed, hash;
	bool signs;

	psa_get_key_attributes(key, &attributes);
	allowed = psa_get_key_algorithm(&attributes);
	signs = psa_get_key_usage_flags(&attributes) & PSA_KEY_USAGE_SIGN_MESSAGE;
	psa_reset_key_attributes(&attributes);
	hash = PSA_ALG_GET_HASH(allowed);
	if (!signs || !PSA_ALG_IS_ECDSA(allowed) ||
	    (hash != PSA_ALG_SHA_256 && hash != PSA_ALG_ANY_HASH)) {
		return 0;
	}
	return PSA_ALG_IS_DETERMINISTIC_ECDSA(allowed) ?
		       PSA_ALG_DETERMINISTIC_ECDSA(PSA_ALG_SHA_256) :
		       PSA_ALG_ECDSA(PSA_ALG_SHA_256);
}

const char *hopper_use_certificate(uint32_t key, const void *certificates, size_t len)
{
	enum { DER_SEQUENCE = 0x30 };
	const char *refusal = NULL;
	psa_algorithm_t algorithm;

	k_mutex_lock(&hopper_loading, K_FOREVER);
	algorithm = algorithm_of(key);
	if (!len || *(const u8 *)certificates != DER_SEQUENCE) {
		refusal = "the certificates are not in DER";
	} else if (len > HOPPER_MAX_CREDENTIAL - LONGEST_SIGNATURE) {
		refusal = "the certificates are too long";
	} else if (!algorithm) {
		refusal = "the key may not sign messages by ECDSA with SHA-256";
	} else {
		start_afresh();
		maker.sign = sign;
		maker.key = key;
		maker.algorithm = algorithm;
		applicant.certificates = certificates;
		applicant.certificates_len = len;
	}
	k_mutex_unlock(&hopper_loading);
	return refusal;
}

const char *hopper_join(const char *controller_key)
{
	u8 point[HOPPER_POINT_LEN];
	const char *refusal;

	if (controller_key && !read_point(controller_key, point)) {
		return "that is not a controller's public key; 'hopper keys' prints its 64 digits";
	}
	k_mutex_lock(&hopper_loading, K_FOREVER);
	refusal = hopper_applicant_prepare();
	if (!refusal && controller_key) {
		if (hopper_controller_key_write(point)) {
			memcpy(applicant.controller, point, sizeof(point));
			knows_controller = true;
		} else {
			refusal = cannot_store;
		}
	}
	if (!refusal && !knows_controller) {
		refusal =
			"the first join needs the controller's public key, which 'hopper keys' prints";
	}
	if (!refusal) {
		start_afresh();
	}
	k_mutex_unlock(&hopper_loading);
	return refusal;
}

const char *hopper_fingerprint(char text[HOPPER_FINGERPRINT_TEXT_SIZE], bool new_key)
{
	const char *error;

	k_mutex_lock(&hopper_loading, K_FOREVER);
	error = hopper_applicant_prepare() ?: new_key ? make_pair() : NULL;
	if (!error) {
		hopper_join_fingerprint(applicant.pair.point, text);
	}
	k_mutex_unlock(&hopper_loading);
	return error;
}

#ifdef CONFIG_HOPPER_SHELL
static int fingerprint_command(const struct shell *sh, size_t argc, char **argv)
{
	char text[HOPPER_FINGERPRINT_TEXT_SIZE];
	const char *error = argc > 1 && strcmp(argv[1], "--new-key") ?
				    "the only option is --new-key" :
				    hopper_fingerprint(text, argc > 1);

	if (error) {
		shell_error(sh, "%s", error);
		return -EINVAL;
	}
	shell_print(sh, "%s", text);
	return 0;
}

static int join_command(const struct shell *sh, size_t argc, char **argv)
{
	const char *refusal = hopper_join(argc > 1 ? argv[1] : NULL);

	if (refusal) {
		shell_error(sh, "refused: %s", refusal);
		return -EINVAL;
	}
	shell_print(sh, "It joins unless it has a working enrolment; see 'hopper show'.");
	return 0;
}

SHELL_SUBCMD_ADD((hopper), fingerprint, NULL, "What the policy calls this device's key [--new-key]",
		 fingerprint_command, 1, 1);
SHELL_SUBCMD_ADD((hopper), join, NULL, "Try to join now, and store the controller's [KEY]",
		 join_command, 1, 1);
#endif
