/*
 * These stand before OpenSSL's functions, to correct how SPDK calls them. Only the reactor does.
 *
 * OpenSSL wants the thread's error queue empty before each read or write. SPDK never empties it, so one
 * connection's failure would end the next one that has to wait.
 */
#include "orlop.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "spdk/thread.h"

/* The socket whose records wait for more, or -1. If it is closed meanwhile, they are sent then. */
static int g_corked = -1;
static bool g_has_reminder;

/*
 * OpenSSL gives one record at a time, and SPDK would take that for all there is. A turn would then have one command.
 * This starts no further record that might not fit: its rest would wait in OpenSSL, where epoll does not see it.
 */
int SSL_read(SSL *ssl, void *buffer, int len)
{
	static int (*real)(SSL *, void *, int);
	int total = 0, rc;

	real = real != NULL ? real : dlsym(RTLD_NEXT, "SSL_read");
	do {
		ERR_clear_error();
		rc = real(ssl, (char *)buffer + total, len - total);
	} while (rc > 0 && len - (total += rc) > SSL3_RT_MAX_PLAIN_LENGTH);
	/* An error that follows some data shows at the next read or write, or when the host closes its end. */
	return total > 0 ? total : rc;
}

static void cork(int fd, int is_on)
{
	setsockopt(fd, IPPROTO_TCP, TCP_CORK, &is_on, sizeof(is_on));
}

void orlop_tls_flush(void)
{
	if (g_corked >= 0) {
		cork(g_corked, false);
		g_corked = -1;
	}
}

static void remind(void *unused)
{
	g_has_reminder = false;
	orlop_tls_flush();
}

/* SPDK writes each header and each buffer as a record of its own, and each would be a packet that wakes the host. */
int SSL_write(SSL *ssl, const void *buffer, int len)
{
	static int (*real)(SSL *, const void *, int);

	real = real != NULL ? real : dlsym(RTLD_NEXT, "SSL_write");
	if (SSL_get_fd(ssl) != g_corked) {
		orlop_tls_flush();
		/* SPDK also writes outside the engine's turns. */
		g_has_reminder = g_has_reminder || spdk_thread_send_msg(spdk_get_thread(), remind, NULL) == 0;
		if (g_has_reminder) {
			g_corked = SSL_get_fd(ssl);
			cork(g_corked, true);
		}
	}
	ERR_clear_error();
	return real(ssl, buffer, len);
}

/* Linux drops a connection on which a session ticket comes. Only Ceph's copy of SPDK has an option for that. */
SSL_CTX *SSL_CTX_new(const SSL_METHOD *method)
{
	SSL_CTX *(*real)(const SSL_METHOD *) = dlsym(RTLD_NEXT, "SSL_CTX_new");
	SSL_CTX *context = real(method);

	if (context != NULL) {
		SSL_CTX_set_num_tickets(context, 0);
	}
	return context;
}
