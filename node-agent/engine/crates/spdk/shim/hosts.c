/* Which hosts are connected, and from where one may connect. */
#include "orlop.h"

#include "spdk/log.h"
#include "spdk/nvmf_transport.h"

static bool is_connect(const struct spdk_nvmf_request *request)
{
	return request->cmd->nvme_cmd.opc == SPDK_NVME_OPC_FABRIC &&
	       request->cmd->nvmf_cmd.fctype == SPDK_NVMF_FABRIC_COMMAND_CONNECT && request->iovcnt == 1 &&
	       request->iov[0].iov_len >= sizeof(struct spdk_nvmf_fabric_connect_data);
}

bool orlop_host_may_connect(struct spdk_nvmf_qpair *qpair)
{
	struct spdk_nvmf_request *request;

	TAILQ_FOREACH(request, &qpair->outstanding, link) {
		if (!is_connect(request)) {
			continue;
		}
		const struct spdk_nvmf_fabric_connect_data *data = request->iov[0].iov_base;
		struct spdk_nvme_transport_id peer = {0};
		char subsystem[SPDK_NVMF_NQN_MAX_LEN + 1];

		snprintf(subsystem, sizeof(subsystem), "%.*s", SPDK_NVMF_NQN_MAX_LEN, (const char *)data->subnqn);
		/* If this fails the address is empty, and on no list. */
		spdk_nvmf_qpair_get_peer_trid(qpair, &peer);
		if (!orlop_app()->admits(subsystem, peer.traddr)) {
			SPDK_ERRLOG("Refused a host at %s, which is not among the hostAddresses of '%s'.\n", peer.traddr, subsystem);
			return false;
		}
	}
	return true;
}

void orlop_hosts_list(void (*each)(const char *subsystem, void *context), void *context)
{
	struct spdk_nvmf_qpair *qpair;

	TAILQ_FOREACH(qpair, &orlop_target_group()->qpairs, link) {
		if (qpair->state == SPDK_NVMF_QPAIR_ENABLED && qpair->qid != 0 && qpair->ctrlr != NULL) {
			each(spdk_nvmf_subsystem_get_nqn(spdk_nvmf_ctrlr_get_subsystem(qpair->ctrlr)), context);
		}
	}
}
