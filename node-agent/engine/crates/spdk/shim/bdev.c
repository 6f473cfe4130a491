/*
 * The bdev behind each export. Over TCP it takes reads and large writes through SPDK's zero-copy calls,
 * so a command that waits holds no buffer, and data moves between the socket and the engine uncopied.
 */
#include "orlop.h"

#include "spdk/env.h"
#include "spdk/nvmf_transport.h"

struct export {
	struct spdk_bdev bdev;
	struct orlop_owner owner;
	bool tokens;
	char name[32];
};

static struct spdk_bdev_module g_module;

static struct spdk_nvmf_request *request_of(struct spdk_bdev_io *io)
{
	/* No limit is set that would make the bdev layer split an I/O and put itself in between. */
	return spdk_bdev_io_get_cb_arg(io);
}

struct spdk_nvmf_qpair *orlop_io_connection(struct spdk_bdev_io *io)
{
	return request_of(io)->qpair;
}

bool orlop_io_abandoned(struct spdk_bdev_io *io)
{
	return !spdk_nvmf_qpair_is_active(orlop_io_connection(io));
}

uint64_t orlop_io_age_ns(struct spdk_bdev_io *io)
{
	return (spdk_get_ticks() - spdk_bdev_io_get_submit_tsc(io)) * (1e9 / spdk_get_ticks_hz());
}

void **orlop_io_slot(struct spdk_bdev_io *io)
{
	return (void **)io->driver_ctx;
}

void orlop_io_copy(struct spdk_bdev_io *io, void *to, size_t len)
{
	spdk_copy_iovs_to_buf(to, len, io->u.bdev.iovs, io->u.bdev.iovcnt);
}

void orlop_io_fill(struct spdk_bdev_io *io, void *from, size_t len)
{
	spdk_copy_buf_to_iovs(io->u.bdev.iovs, io->u.bdev.iovcnt, from, len);
}

void orlop_io_lend(struct spdk_bdev_io *io, void *buffer, size_t len)
{
	io->u.bdev.iovcnt = 1;
	spdk_bdev_io_set_buf(io, buffer, len);
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
}

void orlop_io_complete(struct spdk_bdev_io *io, enum orlop_status status)
{
	static const struct {
		int type, code;
	} nvme[] = {
		[ORLOP_STATUS_SUCCESS] = {SPDK_NVME_SCT_GENERIC, SPDK_NVME_SC_SUCCESS},
		[ORLOP_STATUS_FULL] = {SPDK_NVME_SCT_GENERIC, SPDK_NVME_SC_CAPACITY_EXCEEDED},
		[ORLOP_STATUS_DAMAGED] = {SPDK_NVME_SCT_MEDIA_ERROR, SPDK_NVME_SC_UNRECOVERED_READ_ERROR},
		[ORLOP_STATUS_PATH] = {SPDK_NVME_SCT_PATH, SPDK_NVME_SC_INTERNAL_PATH_ERROR},
		[ORLOP_STATUS_STANDBY] = {SPDK_NVME_SCT_PATH, SPDK_NVME_SC_ASYMMETRIC_ACCESS_INACCESSIBLE},
		[ORLOP_STATUS_INVALID] = {SPDK_NVME_SCT_GENERIC, SPDK_NVME_SC_INVALID_FIELD},
	};

	spdk_bdev_io_complete_nvme_status(io, 0, nvme[status].type, nvme[status].code);
}

static enum orlop_io_kind zcopy_kind(const struct spdk_bdev_io *io)
{
	if (io->u.bdev.zcopy.populate) {
		return io->u.bdev.zcopy.start ? ORLOP_IO_READ : ORLOP_IO_READ_RETURNED;
	}
	if (io->u.bdev.zcopy.start) {
		return ORLOP_IO_WRITE_START;
	}
	return io->u.bdev.zcopy.commit ? ORLOP_IO_WRITE_FILLED : ORLOP_IO_WRITE_RETURNED;
}

