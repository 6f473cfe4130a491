/* Goes before SPDK's handlers of Write Zeroes and Dataset Management, through the linker's --wrap. */
#include "orlop.h"

#include "spdk/nvmf_transport.h"

typedef int handler(struct spdk_bdev *, struct spdk_bdev_desc *, struct spdk_io_channel *, struct spdk_nvmf_request *);

handler __real_nvmf_bdev_ctrlr_write_zeroes_cmd, __real_nvmf_bdev_ctrlr_dsm_cmd;

/* SPDK refuses the Deallocate bit. Zeroed blocks take no room here, with it or without. */
int __wrap_nvmf_bdev_ctrlr_write_zeroes_cmd(struct spdk_bdev *bdev, struct spdk_bdev_desc *desc,
					    struct spdk_io_channel *channel, struct spdk_nvmf_request *request)
{
	request->cmd->nvme_cmd.cdw12_bits.write_zeroes.deac = 0;
	return __real_nvmf_bdev_ctrlr_write_zeroes_cmd(bdev, desc, channel, request);
}

static bool passes_the_end(struct spdk_nvmf_request *request, uint64_t sectors)
{
	struct spdk_nvme_dsm_range range;
	struct spdk_iov_xfer ranges;
	size_t count = spdk_min(request->cmd->nvme_cmd.cdw10_bits.dsm.nr + 1u, request->length / sizeof(range));

	spdk_iov_xfer_init(&ranges, request->iov, request->iovcnt);
	while (count-- > 0 && spdk_iov_xfer_to_buf(&ranges, &range, sizeof(range)) == sizeof(range)) {
		if (range.starting_lba > sectors || range.length > sectors - range.starting_lba) {
			return true;
		}
	}
	return false;
}

/* SPDK would trim the ranges before a wrong one, and then answer Internal Error. */
int __wrap_nvmf_bdev_ctrlr_dsm_cmd(struct spdk_bdev *bdev, struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
				   struct spdk_nvmf_request *request)
{
	if (request->cmd->nvme_cmd.cdw11_bits.dsm.ad && passes_the_end(request, spdk_bdev_get_num_blocks(bdev))) {
		request->rsp->nvme_cpl.status.sct = SPDK_NVME_SCT_GENERIC;
		request->rsp->nvme_cpl.status.sc = SPDK_NVME_SC_LBA_OUT_OF_RANGE;
		return SPDK_NVMF_REQUEST_EXEC_STATUS_COMPLETE;
	}
	return __real_nvmf_bdev_ctrlr_dsm_cmd(bdev, desc, channel, request);
}
