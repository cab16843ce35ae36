/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The thread that owns the core. It takes no lock of the stack's, so the stack may wait for it. */
#include "module.h"

#define DRIVER_PATIENCE K_MSEC(100)
/* For the rest of a datagram that the stack is sending in fragments. */
#define DATAGRAM_PATIENCE K_MSEC(500)

struct errand {
	void *link; /* the FIFO's */
	void (*function)(void *argument);
	void *argument;
	struct k_sem done;
	bool is_sending;
};

struct hopper_timing hopper_timing;

static K_THREAD_STACK_DEFINE(stack, CONFIG_HOPPER_STACK_SIZE);
static struct k_thread thread;
static K_FIFO_DEFINE(errands);
static K_FIFO_DEFINE(parked);
static K_FIFO_DEFINE(frames);
static K_SEM_DEFINE(work, 0, K_SEM_MAX_LIMIT);
static atomic_t queued, out_of_patience, unseen[HOPPER_VERDICT_COUNT];

/* The one packet that leaves. It lends the core's bytes, so sending cannot fail for want of the
 * stack's buffers. */
static K_SEM_DEFINE(returned, 0, 1);

static void give_back(struct net_buf *buf)
{
	net_buf_destroy(buf);
	k_sem_give(&returned);
}

NET_PKT_SLAB_DEFINE(hopper_outgoing, 1);
NET_BUF_POOL_FIXED_DEFINE(hopper_lent, 1, 0, 0, give_back);

static u32 cycles(void)
{
	return IS_ENABLED(CONFIG_HOPPER_TIMING) ? k_cycle_get_32() : 0;
}

static void charge(u64 *account, int sign, u32 since)
{
	if (IS_ENABLED(CONFIG_HOPPER_TIMING)) {
		*account += sign * (int64_t)(cycles() - since);
	}
}

bool hopper_transmit(u32 number, const u8 *frame, size_t len)
{
	struct net_if *port = hopper_ports[number];
	const struct device *dev;
	struct net_pkt *pkt;
	u32 began;
	bool sent;

	pkt = port && net_if_is_up(port) ? net_pkt_alloc_from_slab(&hopper_outgoing, K_NO_WAIT) :
					   NULL;
	if (!pkt) {
		return false;
	}
	pkt->buffer = net_buf_alloc_with_data(&hopper_lent, (void *)frame, len, K_NO_WAIT);
	if (!pkt->buffer) {
		net_pkt_unref(pkt);
		return false;
	}
	net_pkt_set_iface(pkt, port);
	net_pkt_set_overwrite(pkt, true);
	net_pkt_cursor_init(pkt);
	k_sem_reset(&returned);
	dev = net_if_get_device(port);
	began = cycles();
	sent = !((const struct ethernet_api *)dev->api)->send(dev, pkt);
	charge(&hopper_timing.sending, -1, began);
	net_pkt_unref(pkt);
	/* A driver with DMA keeps the buffer until the frame has left. */
	k_sem_take(&returned, DRIVER_PATIENCE);
	return sent;
}

/* The stack's checksum of joined fragments would stop at a buffer that was left empty. */
static void deliver(struct net_pkt *pkt, const u8 *frame, size_t len)
{
	int error;

	net_pkt_cursor_init(pkt);
	error = net_pkt_write(pkt, frame, len) ?: net_pkt_update_length(pkt, len);
	net_pkt_trim_buffer(pkt);
	if (error || net_recv_data(hopper_interface(), pkt)) {
		net_pkt_unref(pkt);
	}
}

void hopper_loop_back(const u8 *frame, size_t len)
{
	struct net_pkt *pkt =
		net_pkt_rx_alloc_with_buffer(hopper_interface(), len, NET_AF_UNSPEC, 0, K_NO_WAIT);

	if (pkt) {
		deliver(pkt, frame, len);
	}
}

/* 0 for a frame that is too long, which is counted. */
static size_t copy_in(struct net_pkt *pkt)
{
	size_t len = net_pkt_get_len(pkt);

	if (len > sizeof(hopper_node.frame)) {
		return hopper_settle(HOPPER_TOO_BIG, HOPPER_ENFORCE, NULL, 0);
	}
	len = 0;
	for (const struct net_buf *part = pkt->buffer; part; part = part->frags) {
		hopper_copy(hopper_node.frame + len, part->data, part->len);
		len += part->len;
	}
	return len;
}

/* What is left of a frame goes back into its own buffers, and on to the stack. */
static void receive(struct net_pkt *pkt)
{
	u32 began = cycles();
	size_t len = copy_in(pkt);
	const u8 *plain;

	len = len ? hopper_receive(net_pkt_iface(pkt) != hopper_ports[0], len, &plain) : 0;
	charge(&hopper_timing.receiving, 1, began);
	if (len) {
		deliver(pkt, plain, len);
	} else {
		net_pkt_unref(pkt);
	}
}

