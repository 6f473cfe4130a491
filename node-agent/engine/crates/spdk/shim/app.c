/* Starts SPDK on one sleeping reactor, with pools that fit the number of connections. */
#include "devices.h"
#include "orlop.h"

#include "spdk/accel.h"
#include "spdk/event.h"
#include "spdk/sock.h"

/* DPDK's, whose headers would tie the build to a target CPU. */
const char *rte_eal_get_runtime_dir(void);

/* SPDK's default without TLS. */
#define SOCKET_BUFFER_BYTES (2 << 20)

static struct orlop_app g_app;

const struct orlop_app *orlop_app(void)
{
	return &g_app;
}

static int note_area(void *pool, struct spdk_mem_map *map, enum spdk_mem_map_notify_action action,
		     void *start, size_t len)
{
	*(struct iovec *)pool = (struct iovec) {start, len};
	return 0;
}

/* A new map is told of all SPDK's memory, which without hugepages is one area. */
struct iovec orlop_app_pool(void)
{
	static const struct spdk_mem_map_ops ops = {.notify_cb = note_area};
	struct iovec pool = {0};
	struct spdk_mem_map *map = spdk_mem_map_alloc(0, &ops, &pool);

	spdk_mem_map_free(&map);
	return pool;
}

/* Over TCP, reads and writes use the engine's own buffers, so SPDK's serve only admin commands and trims. */
static int size_pools(void)
{
	struct spdk_iobuf_opts iobuf;
	spdk_iobuf_get_opts(&iobuf, sizeof(iobuf));
	iobuf.small_pool_count = 256 + g_app.rdma * ORLOP_RDMA_SMALL_BUFFERS;
	iobuf.large_pool_count = 16 + g_app.rdma * ORLOP_RDMA_LARGE_BUFFERS;

	struct spdk_bdev_opts bdev;
	spdk_bdev_get_opts(&bdev, sizeof(bdev));
	/* One for each command of each connection: held commands must not keep others out. */
	bdev.bdev_io_pool_size = g_app.connections * ORLOP_QUEUE_ENTRIES + 2 * bdev.bdev_io_cache_size;
	bdev.bdev_auto_examine = false;
	bdev.iobuf_small_cache_size = bdev.iobuf_large_cache_size = 0;

	struct spdk_accel_opts accel;
	spdk_accel_get_opts(&accel, sizeof(accel));
	accel.small_cache_size = accel.large_cache_size = 0;
	accel.sequence_count = accel.buf_count = 64;
	/* A card that hangs keeps its tasks. */
	accel.task_count = 64 + ORLOP_MAX_CARDS * ORLOP_CARD_SLOTS;

	return spdk_iobuf_set_opts(&iobuf) || spdk_bdev_set_opts(&bdev) || spdk_accel_set_opts(&accel);
}

static int tune_sockets(const char *kind)
{
	struct spdk_sock_impl_opts opts;
	size_t size = sizeof(opts);

	if (spdk_sock_impl_get_opts(kind, &opts, &size) != 0) {
		return -1;
	}
	/* The kernel's zero-copy sends cost more than they save at these sizes. */
	opts.enable_zerocopy_send_server = false;
	/* With TLS, SPDK would ask for 4 KiB. One record would then be under way at a time, and windows would not scale. */
	opts.recv_buf_size = opts.send_buf_size = SOCKET_BUFFER_BYTES;
	return spdk_sock_impl_set_opts(kind, &opts, size);
}

static void target_started(int status)
{
	if (status != 0 || (status = orlop_keys_start()) != 0) {
		spdk_app_stop(status);
		return;
	}
	g_app.started();
}

static void app_started(void *unused)
{
	/* DPDK makes an empty folder for each process, and never removes it. */
	rmdir(rte_eal_get_runtime_dir());
	orlop_target_start(target_started);
}

int orlop_app_run(const struct orlop_app *app)
{
	struct spdk_app_opts opts;

	g_app = *app;
	spdk_app_opts_init(&opts, sizeof(opts));
	opts.name = "orlop-engine";
	opts.lcore_map = app->lcore_map;
	opts.disable_cpumask_locks = true;
	opts.interrupt_mode = true;
	opts.no_huge = !app->hugepages;
	if (app->hugepages) {
		/* So that no hugetlbfs has to be mounted. */
		opts.hugepage_single_segments = true;
		opts.env_context = "--in-memory";
		opts.iova_mode = "va";
	}
	opts.no_pci = !app->pci;
	if (app->pci) {
		/* With a list, DPDK looks at no other device until it is told to. This one matches none, and SPDK frees it. */
		if ((opts.pci_allowed = malloc(sizeof(*opts.pci_allowed))) == NULL) {
			return -ENOMEM;
		}
		*opts.pci_allowed = (struct spdk_pci_addr) {.domain = 0xffff, .bus = 0xff, .dev = 0x1f, .func = 7};
		opts.num_pci_addr = 1;
		/* Devices use the process's own addresses, and some IOMMUs have only 39 bits. */
		opts.base_virtaddr = 1ULL << 36;
	}
	opts.mem_size = app->pool_mib;
	opts.msg_mempool_size = 32767;
	opts.rpc_addr = NULL;
	opts.num_entries = 0;
	opts.enable_coredump = false;
	opts.print_level = SPDK_LOG_WARN;
	opts.shutdown_cb = app->stopping;
	if (size_pools() != 0 || tune_sockets("posix") != 0 || tune_sockets("ssl") != 0) {
		return -EINVAL;
	}
	return spdk_app_start(&opts, app_started, NULL);
}
