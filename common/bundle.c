// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bundle.h"

static const char bad_record[] = "damaged: a record is not valid";
static const char other_numbers[] = "it is for other numbers than this build's IP protocol " HOPPER_IP_PROTOCOL_TEXT
				    " and EtherType " HOPPER_ETHERTYPE_TEXT;

u32 hopper_crc32(const u8 *bytes, size_t len)
{
	u32 crc = ~0u;

	while (len--) {
		crc ^= *bytes++;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
	}
	return ~crc;
}

static bool is_text(const u8 *value, u32 len, u32 longest)
{
	for (u32 i = 0; i < len; i++)
		if (value[i] < ' ' || value[i] == 0x7f)
			return false;
	return len && len <= longest;
}

static const char *read_name(char *name, const u8 *value, u32 len)
{
	if (name[0] || !is_text(value, len, HOPPER_NAME_SIZE - 1))
		return bad_record;
	memcpy(name, value, len);
	return NULL;
}

static const char *check_address(u8 family, const u8 *address)
{
	if (family == HOPPER_IPV6)
		return HOPPER_HAS(IPV6) ? NULL : "it has IPv6 addresses, which this build leaves out";
	if (hopper_get_be(16, address + 6) || hopper_get_be(64, address + 8))
		return bad_record;
	return family == HOPPER_ETHERNET || (family == HOPPER_IPV4 && !hopper_get_be(16, address + 4)) ? NULL :
													 bad_record;
}

static const char *check_ip_address(u8 family, const u8 *address)
{
	return family == HOPPER_ETHERNET ? bad_record : check_address(family, address);
}

/* For a record that starts with an address. */
static const char *check_addressed(const u8 *value, u32 len, u32 expected_len)
{
	return len == expected_len ? check_address(value[0], value + 1) : bad_record;
}

/* In a field of HOPPER_MAX_PATTERN + 1 bytes; it may be empty. */
static bool is_padded_name(const char *name)
{
	u32 len = 0;

	while (len < HOPPER_MAX_PATTERN && name[len])
		len++;
	for (u32 i = len; i <= HOPPER_MAX_PATTERN; i++)
		if (name[i])
			return false;
	return !len || is_text((const u8 *)name, len, HOPPER_MAX_PATTERN);
}

/* Whether free bits are valid for the address, and it has been cut to them. */
static bool is_cut(u8 family, const u8 *address, u32 free_bits)
{
	u8 cut[16];

	/* Lean firmware refuses every network, by the bundle's needs. */
	if (HOPPER_HAS(LEAN))
		return true;
	if (family == HOPPER_ETHERNET || free_bits >= 8 * hopper_address_len(family))
		return !free_bits;
	hopper_copy16(cut, address);
	hopper_cut_address(cut, family, free_bits);
	return !memcmp(cut, address, sizeof(cut));
}

/* For a record that starts with an address, and may have free bits after its other `fixed_len` bytes. */
static const char *check_prefixed(struct hopper_bundle *bundle, const u8 *value, u32 len, u32 fixed_len)
{
	if (len == fixed_len + 1 && value[fixed_len] && is_cut(value[0], value + 1, value[fixed_len])) {
		bundle->needs.records |= 1ull << HOPPER_RECORD_NETWORK;
		len--;
	}
	return check_addressed(value, len, fixed_len);
}

static const char *check_flow(struct hopper_bundle *bundle, const u8 *value, bool may_encrypt, bool may_have_network)
{
	struct hopper_flow flow;
	const char *error;

	memcpy(&flow, value, sizeof(flow));
	if (flow.flags & ~(may_encrypt ? HOPPER_FLAGS : HOPPER_PORT_FLAGS) || flow.zero ||
	    (flow.family == HOPPER_ETHERNET ? flow.protocol : hopper_is_wrapper(flow.protocol)) ||
	    (flow.flags & HOPPER_PORT_FLAGS && !hopper_has_ports(flow.protocol)))
		return bad_record;
	if (hopper_has_network(&flow) && !(may_have_network && is_cut(flow.family, flow.receiver, flow.receiver_free) &&
					   is_cut(flow.family, flow.sender, flow.sender_free)))
		return bad_record;
	bundle->needs.records |= (u64)hopper_has_network(&flow) << HOPPER_RECORD_NETWORK;
	error = check_address(flow.family, flow.receiver);
	return error ? error : check_address(flow.family, flow.sender);
}

