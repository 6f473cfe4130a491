/* Goes before SPDK's handlers of Write Zeroes and Dataset Management, through the linker's --wrap. */
#include "orlop.h"

#include "spdk/nvmf_cmd.h"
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

static void copy_ranges(struct spdk_nvmf_request *request, struct spdk_nvme_dsm_range *ranges)
{
	size_t count = request->cmd->nvme_cmd.cdw10_bits.dsm.nr + 1u;

	spdk_copy_iovs_to_buf(ranges, count * sizeof(*ranges), request->iov, request->iovcnt);
}

static void set_status(struct spdk_nvmf_request *request, int type, int code)
{
	request->rsp->nvme_cpl.status.sct = type;
	request->rsp->nvme_cpl.status.sc = code;
}

static void trimmed(struct spdk_bdev_io *io, bool ok, void *context);

/* Returns false if that cannot start. The host then sends the command again. */
static bool trim_last_range(struct spdk_nvmf_request *request)
{
	struct spdk_nvme_dsm_range ranges[SPDK_NVME_DATASET_MANAGEMENT_MAX_RANGES];
	struct spdk_nvme_dsm_range *last = &ranges[request->cmd->nvme_cmd.cdw10_bits.dsm.nr];
	struct spdk_bdev *bdev;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;

	copy_ranges(request, ranges);
	if (spdk_nvmf_request_get_bdev(request->cmd->nvme_cmd.nsid, request, &bdev, &desc, &channel) != 0 ||
	    spdk_bdev_unmap_blocks(desc, channel, last->starting_lba, last->length, trimmed, request) != 0) {
		set_status(request, SPDK_NVME_SCT_GENERIC, SPDK_NVME_SC_INTERNAL_DEVICE_ERROR);
		return false;
	}
	return true;
}

/* The command itself keeps the state: its count is of the ranges that are left, and it has begun once `ad` is clear. */
static void trimmed(struct spdk_bdev_io *io, bool ok, void *context)
{
	struct spdk_nvmf_request *request = context;
	uint32_t result;
	int type, code;

	spdk_bdev_io_get_nvme_status(io, &result, &type, &code);
	spdk_bdev_free_io(io);
	set_status(request, type, code);
	if (ok && request->cmd->nvme_cmd.cdw10_bits.dsm.nr > 0) {
		request->cmd->nvme_cmd.cdw10_bits.dsm.nr--;
		request->cmd->nvme_cmd.cdw11_bits.dsm.ad = 0;
		if (trim_last_range(request)) {
			return;
		}
	}
	spdk_nvmf_request_complete(request);
}

/*
 * A command gets one I/O of the pool, so its ranges go one by one. SPDK would start all at once, and trim the wrong
 * ones after a wait for the pool. It would also trim the ranges before one that passes the end.
 */
int __wrap_nvmf_bdev_ctrlr_dsm_cmd(struct spdk_bdev *bdev, struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
				   struct spdk_nvmf_request *request)
{
	struct spdk_nvme_dsm_range ranges[SPDK_NVME_DATASET_MANAGEMENT_MAX_RANGES];
	size_t count = request->cmd->nvme_cmd.cdw10_bits.dsm.nr + 1u;
	uint64_t sectors = spdk_bdev_get_num_blocks(bdev);

	/* It answers these two at once. */
	if (!request->cmd->nvme_cmd.cdw11_bits.dsm.ad || count * sizeof(*ranges) > request->length) {
		return __real_nvmf_bdev_ctrlr_dsm_cmd(bdev, desc, channel, request);
	}
	copy_ranges(request, ranges);
	for (size_t n = 0; n < count; n++) {
		if (ranges[n].starting_lba > sectors || ranges[n].length > sectors - ranges[n].starting_lba) {
			set_status(request, SPDK_NVME_SCT_GENERIC, SPDK_NVME_SC_LBA_OUT_OF_RANGE);
			return SPDK_NVMF_REQUEST_EXEC_STATUS_COMPLETE;
		}
	}
	return trim_last_range(request) ? SPDK_NVMF_REQUEST_EXEC_STATUS_ASYNCHRONOUS : SPDK_NVMF_REQUEST_EXEC_STATUS_COMPLETE;
}
