/*
 * OpenSSL wants the thread's error queue empty before each read or write. SPDK never empties it, so one
 * connection's failure would end the next one that has to wait. These stand before OpenSSL's functions.
 */
#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#define WITH_NO_ERRORS(name, buffer_type) \
	int name(SSL *ssl, buffer_type buffer, int len) \
	{ \
		static int (*real)(SSL *, buffer_type, int); \
		real = real != NULL ? real : dlsym(RTLD_NEXT, #name); \
		ERR_clear_error(); \
		return real(ssl, buffer, len); \
	}

WITH_NO_ERRORS(SSL_read, void *)
WITH_NO_ERRORS(SSL_write, const void *)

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
