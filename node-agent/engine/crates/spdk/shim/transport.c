/*
 * The NVMe-oF target. It wraps a few of the TCP transport's operations, to bound connections and
 * to correct what SPDK tells hosts.
 */
#include "orlop.h"

#include "spdk/log.h"
#include "spdk/nvmf_cmd.h"
#include "spdk/nvmf_transport.h"

#define MAX_IO_QUEUES 16
/* A stranger is a connection that no subsystem has admitted yet, or whose host has yet to prove its key. */
#define MAX_STRANGERS 128
/*
 * Short, because SPDK spins on a connection that sent garbage until it is closed. In ticks, so that
 * a stall of this process does not count against the host.
 */
#define STRANGER_TICKS 30
/* For the two round trips of authentication, and whatever modules a host's kernel loads for them. */
#define PROOF_TICKS 100
/* A host that takes no data for this long is dropped, since its reads pin their buffers. */
#define ACK_TIMEOUT_MS 15000

struct stranger {
	struct spdk_nvmf_qpair *qpair;
	uint64_t deadline;
	uint32_t keep_alive_ms;
};

static struct {
	struct spdk_nvmf_tgt *target;
	struct spdk_nvmf_poll_group *group;
	const struct spdk_nvmf_transport_ops *tcp;
	struct spdk_nvmf_transport_ops wrapped;
	struct spdk_nvme_transport_id address, tls_address;
	bool takes_tls;
	void (*started)(int status);
	uint64_t ticks;
	uint64_t accepted;
	uint32_t connections;
	/* Oldest first. */
	struct stranger strangers[MAX_STRANGERS];
	uint32_t stranger_count;
} g;

static struct stranger *find_stranger(const struct spdk_nvmf_qpair *qpair)
{
	for (uint32_t i = 0; i < g.stranger_count; i++) {
		if (g.strangers[i].qpair == qpair) {
			return &g.strangers[i];
		}
	}
	return NULL;
}

static void forget_stranger(struct stranger *stranger)
{
	if (stranger != NULL) {
		g.stranger_count--;
		memmove(stranger, stranger + 1, (&g.strangers[g.stranger_count] - stranger) * sizeof(*stranger));
	}
}

static void drop_stranger(struct stranger *stranger)
{
	struct spdk_nvmf_qpair *qpair = stranger->qpair;

	forget_stranger(stranger);
	spdk_nvmf_qpair_disconnect(qpair);
}

void orlop_target_poll(void)
{
	struct spdk_nvmf_transport_poll_group *group = TAILQ_FIRST(&g.group->tgroups);

	if (group != NULL) {
		g.tcp->poll_group_poll(group);
	}
}

void orlop_target_tick(void)
{
	g.ticks++;
	orlop_paths_tick();
	for (uint32_t i = 0; i < g.stranger_count;) {
		if (g.strangers[i].deadline < g.ticks) {
			drop_stranger(&g.strangers[i]);
		} else {
			i++;
		}
	}
}

static int connection_add(struct spdk_nvmf_transport_poll_group *group, struct spdk_nvmf_qpair *qpair)
{
	uint32_t limit = orlop_app()->connections;

	if (g.stranger_count >= spdk_min(MAX_STRANGERS, limit / 4)) {
		drop_stranger(&g.strangers[0]);
	}
	if (g.connections >= limit) {
		SPDK_ERRLOG("Refused a host: this engine's memory allows %u NVMe connections. "
			    "Raise the StorageCluster's memory.\n", limit);
		return -ENOMEM;
	}
	int rc = g.tcp->poll_group_add(group, qpair);
	if (rc == 0) {
		g.accepted++;
		g.connections++;
		g.strangers[g.stranger_count++] = (struct stranger) {.qpair = qpair, .deadline = g.ticks + STRANGER_TICKS};
	}
	return rc;
}

