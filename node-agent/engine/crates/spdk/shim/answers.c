/* Corrects what SPDK tells hosts, on its way out. */
#include "orlop.h"

#include "spdk/nvmf_transport.h"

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
			namespace->dlfeat.bits.write_zero_deallocate = 1;
			/* A write is atomic only within one 4 KiB block. */
			namespace->nawun = namespace->nabsn = namespace->nabspf = namespace->nawupf;
		}
	}
}

static bool retry_is_futile(struct spdk_nvme_status status)
{
	return status.sct == SPDK_NVME_SCT_MEDIA_ERROR ||
	       (status.sct == SPDK_NVME_SCT_GENERIC &&
		(status.sc == SPDK_NVME_SC_CAPACITY_EXCEEDED || status.sc == SPDK_NVME_SC_INVALID_FIELD ||
		 status.sc == SPDK_NVME_SC_LBA_OUT_OF_RANGE || status.sc == SPDK_NVME_SC_DATA_SGL_LENGTH_INVALID));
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

void orlop_correct_answer(struct spdk_nvmf_request *request)
{
	struct spdk_nvme_cpl *response = &request->rsp->nvme_cpl;
	uint8_t opcode = request->cmd->nvme_cmd.opc;

	if (opcode == SPDK_NVME_OPC_FABRIC) {
		/* Linux deletes a controller for good when it is told not to retry a reconnect. */
		response->status.dnr = 0;
		soften_rejection(request);
	} else if (request->qpair->qid != 0) {
		response->status.dnr |= retry_is_futile(response->status);
	} else if (opcode == SPDK_NVME_OPC_IDENTIFY && spdk_nvme_cpl_is_success(response)) {
		correct_identify(request);
	} else if (opcode == SPDK_NVME_OPC_GET_LOG_PAGE && spdk_nvme_cpl_is_success(response)) {
		orlop_path_correct_log(request);
	}
}
