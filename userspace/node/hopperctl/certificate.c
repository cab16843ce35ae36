// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <fcntl.h>
#include <sodium.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hopperctl/certificate.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define TOO_LONG "%s has more than %zu bytes of certificates; leave out those that the policy has"

enum { DER_SEQUENCE = 0x30, DER_LONG = 0x80 };

static int read_pem(struct applicant *applicant, const char *text, const char *path)
{
	size_t len = 0, added;

	for (const char *start, *end; (start = strstr(text, BEGIN)); text = end, len += added) {
		start += strlen(BEGIN);
		end = strstr(start, END);
		errno = 0;
		if (!end ||
		    sodium_base642bin(applicant->certificates + len, sizeof(applicant->certificates) - len, start,
				      end - start, " \t\r\n", &added, NULL, sodium_base64_VARIANT_ORIGINAL))
			return errno == ERANGE ? fail(TOO_LONG, path, sizeof(applicant->certificates)) :
						 fail("a certificate in %s is damaged", path);
	}
	applicant->is.certificates_len = len;
	return len ? 0 : fail("%s has no certificate in DER, or in PEM as ASCII or UTF-8 text", path);
}

/* A private key in DER starts with a number or a string, and must not be taken for a certificate and sent. */
static bool is_der(const u8 *bytes, size_t len)
{
	u32 inner = len > 8 && bytes[1] > DER_LONG && bytes[1] <= DER_LONG + 2 ? 2 + bytes[1] - DER_LONG : 0;

	return inner && bytes[0] == DER_SEQUENCE && bytes[inner] == DER_SEQUENCE && bytes[inner + 1] >= DER_LONG;
}

int certificate_read(struct applicant *applicant, const char *path)
{
	struct buffer file;
	int result = 0;

	if (buffer_read(&file, AT_FDCWD, path))
		return fail_errno("cannot read %s", path);
	if (!is_der(file.bytes, file.len))
		result = read_pem(applicant, (const char *)file.bytes, path);
	else if (file.len > sizeof(applicant->certificates))
		result = fail(TOO_LONG, path, sizeof(applicant->certificates));
	else
		memcpy(applicant->certificates, file.bytes, applicant->is.certificates_len = file.len);
	buffer_wipe(&file);
	return result;
}

/* Files and not pipes, since openssl asks for the size of what an Ed25519 key is to sign. */
static int run_openssl(const char *key, int input, int output)
{
	const char *words[] = {
		"openssl", "pkeyutl", "-sign", "-rawin", "-in", "/proc/self/fd/0", "-inkey", key, NULL
	};
	posix_spawn_file_actions_t actions;
	int status;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	errno = posix_spawnp(&child, words[0], &actions, NULL, (char **)words, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (errno)
		return fail_errno("cannot run openssl, which signs with the certificate's key");
	return waitpid(child, &status, 0) < 0 || status ? fail("openssl cannot sign with the key %s", key) : 0;
}

int certificate_sign(struct applicant *applicant, const char *key)
{
	int input = memfd_create("vouched", MFD_CLOEXEC), output = memfd_create("signature", MFD_CLOEXEC), result;
	u8 text[HOPPER_VOUCHED_LEN];
	ssize_t len;

	hopper_join_vouched(&applicant->is, text);
	if (output < 0 || pwrite(input, text, sizeof(text), 0) < 0)
		result = fail_errno("cannot prepare the signature");
	else
		result = run_openssl(key, input, output);
	len = pread(output, applicant->signature, sizeof(applicant->signature), 0);
	if (!result && (len <= 0 || lseek(output, 0, SEEK_END) != len))
		result = fail("the key %s gives no signature of up to %zu bytes", key, sizeof(applicant->signature));
	applicant->is.signature_len = result ? 0 : len;
	close(input);
	close(output);
	return result;
}