static int connection_remove(struct spdk_nvmf_transport_poll_group *group, struct spdk_nvmf_qpair *qpair)
{
	forget_stranger(find_stranger(qpair));
	orlop_path_closed(qpair);
	g.connections--;
	return g.tcp->poll_group_remove(group, qpair);
}

/* SPDK compares the socket's own address with the listener's, which fails for 0.0.0.0 and ::. */
static int listen_address(struct spdk_nvmf_qpair *qpair, struct spdk_nvme_transport_id *address)
{
	g.tcp->qpair_get_listen_trid(qpair, address);
	*address = strcmp(address->trsvcid, g.address.trsvcid) == 0 ? g.address : g.tls_address;
	return 0;
}

static void correct_identify(struct spdk_nvmf_request *request)
{
	uint8_t subject = request->cmd->nvme_cmd.cdw10_bits.identify.cns;

	if (request->iovcnt == 0 || request->iov[0].iov_len < sizeof(struct spdk_nvme_ns_data)) {
		return;
	}
	if (subject == SPDK_NVME_IDENTIFY_CTRLR) {
		struct spdk_nvme_ctrlr_data *controller = request->iov[0].iov_base;
		controller->vwc.present = 0;
	} else if (subject == SPDK_NVME_IDENTIFY_NS) {
		struct spdk_nvme_ns_data *namespace = request->iov[0].iov_base;
		if (namespace->nsze != 0) {
			namespace->dlfeat.bits.read_value = SPDK_NVME_DEALLOC_READ_00;
			/* A write is atomic only within one 4 KiB block. */
			namespace->nawun = namespace->nabsn = namespace->nabspf = namespace->nawupf;
		}
	}
}

static bool retry_is_futile(struct spdk_nvme_status status)
{
	return status.sct == SPDK_NVME_SCT_MEDIA_ERROR ||
	       (status.sct == SPDK_NVME_SCT_GENERIC &&
		(status.sc == SPDK_NVME_SC_CAPACITY_EXCEEDED || status.sc == SPDK_NVME_SC_INVALID_FIELD));
}

/* Only a connection that has been admitted can take a path from another. */
static void follow_admission(struct spdk_nvmf_request *request)
{
	struct spdk_nvmf_qpair *qpair = request->qpair;
	struct stranger *stranger = find_stranger(qpair);

	if (stranger == NULL || spdk_nvme_cpl_is_error(&request->rsp->nvme_cpl)) {
		return;
	}
	if (request->cmd->nvmf_cmd.fctype == SPDK_NVMF_FABRIC_COMMAND_CONNECT) {
		stranger->keep_alive_ms = request->cmd->connect_cmd.kato;
		stranger->deadline = g.ticks + PROOF_TICKS;
	}
	if (qpair->state == SPDK_NVMF_QPAIR_ENABLED) {
		uint32_t keep_alive_ms = stranger->keep_alive_ms;

		forget_stranger(stranger);
		orlop_path_connected(qpair, keep_alive_ms);
	}
}

/* Linux deletes a controller for good when it reads that its key was rejected. A host's key may only be late. */
static void soften_rejection(struct spdk_nvmf_request *request)
{
	struct spdk_nvme_cpl *response = &request->rsp->nvme_cpl;

	if (request->cmd->nvmf_cmd.fctype == SPDK_NVMF_FABRIC_COMMAND_AUTHENTICATION_RECV &&
	    spdk_nvme_cpl_is_success(response)) {
		const struct spdk_nvmf_auth_failure *message = request->iov[0].iov_base;

		if (message->auth_type == SPDK_NVMF_AUTH_TYPE_COMMON_MESSAGE && message->auth_id == SPDK_NVMF_AUTH_ID_FAILURE1) {
			/* To "authentication required", Linux would repeat the command without end. */
			response->status.sc = SPDK_NVME_SC_INTERNAL_DEVICE_ERROR;
		}
	}
}

