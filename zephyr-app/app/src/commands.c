/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The sensor's commands, and the settings that they change. */
#include <stdlib.h>
#include <zephyr/settings/settings.h>

#include "sensor.h"

static uint32_t interval = 1000;
static bool on_battery;
static struct sockaddr collector;

uint32_t sensor_interval(void)
{
	return interval;
}

bool sensor_on_battery(void)
{
	return on_battery;
}

void sensor_collector(struct sockaddr *address, uint16_t port)
{
	*address = collector;
	net_sin(address)->sin_port = htons(port);
}

/* These boards measure nothing but time. */
size_t sensor_reading(char text[READING_SIZE], uint32_t number)
{
	return snprintk(text, READING_SIZE, "{\"number\":%u,\"uptime\":%u}", number,
			k_uptime_get_32());
}

static bool set_collector(const char *text)
{
	struct sockaddr parsed = { 0 };

	if (!net_ipaddr_parse(text, strlen(text), &parsed)) {
		return false;
	}
	collector = parsed;
	return true;
}

void sensor_restore(void)
{
	char text[INET6_ADDRSTRLEN] = "";

	settings_subsys_init();
	settings_load_one("sensor/interval", &interval, sizeof(interval));
	settings_load_one("sensor/battery", &on_battery, sizeof(on_battery));
	settings_load_one("sensor/collector", text, sizeof(text) - 1);
	set_collector(text[0] ? text : CONFIG_SENSOR_COLLECTOR);
}

static const char *after(const char *text, const char *word)
{
	return strncmp(text, word, strlen(word)) ? NULL : text + strlen(word);
}

static bool is_number(const char *text)
{
	return text && *text && strlen(text) < 10 && !text[strspn(text, "0123456789")];
}

size_t sensor_command(char *text, size_t len)
{
	const char *value, *answer = "ok\n";
	int error = 0;

	text[len] = 0;
	if (after(text, "echo")) {
		return len;
	}
	text[strcspn(text, "\r\n")] = 0;
	if (!strcmp(text, "read")) {
		return sensor_reading(text, 0);
	}
	if (is_number(value = after(text, "interval "))) {
		interval = atoi(value);
		error = settings_save_one("sensor/interval", &interval, sizeof(interval));
	} else if ((value = after(text, "collector ")) && set_collector(value)) {
		error = settings_save_one("sensor/collector", value, strlen(value));
	} else if (!strcmp(text, "battery on") || !strcmp(text, "battery off")) {
		on_battery = !strcmp(text, "battery on");
		error = settings_save_one("sensor/battery", &on_battery, sizeof(on_battery));
	} else if (is_number(value = after(text, "sleep "))) {
		k_msleep(atoi(value));
	} else {
		answer = "unknown command\n";
	}
	return strlen(strcpy(text, error ? "done, but not stored\n" : answer));
}
