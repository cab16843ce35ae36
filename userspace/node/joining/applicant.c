// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <sodium.h>

#include "joining/applicant.h"

enum { CONTROLLER_AT = HOPPER_SECRET_LEN, SIGNATURE_LEN_AT = CONTROLLER_AT + HOPPER_POINT_LEN, SIGNATURE_AT = 66 };

static const struct record_kind join_kind = { "join", "HOPJ" };

static void clear(struct applicant *applicant)
{
	applicant->is =
		(struct hopper_applicant){ .signature = applicant->signature, .certificates = applicant->certificates };
}

void applicant_make(struct applicant *applicant)
{
	clear(applicant);
	do
		hopper_random(applicant->is.pair.secret, sizeof(applicant->is.pair.secret));
	while (!hopper_key_pair_complete(&applicant->is.pair));
}

static bool unpack(struct applicant *applicant, const u8 *bytes, size_t len)
{
	struct hopper_applicant *is = &applicant->is;

	if (len < SIGNATURE_AT)
		return false;
	memcpy(is->pair.secret, bytes, sizeof(is->pair.secret));
	memcpy(is->controller, bytes + CONTROLLER_AT, sizeof(is->controller));
	is->signature_len = hopper_get_be(16, bytes + SIGNATURE_LEN_AT);
	len -= SIGNATURE_AT + is->signature_len;
	if (is->signature_len > sizeof(applicant->signature) || len > sizeof(applicant->certificates))
		return false;
	is->certificates_len = len;
	memcpy(applicant->signature, bytes + SIGNATURE_AT, is->signature_len);
	memcpy(applicant->certificates, bytes + SIGNATURE_AT + is->signature_len, len);
	return hopper_key_pair_complete(&is->pair);
}

int applicant_read(const struct store *store, struct applicant *applicant)
{
	struct buffer stored;
	int result = store_read_record(store, NULL, &join_kind, &stored);

	clear(applicant);
	if (result > 0 && !unpack(applicant, stored.bytes, stored.len))
		result = fail("%s/%s is not valid; 'hopperctl join --new-key' replaces it", store->path,
			      join_kind.suffix);
	buffer_wipe(&stored);
	return result;
}

int applicant_write(const struct store *store, const struct applicant *applicant)
{
	const struct hopper_applicant *is = &applicant->is;
	u8 record[SIGNATURE_AT + HOPPER_MAX_CREDENTIAL], *certificates = record + SIGNATURE_AT + is->signature_len;
	int result;

	memcpy(record, is->pair.secret, sizeof(is->pair.secret));
	memcpy(record + CONTROLLER_AT, is->controller, sizeof(is->controller));
	hopper_put_be(16, record + SIGNATURE_LEN_AT, is->signature_len);
	memcpy(record + SIGNATURE_AT, is->signature, is->signature_len);
	memcpy(certificates, is->certificates, is->certificates_len);
	result = store_write_record(store, NULL, &join_kind, record, certificates + is->certificates_len - record);
	explicit_bzero(record, sizeof(record));
	return result;
}

bool applicant_has_controller(const struct applicant *applicant)
{
	return !sodium_is_zero(applicant->is.controller, sizeof(applicant->is.controller));
}