static void submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	struct export *export = io->bdev->ctxt;
	struct orlop_io out = {
		.io = io,
		.owner = export->owner,
		.offset = io->u.bdev.offset_blocks * io->bdev->blocklen,
		.len = io->u.bdev.num_blocks * io->bdev->blocklen,
	};

	switch (io->type) {
	case SPDK_BDEV_IO_TYPE_ZCOPY:
		/* The transport moves as many bytes as the host asked for, whatever the buffer holds. */
		if (io->u.bdev.zcopy.start && request_of(io)->length != out.len) {
			orlop_io_complete(io, ORLOP_STATUS_INVALID);
			return;
		}
		out.kind = zcopy_kind(io);
		break;
	case SPDK_BDEV_IO_TYPE_READ:
		/* Over TCP every well-formed read is a zero-copy one. */
		if (orlop_io_connection(io)->transport->ops->type != SPDK_NVME_TRANSPORT_RDMA ||
		    request_of(io)->length != out.len) {
			orlop_io_complete(io, ORLOP_STATUS_INVALID);
			return;
		}
		out.kind = ORLOP_IO_READ_COPY;
		break;
	case SPDK_BDEV_IO_TYPE_WRITE:
		out.kind = ORLOP_IO_WRITE;
		break;
	case SPDK_BDEV_IO_TYPE_UNMAP:
		out.is_continued = !request_of(io)->cmd->nvme_cmd.cdw11_bits.dsm.ad;
		out.kind = ORLOP_IO_ZERO;
		break;
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		out.kind = ORLOP_IO_ZERO;
		break;
	case SPDK_BDEV_IO_TYPE_RESET:
		orlop_io_complete(io, ORLOP_STATUS_SUCCESS);
		return;
	default:
		orlop_io_complete(io, ORLOP_STATUS_INVALID);
		return;
	}
	orlop_app()->submitted(&out);
}

/* Flush is left out, so the target answers it at once: an acknowledged write is durable. */
static bool supports(void *export, enum spdk_bdev_io_type type)
{
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_ZCOPY || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES || type == SPDK_BDEV_IO_TYPE_RESET;
}

static struct spdk_io_channel *get_channel(void *export)
{
	return spdk_get_io_channel(&g_module);
}

static int destruct(void *export)
{
	free(export);
	return 0;
}

static const struct spdk_bdev_fn_table g_functions = {
	.destruct = destruct,
	.submit_request = submit,
	.io_type_supported = supports,
	.get_io_channel = get_channel,
};

const struct orlop_owner *orlop_bdev_token_owner(const struct spdk_bdev *bdev)
{
	const struct export *export = bdev->ctxt;

	return export->tokens ? &export->owner : NULL;
}

struct spdk_bdev *orlop_bdev_create(struct orlop_owner owner, uint64_t size, uint32_t sector, bool tokens)
{
	static uint64_t made;
	struct export *export = calloc(1, sizeof(*export));

	if (export == NULL) {
		return NULL;
	}
	snprintf(export->name, sizeof(export->name), "export%" PRIu64, ++made);
	export->owner = owner;
	export->tokens = tokens;
	export->bdev.ctxt = export;
	export->bdev.name = export->name;
	export->bdev.product_name = "Orlop";
	export->bdev.blocklen = sector;
	export->bdev.phys_blocklen = 4096;
	export->bdev.blockcnt = size / sector;
	export->bdev.module = &g_module;
	export->bdev.fn_table = &g_functions;
	if (spdk_bdev_register(&export->bdev) != 0) {
		free(export);
		return NULL;
	}
	return &export->bdev;
}

static int channel_create(void *device, void *channel)
{
	return 0;
}

static void channel_destroy(void *device, void *channel)
{
}

static int module_init(void)
{
	spdk_io_device_register(&g_module, channel_create, channel_destroy, 0, "orlop");
	return 0;
}

static int slot_size(void)
{
	return sizeof(void *);
}

static struct spdk_bdev_module g_module = {
	.name = "orlop",
	.module_init = module_init,
	.get_ctx_size = slot_size,
};

SPDK_BDEV_MODULE_REGISTER(orlop, &g_module)