static const char *read_epoch(struct hopper_epoch_summary *epochs, u32 *count, const u8 *value, u32 len)
{
	struct hopper_epoch_summary *epoch;

	if (len != HOPPER_EPOCH_RECORD_LEN || *count == HOPPER_LIVE_EPOCHS)
		return bad_record;
	if (!hopper_is_built(value[4]))
		return "it uses a suite that this build leaves out";
	epoch = &epochs[(*count)++];
	epoch->number = hopper_get_be(32, value);
	epoch->params = (struct hopper_params){ .suite = value[4], .macs = value[5], .mac_len = value[6] };
	epoch->sends = value[7];
	if (!hopper_complete_params(&epoch->params) || epoch->sends > 1)
		return bad_record;
	if (epoch != epochs &&
	    (epoch->number < epoch[-1].number || (epoch->number - epoch[-1].number) % HOPPER_DATA_EPOCHS == 0))
		return bad_record;
	return NULL;
}

static const char *read_controller(struct hopper_controllers *controllers, const u8 *value, u32 len)
{
	struct hopper_controller *controller = &controllers->by_family[value[0] == HOPPER_IPV6];

	if (len != sizeof(struct hopper_address) + sizeof(controller->port) || controller->family)
		return bad_record;
	controller->family = value[0];
	memcpy(controller->address, value + 1, sizeof(controller->address));
	memcpy(controller->port, value + sizeof(struct hopper_address), sizeof(controller->port));
	return check_ip_address(value[0], value + 1);
}

static const char *read_legacy(struct hopper_legacy *legacy, bool routing, const u8 *value, u32 len)
{
	u32 rule = len ? value[0] : 0;

	if (rule >= HOPPER_RULE_COUNT || rule == HOPPER_RULE_JOIN)
		return "it has a legacy rule that this version does not know";
	if (routing != (rule >= HOPPER_RULE_OSPF && rule <= HOPPER_RULE_RIP))
		return bad_record;
	if (!rule || len != (rule < HOPPER_RULE_CUSTOM ? 5 : 9) || !hopper_get_be(32, value + 1))
		return bad_record;
	legacy->rates[rule] = hopper_get_be(32, value + 1);
	if (rule >= HOPPER_RULE_CUSTOM) {
		legacy->types[rule - HOPPER_RULE_CUSTOM] = hopper_get_be(16, value + 5);
		legacy->ports[rule - HOPPER_RULE_CUSTOM] = hopper_get_be(16, value + 7);
	}
	return NULL;
}

static const char *read_legacy_senders(struct hopper_bundle *bundle, const u8 *value, u32 len)
{
	const struct hopper_legacy_sender *sender = (const void *)value;
	struct hopper_legacy *legacy = &bundle->summary.legacy;

	if (bundle->legacy_senders || len % sizeof(*sender) || len > sizeof(*bundle->legacy_senders))
		return bad_record;
	bundle->legacy_senders = (const void *)value;
	for (; legacy->sender_count < len / sizeof(*sender); legacy->sender_count++, sender++) {
		if (sender->rule >= HOPPER_RULE_COUNT)
			return bad_record;
		legacy->restricted |= 1u << sender->rule;
	}
	return NULL;
}

static const char *check_link(const struct hopper_site_link *link, u32 len)
{
	if (len != sizeof(*link) || !link->name[0] || !is_padded_name(link->name) || !is_padded_name(link->bridge) ||
	    (link->kind != HOPPER_VXLAN && link->kind != HOPPER_L2TP) || link->end > 1 ||
	    link->local.family != link->remote.family || link->inner.family > HOPPER_IPV6)
		return bad_record;
	return check_ip_address(link->local.family, link->local.bytes);
}

