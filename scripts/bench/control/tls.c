// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* TLS 1.3 from OpenSSL over a pair of memory buffers, with X25519, and without tickets or middlebox padding. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "costs.h"

enum { CLIENT, SERVER, PSK_LEN = 32, FLIGHTS = 2 };

struct tls {
	struct channel channel;
	SSL_CTX *contexts[2];
	SSL *ends[2];
};

static void require(bool holds)
{
	if (holds)
		return;
	fputs("TLS failed\n", stderr);
	ERR_print_errors_fp(stderr);
	exit(EXIT_FAILURE);
}

/* A self-signed P-256 certificate that the peer trusts directly: the shortest chain that there is. */
static void certify(SSL_CTX *own, SSL_CTX *peer, const char *name)
{
	EVP_PKEY *key = EVP_EC_gen("P-256");
	X509 *certificate = X509_new();
	X509_NAME *subject = X509_get_subject_name(certificate);

	X509_gmtime_adj(X509_getm_notBefore(certificate), -60);
	X509_gmtime_adj(X509_getm_notAfter(certificate), 86400);
	require(X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)name, -1, -1, 0) &&
		X509_set_issuer_name(certificate, subject) && X509_set_pubkey(certificate, key) &&
		X509_sign(certificate, key, EVP_sha256()));
	require(SSL_CTX_use_certificate(own, certificate) && SSL_CTX_use_PrivateKey(own, key) &&
		X509_STORE_add_cert(SSL_CTX_get_cert_store(peer), certificate));
	SSL_CTX_set_mode(own, SSL_MODE_NO_AUTO_CHAIN);
	SSL_CTX_set_verify(peer, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	X509_free(certificate);
	EVP_PKEY_free(key);
}

static unsigned int find_psk(SSL *ssl, const char *identity, unsigned char *psk, unsigned int room)
{
	(void)ssl;
	(void)identity;
	require(room >= PSK_LEN);
	memset(psk, 1, PSK_LEN);
	return PSK_LEN;
}

static unsigned int offer_psk(SSL *ssl, const char *hint, char *identity, unsigned int identity_room,
			      unsigned char *psk, unsigned int room)
{
	(void)hint;
	snprintf(identity, identity_room, "node");
	return find_psk(ssl, identity, psk, room);
}

static size_t written(const struct tls *tls)
{
	return BIO_number_written(SSL_get_wbio(tls->ends[CLIENT])) +
	       BIO_number_written(SSL_get_wbio(tls->ends[SERVER]));
}

static size_t associate(struct channel *channel)
{
	struct tls *tls = (struct tls *)channel;
	BIO *buffers[2];

	require(BIO_new_bio_pair(&buffers[CLIENT], 0, &buffers[SERVER], 0));
	for (int end = CLIENT; end <= SERVER; end++) {
		SSL_free(tls->ends[end]);
		tls->ends[end] = SSL_new(tls->contexts[end]);
		require(tls->ends[end]);
		SSL_set_bio(tls->ends[end], buffers[end], buffers[end]);
	}
	for (int flight = 0; flight < FLIGHTS; flight++) {
		SSL_connect(tls->ends[CLIENT]);
		SSL_accept(tls->ends[SERVER]);
	}
	require(SSL_is_init_finished(tls->ends[CLIENT]) && SSL_is_init_finished(tls->ends[SERVER]));
	return written(tls);
}

static size_t exchange(struct channel *channel, size_t len)
{
	static char message[SSL3_RT_MAX_PLAIN_LENGTH];
	struct tls *tls = (struct tls *)channel;
	size_t before = written(tls);

	require(SSL_write(tls->ends[CLIENT], message, len) == (int)len &&
		SSL_read(tls->ends[SERVER], message, sizeof(message)) == (int)len);
	return written(tls) - before;
}

static SSL_CTX *new_context(const SSL_METHOD *method, const char *suite)
{
	SSL_CTX *context = SSL_CTX_new(method);

	require(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
		SSL_CTX_set_ciphersuites(context, suite) && SSL_CTX_set1_groups_list(context, "X25519") &&
		SSL_CTX_set_num_tickets(context, 0));
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
	return context;
}

struct channel *tls_channel(const char *name, const char *suite, enum tls_trust trust)
{
	SSL_CTX *client = new_context(TLS_client_method(), suite), *server = new_context(TLS_server_method(), suite);
	struct tls *tls = malloc(sizeof(*tls));

	require(tls);
	*tls = (struct tls){ .channel = { name, associate, exchange }, .contexts = { client, server } };
	if (trust == TLS_CERTIFICATES) {
		certify(client, server, "node");
		certify(server, client, "controller");
	} else {
		SSL_CTX_set_psk_client_callback(client, offer_psk);
		SSL_CTX_set_psk_server_callback(server, find_psk);
	}
	return &tls->channel;
}
