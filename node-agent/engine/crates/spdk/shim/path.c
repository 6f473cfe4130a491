/*
 * The one controller of each export that has tokens, and what it is told of its path.
 *
 * SPDK keeps an ANA state for each listener, which would outlive a controller. So it takes every
 * path for optimized, the engine refuses I/O itself, and the ANA log is corrected on its way out.
 */
#include "orlop.h"

#include "spdk/nvmf_cmd.h"
#include "spdk/nvmf_transport.h"

/* Hosts that read the ANA log only once need a verdict first. Their admin timeouts are longer. */
#define VERDICT_TICKS 50

/* SPDK's own, which no public header has. */
int nvmf_ctrlr_async_event_ana_change_notice(struct spdk_nvmf_ctrlr *ctrlr);

struct path {
	struct orlop_owner owner;
	struct spdk_nvmf_qpair *admin;
	bool optimized;
	/* What the host last read, or 0. */
	enum spdk_nvme_ana_state reported;
	/* How much longer Identify Controller may wait, and the one that does. */
	uint32_t patience;
	struct spdk_nvmf_request *identify;
	TAILQ_ENTRY(path) link;
};

static TAILQ_HEAD(, path) g_paths = TAILQ_HEAD_INITIALIZER(g_paths);
static bool g_review_due;

static struct path *path_of_controller(const struct spdk_nvmf_ctrlr *ctrlr)
{
	struct path *path;

	TAILQ_FOREACH(path, &g_paths, link) {
		if (path->admin->ctrlr == ctrlr) {
			break;
		}
	}
	return path;
}

static struct path *path_of_owner(struct orlop_owner owner)
{
	struct path *path;

	TAILQ_FOREACH(path, &g_paths, link) {
		if (path->owner.volume == owner.volume && path->owner.epoch == owner.epoch) {
			break;
		}
	}
	return path;
}

/* NULL where every path serves. */
static const struct orlop_owner *token_owner(struct spdk_nvmf_qpair *qpair)
{
	struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(spdk_nvmf_ctrlr_get_subsystem(qpair->ctrlr));

	return ns == NULL ? NULL : orlop_bdev_token_owner(spdk_nvmf_ns_get_bdev(ns));
}

static enum spdk_nvme_ana_state ana_state(const struct path *path)
{
	return path != NULL && path->optimized ? SPDK_NVME_ANA_OPTIMIZED_STATE : SPDK_NVME_ANA_INACCESSIBLE_STATE;
}

static void answer_identify(struct path *path)
{
	struct spdk_nvmf_request *request = path->identify;
	struct spdk_nvme_ctrlr_data data = {0};

	if (request != NULL) {
		path->identify = NULL;
		spdk_nvmf_ctrlr_identify_ctrlr(request->qpair->ctrlr, &data);
		spdk_copy_buf_to_iovs(request->iov, request->iovcnt, &data, sizeof(data));
		spdk_nvmf_request_complete(request);
	}
}

/* The next review closes its connections. */
static void forget(struct path *path)
{
	TAILQ_REMOVE(&g_paths, path, link);
	answer_identify(path);
	free(path);
	g_review_due = true;
}

int orlop_path_hold_identify(struct spdk_nvmf_request *request)
{
	struct path *path = path_of_controller(request->qpair->ctrlr);

	if (path == NULL || path->patience == 0 || path->identify != NULL || request->iovcnt == 0 ||
	    request->cmd->nvme_cmd.cdw10_bits.identify.cns != SPDK_NVME_IDENTIFY_CTRLR) {
		return -1;
	}
	path->identify = request;
	return SPDK_NVMF_REQUEST_EXEC_STATUS_ASYNCHRONOUS;
}

/* A host sends no keep-alive while it waits for Identify. A tick is 100 ms. */
static uint32_t patience(uint32_t keep_alive_ms)
{
	return keep_alive_ms == 0 ? VERDICT_TICKS : spdk_min(VERDICT_TICKS, keep_alive_ms / 100 / 3);
}