/* They stand together and in order, so that they can be searched where they lie. */
static const char *read_unmanaged(struct hopper_bundle *bundle, const u8 *value, u32 len)
{
	const struct hopper_unmanaged_flows *record = (const void *)(value - HOPPER_RECORD_HEADER_LEN);
	u32 place = bundle->unmanaged_count++;
	struct hopper_packet first = {};

	if (!place)
		bundle->unmanaged = (const void *)record;
	if (len != sizeof(*record) - HOPPER_RECORD_HEADER_LEN || place == HOPPER_MAX_UNMANAGED ||
	    record != &bundle->unmanaged->all[place])
		return bad_record;
	memcpy(&first.flow, record->first, sizeof(first.flow));
	if (hopper_get_be(16, first.flow.port) > hopper_get_be(16, record->last_port) ||
	    hopper_get_be(16, record->zero) ||
	    (place && hopper_unmanaged_order(bundle->unmanaged, place, place - 1, &first) <= 0))
		return bad_record;
	return check_flow(bundle, value, false, true);
}

/* The settings that a plant with legacy devices needs. */
static const char *read_plant_setting(struct hopper_bundle *bundle, u32 type, const u8 *value, u32 len)
{
	struct hopper_summary *summary = &bundle->summary;
	const struct hopper_member *member = (const void *)value;
	const struct hopper_device *device = (const void *)value;
	struct hopper_broadcasts *broadcasts = &summary->broadcasts;

	/* Lean firmware reads only these. */
	if (HOPPER_HAS(LEAN) && type != HOPPER_RECORD_STAGE && type != HOPPER_RECORD_UNREADY &&
	    type != HOPPER_RECORD_BROADCAST)
		return "it has a record that lean firmware cannot read";
	switch (type) {
	case HOPPER_RECORD_STAGE:
		if (len != 2 || value[0] > HOPPER_OBSERVE || value[1] > HOPPER_OBSERVE)
			return bad_record;
		summary->stage = value[0];
		summary->transit_stage = value[1];
		return NULL;
	case HOPPER_RECORD_DEVICE:
		summary->device_count++;
		if (len < sizeof(*device) || device->stage > HOPPER_OBSERVE || !is_padded_name(device->port))
			return bad_record;
		return check_prefixed(bundle, value, len, sizeof(*device));
	case HOPPER_RECORD_ISOLATE:
		return len ? bad_record : NULL;
	case HOPPER_RECORD_MEMBER:
		return len == sizeof(*member) && is_padded_name(member->port) ? check_address(value[0], value + 1) :
										bad_record;
	case HOPPER_RECORD_SHARED:
		return check_addressed(value, len, sizeof(struct hopper_address));
	case HOPPER_RECORD_UNMANAGED:
		return read_unmanaged(bundle, value, len);
	case HOPPER_RECORD_INSIDE:
	case HOPPER_RECORD_OUTSIDE:
		summary->is_delegate |= type == HOPPER_RECORD_OUTSIDE;
		return is_text(value, len, HOPPER_MAX_PATTERN) ? NULL : bad_record;
	case HOPPER_RECORD_UNREADY:
		summary->unready_count++;
		return check_prefixed(bundle, value, len, sizeof(struct hopper_address));
	case HOPPER_RECORD_EXEMPT:
		if (++summary->exempt_count > HOPPER_MAX_EXEMPT)
			return bad_record;
		return check_prefixed(bundle, value, len, sizeof(struct hopper_address));
	case HOPPER_RECORD_BROADCAST:
		if (len != 4 || broadcasts->count == HOPPER_MAX_BROADCASTS)
			return bad_record;
		memcpy(broadcasts->addresses[broadcasts->count++], value, len);
		return NULL;
	case HOPPER_RECORD_LINK:
		summary->link_count++;
		return check_link((const void *)value, len);
	case HOPPER_RECORD_RELAY:
		return len == sizeof(struct hopper_relay) ? check_ip_address(value[0], value + 1) : bad_record;
	}
	return bad_record;
}