static void request_complete(struct spdk_nvmf_request *request)
{
	struct spdk_nvme_cpl *response = &request->rsp->nvme_cpl;
	uint8_t opcode = request->cmd->nvme_cmd.opc;

	if (opcode == SPDK_NVME_OPC_FABRIC) {
		/* Linux deletes a controller for good when it is told not to retry a reconnect. */
		response->status.dnr = 0;
		soften_rejection(request);
		follow_admission(request);
	} else if (request->qpair->qid != 0) {
		response->status.dnr |= retry_is_futile(response->status);
	} else if (opcode == SPDK_NVME_OPC_IDENTIFY && spdk_nvme_cpl_is_success(response)) {
		correct_identify(request);
	} else if (opcode == SPDK_NVME_OPC_GET_LOG_PAGE && spdk_nvme_cpl_is_success(response)) {
		orlop_path_correct_log(request);
	}
	g.tcp->req_complete(request);
}

bool orlop_connection_closing(const struct spdk_nvmf_qpair *wanted)
{
	struct spdk_nvmf_qpair *qpair;

	TAILQ_FOREACH(qpair, &g.group->qpairs, link) {
		if (qpair == wanted) {
			return !spdk_nvmf_qpair_is_active(qpair);
		}
	}
	return false;
}

/*
 * An unmap does not lead to its request, so this asks whether any closing connection waits for one
 * on that bdev. A live connection's unmap may be failed with it; its host then retries.
 */
bool orlop_unmap_abandoned(const struct spdk_bdev *bdev)
{
	struct spdk_nvmf_qpair *qpair;
	struct spdk_nvmf_request *request;

	TAILQ_FOREACH(qpair, &g.group->qpairs, link) {
		if (spdk_nvmf_qpair_is_active(qpair) || qpair->qid == 0 || qpair->ctrlr == NULL) {
			continue;
		}
		TAILQ_FOREACH(request, &qpair->outstanding, link) {
			struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(spdk_nvmf_request_get_subsystem(request));
			if (request->cmd->nvme_cmd.opc == SPDK_NVME_OPC_DATASET_MANAGEMENT &&
			    spdk_nvmf_ns_get_bdev(ns) == bdev) {
				return true;
			}
		}
	}
	return false;
}

static void transport_added(void *unused, int status)
{
	if (status == 0 && (g.group = spdk_nvmf_poll_group_create(g.target)) == NULL) {
		status = -ENOMEM;
	}
	g.started(status);
}

static struct spdk_nvmf_transport *transport_create(void)
{
	struct spdk_nvmf_transport_opts opts;

	if (!spdk_nvmf_transport_opts_init("TCP", &opts, sizeof(opts))) {
		return NULL;
	}
	opts.max_queue_depth = opts.max_aq_depth = ORLOP_QUEUE_ENTRIES;
	opts.max_qpairs_per_ctrlr = MAX_IO_QUEUES + 1;
	opts.in_capsule_data_size = ORLOP_CAPSULE_BYTES;
	opts.max_io_size = opts.io_unit_size = ORLOP_MAX_IO_BYTES;
	opts.num_shared_buffers = 16;
	opts.buf_cache_size = 0;
	opts.zcopy = true;
	opts.ack_timeout = ACK_TIMEOUT_MS;
	/* A host that is cut off keeps its token until its keep-alive runs out, which SPDK rounds up to 10 s. */
	opts.kas = 10;
	opts.min_kato = 1000;
	opts.disable_command_passthru = true;
	/* SPDK would emulate compare, copy and reservations, but on this gateway alone. */
	opts.oncs = (struct spdk_nvme_cdata_oncs) {.nvmdsmsv = 1, .nvmwzsv = 1};
	opts.fuses.raw = 0;

	struct spdk_nvmf_transport *transport = spdk_nvmf_transport_create("TCP", &opts);
	if (transport != NULL) {
		g.tcp = transport->ops;
		g.wrapped = *g.tcp;
		g.wrapped.poll_group_add = connection_add;
		g.wrapped.poll_group_remove = connection_remove;
		g.wrapped.qpair_get_listen_trid = listen_address;
		g.wrapped.req_complete = request_complete;
		transport->ops = &g.wrapped;
	}
	return transport;
}