static void carry_out(struct errand *errand)
{
	u32 began = cycles();

	errand->function(errand->argument);
	charge(&hopper_timing.sending, errand->is_sending, began);
	k_sem_give(&errand->done);
}

/*
 * A receiver joins no pieces that differ in their suite or their encryption. So an errand that may
 * change the bundle waits until the datagrams that have begun have left.
 */
static void run(void *a, void *b, void *c)
{
	for (;;) {
		struct errand *errand;
		struct net_pkt *pkt;

		k_sem_take(&work, K_FOREVER);
		if ((errand = k_fifo_get(&errands, K_NO_WAIT))) {
			if (errand->is_sending || !HOPPER_FRAGMENTS) {
				carry_out(errand);
			} else {
				k_fifo_put(&parked, errand);
			}
		} else if ((pkt = k_fifo_get(&frames, K_NO_WAIT))) {
			receive(pkt);
			atomic_dec(&queued);
		}
		if (HOPPER_FRAGMENTS && atomic_clear(&out_of_patience)) {
			hopper_node.open_datagrams = 0;
		}
		while (HOPPER_FRAGMENTS && !hopper_node.open_datagrams &&
		       (errand = k_fifo_get(&parked, K_NO_WAIT))) {
			carry_out(errand);
		}
		/* So that a flood leaves time to threads of the same priority. */
		k_yield();
	}
}

void hopper_packets_start(void)
{
	static bool started;

	if (!started) {
		started = true;
		k_thread_create(&thread, stack, K_THREAD_STACK_SIZEOF(stack), run, NULL, NULL, NULL,
				CONFIG_HOPPER_PRIORITY, 0, K_NO_WAIT);
		k_thread_name_set(&thread, "hopper");
	}
}

/* QEMU's LAN9118 never recovers from a frame that smsc911x discards for want of buffers, so some
 * stay free. */
static bool is_among_last(const struct net_pkt *pkt)
{
#if defined(CONFIG_ETH_SMSC911X) && defined(CONFIG_NET_BUF_FIXED_DATA_SIZE)
	return k_mem_slab_num_free_get(pkt->slab) < 3 ||
	       atomic_get(&net_buf_pool_get(pkt->buffer->pool_id)->avail_count) <
		       2 * DIV_ROUND_UP(HOPPER_MAX_FRAME, CONFIG_NET_BUF_DATA_SIZE);
#else
	return false;
#endif
}

void hopper_packets_count(enum hopper_verdict verdict)
{
	atomic_inc(&unseen[verdict]);
}

void hopper_packets_queue(struct net_pkt *pkt)
{
	if (atomic_inc(&queued) >= CONFIG_HOPPER_QUEUE || is_among_last(pkt)) {
		atomic_dec(&queued);
		hopper_packets_count(HOPPER_NO_ROOM);
		return;
	}
	k_fifo_put(&frames, net_pkt_ref(pkt));
	k_sem_give(&work);
}

static void ask(void (*function)(void *argument), void *argument, bool is_sending)
{
	struct errand errand = { .function = function,
				 .argument = argument,
				 .is_sending = is_sending };

	if (k_current_get() == &thread) {
		function(argument);
		return;
	}
	k_sem_init(&errand.done, 0, 1);
	k_fifo_put(&errands, &errand);
	k_sem_give(&work);
	while (k_sem_take(&errand.done,
			  is_sending || !HOPPER_FRAGMENTS ? K_FOREVER : DATAGRAM_PATIENCE)) {
		atomic_set(&out_of_patience, true);
		k_sem_give(&work);
	}
}

void hopper_between_packets(void (*function)(void *argument), void *argument)
{
	ask(function, argument, false);
}

void hopper_packets_ask(void (*function)(void *argument), void *argument)
{
	ask(function, argument, true);
}

static void send_packet(void *pkt)
{
	size_t len = copy_in(pkt);

	if (len) {
		hopper_send(len);
	}
}

void hopper_packets_send(struct net_pkt *pkt)
{
	hopper_packets_ask(send_packet, pkt);
}

static void copy_counts(void *counts)
{
	ARRAY_FOR_EACH(unseen, verdict) {
		hopper_node.counts.packets[verdict] +=
			(unsigned long)atomic_clear(&unseen[verdict]);
	}
	memcpy(counts, &hopper_node.counts, sizeof(hopper_node.counts));
}

void hopper_counts_read(struct hopper_counts *counts)
{
	hopper_between_packets(copy_counts, counts);
}

int64_t hopper_count(const char *name)
{
	static const char *const names[] = { HOPPER_VERDICTS(HOPPER_AS_NAME) };
	struct hopper_counts counts;

	hopper_counts_read(&counts);
	ARRAY_FOR_EACH(names, verdict) {
		if (!strcmp(name, names[verdict])) {
			return counts.packets[verdict];
		}
	}
	return -EINVAL;
}