void orlop_path_connected(struct spdk_nvmf_qpair *qpair, uint32_t keep_alive_ms)
{
	const struct orlop_owner *owner = token_owner(qpair);
	struct path *path;

	g_review_due = true;
	if (owner == NULL || qpair->qid != 0 || !spdk_nvmf_qpair_is_active(qpair)) {
		return;
	}
	if ((path = path_of_owner(*owner)) != NULL) {
		forget(path);
	}
	if ((path = malloc(sizeof(*path))) != NULL) {
		*path = (struct path) {.owner = *owner, .admin = qpair, .patience = patience(keep_alive_ms)};
		TAILQ_INSERT_TAIL(&g_paths, path, link);
	}
	orlop_app()->path_changed(*owner, path != NULL);
}

void orlop_path_closed(struct spdk_nvmf_qpair *qpair)
{
	struct path *path = path_of_controller(qpair->ctrlr);

	if (path != NULL && path->admin == qpair) {
		orlop_app()->path_changed(path->owner, false);
		forget(path);
	}
}

void orlop_path_correct_log(struct spdk_nvmf_request *request)
{
	/* The page has one group, whose state follows its id, its count and its change count. */
	const uint64_t state_at = sizeof(struct spdk_nvme_ana_page) + 16;
	struct spdk_nvme_cmd *command = &request->cmd->nvme_cmd;
	uint64_t offset = command->cdw12 | (uint64_t)command->cdw13 << 32;
	struct path *path = path_of_controller(request->qpair->ctrlr);

	if (command->cdw10_bits.get_log_page.lid != SPDK_NVME_LOG_ASYMMETRIC_NAMESPACE_ACCESS ||
	    token_owner(request->qpair) == NULL || request->iovcnt == 0 || offset > state_at ||
	    state_at - offset >= request->iov[0].iov_len) {
		return;
	}
	((uint8_t *)request->iov[0].iov_base)[state_at - offset] = ana_state(path);
	if (path != NULL) {
		path->reported = ana_state(path);
	}
}

/* Called again on each tick, since SPDK drops a notice that the host has not enabled yet. */
static void tell_host(struct path *path)
{
	if (path->reported != 0 && path->reported != ana_state(path) && spdk_nvmf_qpair_is_active(path->admin)) {
		nvmf_ctrlr_async_event_ana_change_notice(path->admin->ctrlr);
	}
	/* Last, because a closing connection ends with its last command, and takes the path with it. */
	if (path->patience == 0 || !spdk_nvmf_qpair_is_active(path->admin)) {
		answer_identify(path);
	}
}

void orlop_path_decide(struct orlop_owner owner, bool optimized)
{
	struct path *path = path_of_owner(owner);

	if (path != NULL) {
		path->optimized = optimized;
		path->patience = 0;
		tell_host(path);
	}
}

void orlop_path_destroy(struct orlop_owner owner)
{
	struct path *path = path_of_owner(owner);

	if (path != NULL) {
		forget(path);
		orlop_paths_review();
	}
}

void orlop_paths_tick(void)
{
	struct path *path, *next;

	TAILQ_FOREACH_SAFE(path, &g_paths, link, next) {
		path->patience -= path->patience > 0;
		tell_host(path);
	}
}

void orlop_paths_review(void)
{
	struct spdk_nvmf_qpair *qpair, *next;

	if (!g_review_due) {
		return;
	}
	g_review_due = false;
	TAILQ_FOREACH_SAFE(qpair, &orlop_target_group()->qpairs, link, next) {
		if (qpair->state == SPDK_NVMF_QPAIR_ENABLED && token_owner(qpair) != NULL &&
		    path_of_controller(qpair->ctrlr) == NULL) {
			spdk_nvmf_qpair_disconnect(qpair);
		}
	}
}
