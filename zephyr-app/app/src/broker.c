/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Publishes readings on sensors/MAC/reading, and answers sensors/MAC/command on sensors/MAC/answer.
 */
#include <zephyr/net/mqtt.h>
#include <zephyr/net/net_if.h>

#include "sensor.h"

#ifdef CONFIG_MQTT_LIB_TLS
#include <zephyr/net/tls_credentials.h>

enum { BROKER_PORT = 8883 };
#else
enum { BROKER_PORT = 1883 };
#endif

static struct mqtt_client client;
static char name[13];
static bool accepted;

static struct mqtt_topic topic_of(const char *leaf)
{
	static char text[32];

	snprintk(text, sizeof(text), "sensors/%s/%s", name, leaf);
	return (struct mqtt_topic){ .topic = { (uint8_t *)text, strlen(text) } };
}

static int publish(const char *leaf, char *text, size_t len)
{
	struct mqtt_publish_param message = { .message = { topic_of(leaf),
							   { (uint8_t *)text, len } } };

	return mqtt_publish(&client, &message);
}

static void take_event(struct mqtt_client *self, const struct mqtt_evt *event)
{
	if (event->type == MQTT_EVT_CONNACK && !event->result) {
		struct mqtt_topic topic = topic_of("command");

		accepted = !mqtt_subscribe(self, &(struct mqtt_subscription_list){ &topic, 1, 1 });
	} else if (event->type == MQTT_EVT_PUBLISH) {
		size_t len = event->param.publish.message.payload.len;
		char text[2 * READING_SIZE];

		if (len >= sizeof(text) ||
		    mqtt_readall_publish_payload(self, (uint8_t *)text, len)) {
			mqtt_abort(self);
			return;
		}
		publish("answer", text, sensor_command(text, len));
	}
}

/* Returns the socket, or -1. */
static int connect_to(struct sockaddr *broker)
{
	static uint8_t incoming[128], outgoing[128];

	mqtt_client_init(&client);
	client.broker = broker;
	client.evt_cb = take_event;
	client.client_id = (struct mqtt_utf8){ (uint8_t *)name, strlen(name) };
	client.rx_buf = incoming;
	client.rx_buf_size = sizeof(incoming);
	client.tx_buf = outgoing;
	client.tx_buf_size = sizeof(outgoing);
	accepted = false;
#ifdef CONFIG_MQTT_LIB_TLS
	static const sec_tag_t tag = 1;

	tls_credential_add(tag, TLS_CREDENTIAL_PSK, CONFIG_SENSOR_TLS_KEY,
			   strlen(CONFIG_SENSOR_TLS_KEY));
	tls_credential_add(tag, TLS_CREDENTIAL_PSK_ID, "sensor", strlen("sensor"));
	client.transport.type = MQTT_TRANSPORT_SECURE;
	client.transport.tls.config =
		(struct mqtt_sec_config){ .sec_tag_list = &tag, .sec_tag_count = 1 };
	return mqtt_connect(&client) ? -1 : client.transport.tls.sock;
#else
	return mqtt_connect(&client) ? -1 : client.transport.tcp.sock;
#endif
}

/* Until the connection breaks, or the collector changes. */
static void converse(void)
{
	struct zsock_pollfd socket = { .events = ZSOCK_POLLIN };
	struct sockaddr broker, wanted;
	static uint32_t number;
	int64_t last = 0;

	sensor_collector(&broker, BROKER_PORT);
	socket.fd = connect_to(&broker);
	for (wanted = broker; socket.fd >= 0 && !memcmp(&wanted, &broker, sizeof(broker));
	     sensor_collector(&wanted, BROKER_PORT)) {
		int64_t wait = accepted && sensor_interval() ?
				       last + sensor_interval() - k_uptime_get() :
				       1000;
		char text[READING_SIZE];
		int error;

		if (wait <= 0) {
			last = k_uptime_get();
			error = publish("reading", text, sensor_reading(text, ++number));
		} else if (zsock_poll(&socket, 1, MIN(wait, 1000))) {
			error = mqtt_input(&client);
		} else {
			error = mqtt_live(&client);
		}
		if (error && error != -EAGAIN) {
			break;
		}
	}
	mqtt_abort(&client);
}

static void run(void *a, void *b, void *c)
{
	bin2hex(net_if_get_link_addr(net_if_get_default())->addr, 6, name, sizeof(name));
	for (;;) {
		k_sleep(K_SECONDS(1));
		converse();
	}
}

K_THREAD_DEFINE(broker, 3072, run, NULL, NULL, NULL, 2, 0, 0);