static const char *read_setting(struct hopper_bundle *bundle, u32 type, const u8 *value, u32 len)
{
	struct hopper_summary *summary = &bundle->summary;

	switch (type) {
	case HOPPER_RECORD_DOMAIN:
		return read_name(summary->domain, value, len);
	case HOPPER_RECORD_NODE:
		return read_name(summary->node, value, len);
	case HOPPER_RECORD_MTU:
		if (len != 2 || summary->mtu)
			return bad_record;
		summary->mtu = hopper_get_be(16, value);
		return summary->mtu < HOPPER_MIN_MTU ? bad_record : NULL;
	case HOPPER_RECORD_LEGACY:
	case HOPPER_RECORD_ROUTING:
		return read_legacy(&summary->legacy, type == HOPPER_RECORD_ROUTING, value, len);
	case HOPPER_RECORD_JOIN:
		if (len != sizeof(u32) || !hopper_get_be(32, value))
			return bad_record;
		summary->legacy.rates[HOPPER_RULE_JOIN] = hopper_get_be(32, value);
		return NULL;
	case HOPPER_RECORD_LEGACY_SENDERS:
		return read_legacy_senders(bundle, value, len);
	case HOPPER_RECORD_ADDRESS:
		if (++summary->address_count > HOPPER_MAX_ADDRESSES)
			return bad_record;
		return check_addressed(value, len, sizeof(struct hopper_address));
	case HOPPER_RECORD_CONTROLLER:
		return read_controller(&summary->controllers, value, len);
	case HOPPER_RECORD_SOURCE:
		return len == sizeof(struct hopper_address) ? check_ip_address(value[0], value + 1) : bad_record;
	case HOPPER_RECORD_INTERFACE:
	case HOPPER_RECORD_PROTECTED:
	case HOPPER_RECORD_GREET:
		return is_text(value, len, HOPPER_MAX_PATTERN) ? NULL : bad_record;
	case HOPPER_RECORD_NEIGHBOUR:
		return len == sizeof(struct hopper_neighbour) ? check_ip_address(value[0], value + 1) : bad_record;
	case HOPPER_RECORD_ROUTER:
		if (len != sizeof(struct hopper_router_record) || value[len - 1] > 8 * hopper_address_len(value[0]))
			return bad_record;
		return check_ip_address(value[0], value + 1);
	case HOPPER_RECORD_REPLAY_LIMIT:
		summary->limits_replays = true;
		return len ? bad_record : NULL;
	case HOPPER_RECORD_NUMBERS:
		if (len != 3)
			return bad_record;
		return value[0] == HOPPER_IP_PROTOCOL && hopper_get_be(16, value + 1) == HOPPER_ETHERTYPE ?
			       NULL :
			       other_numbers;
	case HOPPER_RECORD_NOTE:
		return len <= HOPPER_MAX_NOTE ? NULL : bad_record;
	}
	return read_plant_setting(bundle, type, value, len);
}

static const char *check_group(const struct hopper_params *params, const u8 *value, u32 len)
{
	u32 keys_at = sizeof(struct hopper_address) + sizeof(u32), count = hopper_seal_keys(params);
	u32 mask = len > keys_at ? hopper_get_be(32, value + sizeof(struct hopper_address)) : 0;

	if (!mask || (u64)mask >> params->macs)
		return bad_record;
	for (; mask; mask >>= 1)
		count += mask & 1;
	return check_addressed(value, len, keys_at + count * HOPPER_KEY_LEN);
}

void hopper_share_read(struct hopper_share *share, const u8 *contents, const struct hopper_params *params)
{
	bool group = hopper_get_be(16, contents - HOPPER_RECORD_HEADER_LEN) == HOPPER_RECORD_GROUP;
	u32 mask = group ? hopper_get_be(32, contents + sizeof(struct hopper_address)) : ~0u;

	share->mask = mask;
	share->count = 0;
	for (u32 i = 0; i < params->macs; i++)
		if (mask >> i & 1)
			share->indices[share->count++] = i;
	share->key_count = share->count + hopper_seal_keys(params);
	share->keys = contents + hopper_record_len(contents) - share->key_count * HOPPER_KEY_LEN;
}

