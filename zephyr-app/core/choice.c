/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "choice.h"
#include "datagrams.h"

/* In a flow's record. */
enum { FLAGS_AT = 1, PROTOCOL_AT = 2, PORT_AT = 4, FREE_AT = 6, RECEIVER_AT = 8, SENDER_AT = 24 };

static bool has_addresses(const u8 *record, const struct hopper_flow *flow)
{
	if (record[0] != flow->family || !hopper_same(record + SENDER_AT, flow->sender, 16)) {
		return false;
	}
	if (HOPPER_NETWORKS && record[FREE_AT]) {
		return !hopper_prefix_order(flow->family, flow->receiver, record + RECEIVER_AT,
					    record[FREE_AT]);
	}
	return hopper_same(record + RECEIVER_AT, flow->receiver, 16);
}

/* `kind` is HOPPER_ENCRYPTED or 0. The port flags count up in the order of preference. */
static bool choose_in(const struct hopper_epoch *epoch, u32 kind, struct hopper_packet *packet,
		      struct hopper_choice *choice)
{
	struct hopper_records records = epoch->records;
	struct hopper_flow *flow = &packet->flow;
	u32 best = HOPPER_PORT_FLAGS + 1;
	const u8 *one;

	for (u32 i = 0; best && (one = hopper_records_next(&records, HOPPER_RECORD_FLOW)); i++) {
		u32 rank = one[FLAGS_AT] ^ kind;

		if (rank < best && one[PROTOCOL_AT] == flow->protocol &&
		    hopper_get_be(16, one + PORT_AT) == hopper_port_field(packet, one[FLAGS_AT]) &&
		    has_addresses(one, flow)) {
			best = rank;
			HOPPER_UNALIGNED(u64, flow) = HOPPER_UNALIGNED(u64, one);
			choice->epoch = epoch;
			choice->keys = one + sizeof(*flow);
			choice->sequence = epoch->sequences ? epoch->sequences + i :
							      &hopper_node.unused_sequence;
		}
	}
	return best <= HOPPER_PORT_FLAGS;
}

static bool choose_data(u32 kind, struct hopper_packet *packet, struct hopper_choice *choice)
{
	const struct hopper_epoch *epochs = hopper_node.keyring.epochs;

	return choose_in(&epochs[0], kind, packet, choice) ||
	       choose_in(&epochs[1], kind, packet, choice);
}

static bool choose_control(struct hopper_packet *packet, struct hopper_choice *choice)
{
	const struct hopper_epoch *control = hopper_node.keyring.epochs + HOPPER_FIRST_CONTROL;

	return HOPPER_HAS(FOLLOW) && !packet->in_pieces &&
	       packet->source_port == packet->destination_port &&
	       choose_in(control + (hopper_node.control_turn && control[1].params.macs), 0, packet,
			 choice);
}

/* For a packet whose ports are unknown: whether any port would make it an encrypted flow's. */
static bool may_be_secret(const struct hopper_link *link, const struct hopper_packet *packet)
{
	const struct hopper_flow *flow = &packet->flow;
	struct hopper_origin origin;
	/* Any protocol may lie behind an extension header, except in MLD, which has a legacy rule.
	 */
	bool wrapped = hopper_is_wrapper(flow->protocol) && !hopper_legacy_rule(link, 0, &origin);

	/* It may be the rest of an error about a decrypted packet. */
	if (hopper_node.has_decrypted && hopper_is_icmp(flow) && packet->fragment_offset) {
		return true;
	}
	for (int i = 0; i < HOPPER_LIVE_EPOCHS; i++) {
		struct hopper_records records = hopper_node.keyring.epochs[i].records;

		for (const u8 *one; (one = hopper_records_next(&records, HOPPER_RECORD_FLOW));) {
			if (one[FLAGS_AT] & HOPPER_ENCRYPTED && has_addresses(one, flow) &&
			    (wrapped || one[PROTOCOL_AT] == flow->protocol)) {
				return true;
			}
		}
	}
	return false;
}

void hopper_choose(size_t len, struct hopper_link *link, struct hopper_packet *packet,
		   struct hopper_choice *choice)
{
	hopper_read_link(len, link);
	choice->epoch = NULL;
	choice->secret = false;
	choice->readable =
		hopper_read_plain(link, packet) &&
		(HOPPER_KNOWS_FRAGMENTS ? hopper_recall_ports(packet) : !packet->in_pieces);
	if (!choice->readable) {
		choice->secret = HOPPER_SEALED_SUITES && may_be_secret(link, packet);
	} else if (!choose_control(packet, choice)) {
		choice->secret = HOPPER_SEALED_SUITES && hopper_node.keyring.encrypts &&
				 choose_data(HOPPER_ENCRYPTED, packet, choice);
		if (!choice->secret) {
			choose_data(0, packet, choice);
		}
	}
	if ((!HOPPER_HAS(ETHERNET) && packet->flow.family == HOPPER_ETHERNET) ||
	    hopper_lacks_groups(&packet->flow)) {
		choice->epoch = NULL;
	}
}