void orlop_target_start(void (*done)(int status))
{
	struct spdk_nvmf_target_opts opts = {.size = sizeof(opts), .name = "orlop", .max_subsystems = 8192};
	struct spdk_nvmf_transport *transport;

	/* Keys are random, so a Diffie-Hellman exchange would only let strangers spend the reactor's time. */
	opts.dhchap_dhgroups = 1 << SPDK_NVMF_DHCHAP_DHGROUP_NULL;
	opts.dhchap_digests = 1 << SPDK_NVMF_DHCHAP_HASH_SHA256;
	g.started = done;
	spdk_nvmf_set_custom_admin_cmd_hdlr(SPDK_NVME_OPC_IDENTIFY, orlop_path_hold_identify);
	if ((g.target = spdk_nvmf_tgt_create(&opts)) == NULL || (transport = transport_create()) == NULL) {
		done(-ENOMEM);
		return;
	}
	spdk_nvmf_tgt_add_transport(g.target, transport, transport_added, NULL);
}

struct spdk_nvmf_tgt *orlop_target(void)
{
	return g.target;
}

struct spdk_nvmf_poll_group *orlop_target_group(void)
{
	return g.group;
}

uint64_t orlop_target_accepted(void)
{
	return g.accepted;
}

static int listen_at(const struct spdk_nvme_transport_id *address, bool tls)
{
	struct spdk_nvmf_listen_opts opts;

	spdk_nvmf_listen_opts_init(&opts, sizeof(opts));
	opts.secure_channel = tls;
	return spdk_nvmf_tgt_listen_ext(g.target, address, &opts);
}

int orlop_target_listen(const char *ip, uint16_t port, uint16_t tls_port, bool ipv6)
{
	spdk_nvme_trid_populate_transport(&g.address, SPDK_NVME_TRANSPORT_TCP);
	g.address.adrfam = ipv6 ? SPDK_NVMF_ADRFAM_IPV6 : SPDK_NVMF_ADRFAM_IPV4;
	snprintf(g.address.traddr, sizeof(g.address.traddr), "%s", ip);
	g.tls_address = g.address;
	snprintf(g.address.trsvcid, sizeof(g.address.trsvcid), "%u", port);
	snprintf(g.tls_address.trsvcid, sizeof(g.tls_address.trsvcid), "%u", tls_port);
	return listen_at(&g.address, false);
}

static void listener_added(void *result, int status)
{
	*(int *)result = status;
}

int orlop_subsystem_listen(struct spdk_nvmf_subsystem *subsystem, bool tls)
{
	/* The callback runs before the call returns. */
	static int result;

	if (tls && !g.takes_tls && !(g.takes_tls = listen_at(&g.tls_address, true) == 0)) {
		return -EADDRINUSE;
	}
	result = -EINPROGRESS;
	spdk_nvmf_subsystem_add_listener(subsystem, tls ? &g.tls_address : &g.address, listener_added, &result);
	return result;
}

/* The identity is the namespace's and not the bdev's, since a volume may have several exports here. */
int orlop_subsystem_add_namespace(struct spdk_nvmf_subsystem *subsystem, struct spdk_bdev *bdev,
				  const uint8_t *uuid)
{
	struct spdk_nvmf_ns_opts opts;

	spdk_nvmf_ns_opts_get_defaults(&opts, sizeof(opts));
	opts.nsid = 1;
	memcpy(&opts.uuid, uuid, sizeof(opts.uuid));
	memcpy(opts.nguid, uuid, sizeof(opts.nguid));
	return spdk_nvmf_subsystem_add_ns_ext(subsystem, bdev->name, &opts, sizeof(opts), NULL) == 1 ? 0 : -EINVAL;
}