static const char *check_network(const struct hopper_network *network, u32 len, u32 keys_len)
{
	if (len != sizeof(*network) + keys_len || !network->free_bits ||
	    !is_cut(network->address.family, network->address.bytes, network->free_bits))
		return bad_record;
	return check_ip_address(network->address.family, network->address.bytes);
}

/* `next_index` is the lowest index that the epoch's next root key may have. */
static const char *read_keys(struct hopper_bundle *bundle, struct hopper_epoch_summary *epoch, u32 *next_index,
			     u32 type, const u8 *value, u32 len)
{
	bool for_secrets = hopper_is_sealed(epoch->params.suite) && !bundle->summary.control_count;
	u32 keys_len = hopper_key_count(&epoch->params) * HOPPER_KEY_LEN;

	switch (type) {
	case HOPPER_RECORD_ROOT_KEY:
		if (len != 1 + HOPPER_KEY_LEN || value[0] < *next_index || value[0] >= epoch->params.macs)
			return bad_record;
		*next_index = value[0] + 1;
		epoch->root_keys++;
		return NULL;
	case HOPPER_RECORD_RECEIVER:
		epoch->receivers++;
		return check_addressed(value, len, sizeof(struct hopper_address) + keys_len);
	case HOPPER_RECORD_NETWORK:
		epoch->receivers++;
		return for_secrets ? check_network((const void *)value, len, keys_len) : bad_record;
	case HOPPER_RECORD_GROUP:
		epoch->groups++;
		return check_group(&epoch->params, value, len);
	case HOPPER_RECORD_LINK_KEY:
	case HOPPER_RECORD_RELAY_KEY:
		return len == sizeof(u32) + HOPPER_LINK_KEY_LEN ? NULL : bad_record;
	case HOPPER_RECORD_FLOW:
		if (len != sizeof(struct hopper_flow) + keys_len)
			return bad_record;
		epoch->flows++;
		bundle->encrypted_flows += !!(value[offsetof(struct hopper_flow, flags)] & HOPPER_ENCRYPTED);
		return check_flow(bundle, value, for_secrets, for_secrets);
	case HOPPER_RECORD_REVOKED:
		epoch->revoked++;
		return len == sizeof(struct hopper_flow) ? check_flow(bundle, value, for_secrets, for_secrets) :
							   bad_record;
	}
	return bad_record;
}

/* A relay's bundle has no epoch, and so no place for a root key or a link key. */
static bool has_its_epochs(const struct hopper_bundle *bundle)
{
	const struct hopper_summary *summary = &bundle->summary;

	if (hopper_bundle_has(bundle, HOPPER_RECORD_RELAY))
		return !(bundle->needs.records & ~(HOPPER_RECORDS_UP_TO(HOPPER_RECORD_MTU) |
						   1ull << HOPPER_RECORD_NUMBERS | 1ull << HOPPER_RECORD_RELAY));
	if (summary->epoch_count && summary->epochs[0].sends + summary->epochs[1].sends != 1)
		return false;
	return summary->control_count ? summary->control[0].sends + summary->control[1].sends == 1 :
					summary->epoch_count && !hopper_has_controller(&summary->controllers);
}

