/*
 * Where the target listens.
 *
 * SPDK lists each subsystem under its listeners, and would have to pause it to add one. So subsystems are
 * listed only under the first address, and every connection passes for one that came there.
 */
#include "orlop.h"

#include "spdk/nvmf_transport.h"

#define MAX_ADDRESSES 64

static struct {
	struct spdk_nvme_transport_id addresses[MAX_ADDRESSES];
	uint32_t count;
	uint16_t tls_port;
	bool takes_tls;
	struct spdk_nvme_transport_id tls_address;
} g;

static int listen_at(const struct spdk_nvme_transport_id *address, bool tls)
{
	struct spdk_nvmf_listen_opts opts;

	spdk_nvmf_listen_opts_init(&opts, sizeof(opts));
	opts.secure_channel = tls;
	return spdk_nvmf_tgt_listen_ext(orlop_target(), address, &opts);
}

/* It may fail for an address that the node no longer has. */
static void listen_for_tls(struct spdk_nvme_transport_id address)
{
	snprintf(address.trsvcid, sizeof(address.trsvcid), "%u", g.tls_port);
	if (listen_at(&address, true) == 0 && !g.takes_tls) {
		g.takes_tls = true;
		g.tls_address = address;
	}
}

int orlop_target_listen(const char *ip, uint16_t port, uint16_t tls_port, bool ipv6, bool *rdma)
{
	struct spdk_nvme_transport_id address = {.adrfam = ipv6 ? SPDK_NVMF_ADRFAM_IPV6 : SPDK_NVMF_ADRFAM_IPV4};

	spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_TCP);
	snprintf(address.traddr, sizeof(address.traddr), "%s", ip);
	snprintf(address.trsvcid, sizeof(address.trsvcid), "%u", port);
	if (g.count == MAX_ADDRESSES || listen_at(&address, false) != 0) {
		return -EADDRINUSE;
	}
	g.addresses[g.count++] = address;
	g.tls_port = tls_port;
	if (g.takes_tls) {
		listen_for_tls(address);
	}
	spdk_nvme_trid_populate_transport(&address, SPDK_NVME_TRANSPORT_RDMA);
	*rdma = spdk_nvmf_tgt_get_transport(orlop_target(), "RDMA") != NULL && listen_at(&address, false) == 0;
	return 0;
}

void orlop_target_translate(struct spdk_nvme_transport_id *address)
{
	*address = strcmp(address->trsvcid, g.addresses[0].trsvcid) == 0 ? g.addresses[0] : g.tls_address;
}

static void listener_added(void *result, int status)
{
	*(int *)result = status;
}

int orlop_subsystem_listen(struct spdk_nvmf_subsystem *subsystem, bool tls)
{
	/* The callback runs before the call returns. */
	static int result;

	if (tls && !g.takes_tls) {
		for (uint32_t i = 0; i < g.count; i++) {
			listen_for_tls(g.addresses[i]);
		}
		if (!g.takes_tls) {
			return -EADDRINUSE;
		}
	}
	result = -EINPROGRESS;
	spdk_nvmf_subsystem_add_listener(subsystem, tls ? &g.tls_address : &g.addresses[0], listener_added, &result);
	return result;
}
