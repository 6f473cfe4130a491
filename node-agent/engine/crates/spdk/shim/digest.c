/*
 * CRC32C for NVMe/TCP's data digests. SPDK's software module polls for ever after its first use;
 * this one completes at once, as the transport's own fallback does.
 */
#include "spdk/accel_module.h"
#include "spdk/crc32.h"
#include "spdk/thread.h"

static struct spdk_accel_module_if g_module;

static int channel_create(void *device, void *channel)
{
	return 0;
}

static void channel_destroy(void *device, void *channel)
{
}

static int module_init(void)
{
	spdk_io_device_register(&g_module, channel_create, channel_destroy, 0, "orlop_digest");
	return 0;
}

static size_t task_size(void)
{
	return sizeof(struct spdk_accel_task);
}

static bool supports(enum spdk_accel_opcode opcode)
{
	return opcode == SPDK_ACCEL_OPC_CRC32C;
}

static struct spdk_io_channel *get_channel(void)
{
	return spdk_get_io_channel(&g_module);
}

static int submit(struct spdk_io_channel *channel, struct spdk_accel_task *task)
{
	*task->crc_dst = spdk_crc32c_iov_update(task->s.iovs, task->s.iovcnt, ~task->seed);
	spdk_accel_task_complete(task, 0);
	return 0;
}

static struct spdk_accel_module_if g_module = {
	.name = "orlop_digest",
	.priority = SPDK_ACCEL_SW_PRIORITY + 1,
	.module_init = module_init,
	.get_ctx_size = task_size,
	.supports_opcode = supports,
	.get_io_channel = get_channel,
	.submit_tasks = submit,
};

SPDK_ACCEL_MODULE_REGISTER(orlop_digest, &g_module)