static const char *read_records(struct hopper_bundle *bundle, const u8 *at, const u8 *end)
{
	struct hopper_summary *summary = &bundle->summary;
	struct hopper_records *section = &bundle->settings;
	struct hopper_epoch_summary *epoch = NULL;
	u32 next_index = 0;

	section->next = at;
	while (at < end) {
		/* The checksum follows, so these reads stay inside the file. */
		u32 type = hopper_get_be(16, at), len = hopper_get_be(16, at + 2);
		const u8 *value = at + HOPPER_RECORD_HEADER_LEN;
		bool control = type == HOPPER_RECORD_CONTROL_EPOCH;
		const char *error = NULL;

		if ((size_t)(end - at) < HOPPER_RECORD_HEADER_LEN + len)
			return bad_record;
		at = value + len;
		if (type < HOPPER_RECORD_COUNT)
			bundle->needs.records |= 1ull << type;

		if (control || (type == HOPPER_RECORD_EPOCH && !summary->control_count)) {
			struct hopper_epoch_summary *epochs = control ? summary->control : summary->epochs;
			u32 *count = control ? &summary->control_count : &summary->epoch_count;

			error = read_epoch(epochs, count, value, len);
			if (error)
				return error;
			epoch = &epochs[*count - 1];
			bundle->needs.suites |= 1u << epoch->params.suite;
			section = &(control ? bundle->control_records : bundle->records)[*count - 1];
			section->next = at;
			next_index = 0;
		} else if (type == HOPPER_RECORD_KEEP) {
			error = "it is not whole: it refers to the keys in force";
		} else if (type >= HOPPER_RECORD_COUNT && type != HOPPER_RECORD_NOTE && type != HOPPER_RECORD_ROUTER) {
			if (type < HOPPER_RECORD_OPTIONAL)
				error = "it has a record that this version does not know";
		} else if (epoch) {
			error = read_keys(bundle, epoch, &next_index, type, value, len);
		} else {
			error = read_setting(bundle, type, value, len);
		}
		if (error)
			return error;
		section->end = at;
	}
	if (!HOPPER_HAS_DEFAULT_NUMBERS && !hopper_bundle_has(bundle, HOPPER_RECORD_NUMBERS))
		return other_numbers;
	return has_its_epochs(bundle) && summary->domain[0] && summary->node[0] && summary->mtu ?
		       NULL :
		       "damaged: a record is missing";
}

const char *hopper_bundle_check_frame(const u8 *bytes, size_t len)
{
	if (len < 4 || memcmp(bytes, "HOPB", 4))
		return "not a HOPPER bundle";
	if (len < HOPPER_PREAMBLE_LEN + HOPPER_CHECKSUM_LEN || len < hopper_get_be(32, bytes + 8))
		return "damaged: it is cut short";
	if (len > HOPPER_BUNDLE_MAX || len != hopper_get_be(32, bytes + 8))
		return "damaged: it is longer than it says";
	len -= HOPPER_CHECKSUM_LEN;
	if (hopper_crc32(bytes, len) != hopper_get_be(32, bytes + len))
		return "damaged: the checksum is wrong";
	if (hopper_get_be(16, bytes + 4) != HOPPER_BUNDLE_VERSION || hopper_get_be(16, bytes + 6))
		return "it has a format that this version does not know";
	return NULL;
}

const char *hopper_bundle_parse(struct hopper_bundle *bundle, const u8 *bytes, size_t len)
{
	const char *error = hopper_bundle_check_frame(bytes, len);

	memset(bundle, 0, sizeof(*bundle));
	if (error)
		return error;
	memcpy(bundle->summary.domain_id, bytes + 12, sizeof(bundle->summary.domain_id));
	bundle->summary.serial = hopper_get_be(64, bytes + 28);
	return read_records(bundle, bytes + HOPPER_PREAMBLE_LEN, bytes + len - HOPPER_CHECKSUM_LEN);
}

const u8 *hopper_records_next(struct hopper_records *records, enum hopper_record_type type)
{
	while (records->next < records->end) {
		const u8 *record = records->next;

		records->next += HOPPER_RECORD_HEADER_LEN + hopper_get_be(16, record + 2);
		if (hopper_get_be(16, record) == type)
			return record + HOPPER_RECORD_HEADER_LEN;
	}
	return NULL;
}

enum hopper_succession hopper_bundle_succession(const struct hopper_summary *in_force,
						const struct hopper_summary *next)
{
	if (memcmp(in_force->domain_id, next->domain_id, sizeof(next->domain_id)))
		return HOPPER_OTHER_DOMAIN;
	if (memcmp(in_force->node, next->node, sizeof(next->node)))
		return HOPPER_OTHER_NODE;
	return next->serial < in_force->serial ? HOPPER_OLDER : HOPPER_SUCCEEDS;
}
