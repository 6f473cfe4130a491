/*
 * The NVMe-oF target. It wraps a few of each transport's operations, to bound connections and
 * to see what SPDK tells hosts.
 */
#include "orlop.h"

#include "spdk/json.h"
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

struct wrapper {
	struct spdk_nvmf_transport_ops ops;
	const struct spdk_nvmf_transport_ops *inner;
};

static struct {
	struct spdk_nvmf_tgt *target;
	struct spdk_nvmf_poll_group *group;
	struct wrapper tcp, rdma;
	void (*started)(int status);
	uint64_t ticks;
	uint64_t accepted;
	uint32_t connections;
	/* Oldest first. */
	struct stranger strangers[MAX_STRANGERS];
	uint32_t stranger_count;
} g;

static const struct spdk_nvmf_transport_ops *inner(const struct spdk_nvmf_transport *transport)
{
	return ((const struct wrapper *)transport->ops)->inner;
}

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
	struct spdk_nvmf_transport_poll_group *group;

	TAILQ_FOREACH(group, &g.group->tgroups, link) {
		group->transport->ops->poll_group_poll(group);
	}
	orlop_tls_flush();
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
	int rc = inner(group->transport)->poll_group_add(group, qpair);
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
	return inner(group->transport)->poll_group_remove(group, qpair);
}

/* SPDK asks this to decide on each Connect, before it makes a controller or a queue. It has no check of its own for a host's address. */
static int listen_address(struct spdk_nvmf_qpair *qpair, struct spdk_nvme_transport_id *address)
{
	inner(qpair->transport)->qpair_get_listen_trid(qpair, address);
	orlop_target_translate(address);
	return orlop_host_may_connect(qpair) ? 0 : -EACCES;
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

static void request_complete(struct spdk_nvmf_request *request)
{
	orlop_correct_answer(request);
	if (request->cmd->nvme_cmd.opc == SPDK_NVME_OPC_FABRIC) {
		follow_admission(request);
	}
	inner(request->qpair->transport)->req_complete(request);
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

static struct spdk_nvmf_transport *transport_create(struct wrapper *wrapper)
{
	const char *name = wrapper == &g.rdma ? "RDMA" : "TCP";
	/*
	 * With one receive queue for all, one volume's held commands would keep out the others' keep-alives. And
	 * with batches, an answer would go out before there is room for the host's next command.
	 */
	char rdma_options[] = "{\"no_srq\": true, \"no_wr_batching\": true}";
	struct spdk_json_val values[6];
	struct spdk_nvmf_transport_opts opts;

	if (!spdk_nvmf_transport_opts_init(name, &opts, sizeof(opts))) {
		return NULL;
	}
	if (wrapper == &g.rdma) {
		spdk_json_parse(rdma_options, strlen(rdma_options), values, SPDK_COUNTOF(values), NULL, 0);
		opts.transport_specific = values;
		opts.num_shared_buffers = ORLOP_RDMA_LARGE_BUFFERS;
		/* With more, Linux 5.4 to 5.12 can corrupt writes that are not whole pages. */
		opts.in_capsule_data_size = 4096;
	} else {
		opts.num_shared_buffers = 16;
		opts.in_capsule_data_size = ORLOP_CAPSULE_BYTES;
		opts.zcopy = true;
		opts.ack_timeout = ACK_TIMEOUT_MS;
	}
	opts.max_queue_depth = opts.max_aq_depth = ORLOP_QUEUE_ENTRIES;
	opts.max_qpairs_per_ctrlr = MAX_IO_QUEUES + 1;
	opts.max_io_size = opts.io_unit_size = ORLOP_MAX_IO_BYTES;
	opts.buf_cache_size = 0;
	/* A host that is cut off keeps its token until its keep-alive runs out, which SPDK rounds up to 10 s. */
	opts.kas = 10;
	opts.min_kato = 1000;
	opts.disable_command_passthru = true;
	/* SPDK would emulate compare, copy and reservations, but on this gateway alone. */
	opts.oncs = (struct spdk_nvme_cdata_oncs) {.nvmdsmsv = 1, .nvmwzsv = 1};
	opts.fuses.raw = 0;

	struct spdk_nvmf_transport *transport = spdk_nvmf_transport_create(name, &opts);
	if (transport != NULL) {
		*wrapper = (struct wrapper) {*transport->ops, transport->ops};
		wrapper->ops.poll_group_add = connection_add;
		wrapper->ops.poll_group_remove = connection_remove;
		wrapper->ops.qpair_get_listen_trid = listen_address;
		wrapper->ops.req_complete = request_complete;
		transport->ops = &wrapper->ops;
	}
	return transport;
}

/* A node without RDMA devices goes on with TCP. */
static void transport_added(void *wrapper, int status)
{
	struct spdk_nvmf_transport *rdma;

	if (status == 0 && wrapper == &g.tcp && orlop_app()->rdma && (rdma = transport_create(&g.rdma)) != NULL) {
		spdk_nvmf_tgt_add_transport(g.target, rdma, transport_added, &g.rdma);
		return;
	}
	if (status == 0 && (g.group = spdk_nvmf_poll_group_create(g.target)) == NULL) {
		status = -ENOMEM;
	}
	g.started(status);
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
	if ((g.target = spdk_nvmf_tgt_create(&opts)) == NULL || (transport = transport_create(&g.tcp)) == NULL) {
		done(-ENOMEM);
		return;
	}
	spdk_nvmf_tgt_add_transport(g.target, transport, transport_added, &g.tcp);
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
