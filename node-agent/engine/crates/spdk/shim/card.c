/*
 * Deflate on a card, as a module of SPDK's accel framework. SPDK's own modules for cards poll for ever,
 * and must have their devices at start. This one is polled only while the engine waits for it.
 */
#include "devices.h"

#include "spdk/accel_module.h"
#include "spdk/env.h"
#include "spdk/idxd.h"
#include "spdk/thread.h"

#include <rte_bus_vdev.h>
#include <rte_compressdev.h>
#include <rte_dev.h>

#define SOFTWARE_DEVICE "compress_isal"
#define SLOT_BYTES (ORLOP_CARD_INPUT_BYTES + ORLOP_CARD_OUTPUT_BYTES)

struct orlop_card {
	struct spdk_pci_addr address;
	struct orlop_card_slot slots[ORLOP_CARD_SLOTS];
	/* IAA has a library of its own. */
	struct spdk_idxd_io_channel *iaa;
	/* The others are DPDK's. */
	uint8_t device;
	void *transform;
	struct rte_mempool *ops, *mbufs;
};

static struct spdk_accel_module_if g_module;
/* The one that the task being submitted is for. */
static struct orlop_card *g_card;

static bool is_wanted(void *card, struct spdk_pci_device *device)
{
	return spdk_pci_addr_compare(&((struct orlop_card *)card)->address, &device->addr) == 0;
}

static void iaa_found(void *card, struct spdk_idxd_device *device)
{
	((struct orlop_card *)card)->iaa = spdk_idxd_get_channel(device);
}

/* These two return why not, or NULL. */
static const char *attach_iaa(struct orlop_card *card, const char *address)
{
	spdk_idxd_set_config(false);
	for (int i = 0; card->iaa == NULL && i < ORLOP_ENUMERATIONS; i++) {
		if (spdk_pci_addr_parse(&card->address, address) == 0 && spdk_pci_device_allow(&card->address) == 0) {
			spdk_idxd_probe(card, iaa_found, is_wanted);
		}
	}
	return card->iaa == NULL ? "SPDK's driver does not take it" : NULL;
}

static const char *attach_dpdk(struct orlop_card *card, const char *address, enum orlop_card_kind kind)
{
	struct rte_compressdev_config config = {.socket_id = SOCKET_ID_ANY, .nb_queue_pairs = 1, .max_nb_priv_xforms = 1};
	struct rte_comp_xform transform = {
		.type = RTE_COMP_COMPRESS,
		.compress = {
			.algo = RTE_COMP_ALGO_DEFLATE, .deflate.huffman = RTE_COMP_HUFFMAN_DYNAMIC,
			.level = RTE_COMP_LEVEL_MAX, .window_size = 15,
		},
	};
	char name[RTE_MEMPOOL_NAMESIZE];

	/* No device is ever removed, so a new one gets the next number. */
	card->device = rte_compressdev_count();
	if (kind == ORLOP_CARD_SOFTWARE) {
		rte_vdev_init(SOFTWARE_DEVICE, NULL);
	} else {
		rte_eal_hotplug_add("pci", address, kind == ORLOP_CARD_MLX5 ? "class=compress" : "");
	}
	if (rte_compressdev_count() == card->device) {
		return "DPDK's driver does not take it, or finds no compression service on it";
	}
	snprintf(name, sizeof(name), "card_ops%u", card->device);
	card->ops = rte_comp_op_pool_create(name, ORLOP_CARD_SLOTS, 0, sizeof(struct spdk_accel_task *), SOCKET_ID_ANY);
	snprintf(name, sizeof(name), "card_mbufs%u", card->device);
	card->mbufs = rte_pktmbuf_pool_create(name, 2 * ORLOP_CARD_SLOTS, 0, 0, 0, SOCKET_ID_ANY);
	if (card->ops == NULL || card->mbufs == NULL || rte_compressdev_configure(card->device, &config) != 0 ||
	    rte_compressdev_queue_pair_setup(card->device, 0, 2 * ORLOP_CARD_SLOTS, SOCKET_ID_ANY) != 0 ||
	    rte_compressdev_start(card->device) != 0) {
		return "it does not start";
	}
	return rte_compressdev_private_xform_create(card->device, &transform, &card->transform) == 0 ? NULL : "it has no deflate";
}

struct orlop_card *orlop_card_attach(const char *address, enum orlop_card_kind kind, const char **why)
{
	struct orlop_card *card = calloc(1, sizeof(*card));
	uint8_t *memory = spdk_dma_malloc(ORLOP_CARD_SLOTS * SLOT_BYTES, 4096, NULL);

	*why = "the engine has no memory for it";
	if (card == NULL || memory == NULL ||
	    (*why = kind == ORLOP_CARD_IAA ? attach_iaa(card, address) : attach_dpdk(card, address, kind)) != NULL) {
		spdk_dma_free(memory);
		free(card);
		return NULL;
	}
	for (int i = 0; i < ORLOP_CARD_SLOTS; i++, memory += SLOT_BYTES) {
		card->slots[i] = (struct orlop_card_slot) {
			.input = memory, .output = memory + ORLOP_CARD_INPUT_BYTES, .source = {memory, ORLOP_CARD_INPUT_BYTES},
		};
	}
	return card;
}

struct orlop_card_slot *orlop_card_slots(struct orlop_card *card)
{
	return card->slots;
}

static void slot_done(void *slot, int status)
{
	((struct orlop_card_slot *)slot)->status = status == 0 ? 0 : -EIO;
}

void orlop_card_submit(struct orlop_card *card, struct orlop_card_slot *slot, uint32_t room)
{
	static struct spdk_io_channel *channel;

	if (channel == NULL) {
		channel = spdk_accel_get_io_channel();
	}
	g_card = card;
	slot->status = -EINPROGRESS;
	if (channel == NULL || spdk_accel_submit_compress_ext(channel, slot->output, room, &slot->source, 1,
			SPDK_ACCEL_COMP_ALGO_DEFLATE, 0, &slot->len, slot_done, slot) != 0) {
		slot_done(slot, -ENOMEM);
	}
}

static struct spdk_accel_task **task_of(struct rte_comp_op *op)
{
	return (struct spdk_accel_task **)(op + 1);
}

static void end_op(struct rte_comp_op *op, bool ok)
{
	struct spdk_accel_task *task = *task_of(op);

	*task->output_size = op->produced;
	rte_pktmbuf_free(op->m_src);
	rte_pktmbuf_free(op->m_dst);
	rte_comp_op_free(op);
	spdk_accel_task_complete(task, ok ? 0 : -EIO);
}

void orlop_card_poll(struct orlop_card *card)
{
	struct rte_comp_op *ops[ORLOP_CARD_SLOTS];

	if (card->iaa != NULL) {
		spdk_idxd_process_events(card->iaa);
		return;
	}
	for (uint16_t i = 0, count = rte_compressdev_dequeue_burst(card->device, 0, ops, ORLOP_CARD_SLOTS); i < count; i++) {
		end_op(ops[i], ops[i]->status == RTE_COMP_OP_STATUS_SUCCESS);
	}
}

/* The pools have enough for every slot. Devices use the process's own addresses. */
static struct rte_mbuf *wrap(const struct iovec *buffer)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(g_card->mbufs);

	mbuf->buf_addr = buffer->iov_base;
	rte_mbuf_iova_set(mbuf, (uintptr_t)buffer->iov_base);
	mbuf->data_off = 0;
	mbuf->pkt_len = mbuf->data_len = mbuf->buf_len = buffer->iov_len;
	return mbuf;
}

static void iaa_done(void *task, int status)
{
	spdk_accel_task_complete(task, status);
}

/* It completes a task that cannot start, since the framework would lose one that is refused. */
static int submit(struct spdk_io_channel *channel, struct spdk_accel_task *task)
{
	if (g_card->iaa != NULL) {
		int rc = spdk_idxd_submit_compress(g_card->iaa, task->d.iovs->iov_base, task->d.iovs->iov_len,
						   task->s.iovs, 1, task->output_size, 0, iaa_done, task);
		if (rc != 0) {
			iaa_done(task, rc);
		}
		return 0;
	}
	struct rte_comp_op *op = rte_comp_op_alloc(g_card->ops);

	*task_of(op) = task;
	op->op_type = RTE_COMP_OP_STATELESS;
	op->private_xform = g_card->transform;
	op->flush_flag = RTE_COMP_FLUSH_FINAL;
	op->m_src = wrap(task->s.iovs);
	op->m_dst = wrap(task->d.iovs);
	op->src.length = task->s.iovs->iov_len;
	if (rte_compressdev_enqueue_burst(g_card->device, 0, &op, 1) == 0) {
		end_op(op, false);
	}
	return 0;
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
	spdk_io_device_register(&g_module, channel_create, channel_destroy, 0, "orlop_card");
	return 0;
}

static size_t task_size(void)
{
	return sizeof(struct spdk_accel_task);
}

/* The framework wants both directions from one module. The engine never asks it to decompress. */
static bool supports(enum spdk_accel_opcode opcode)
{
	return opcode == SPDK_ACCEL_OPC_COMPRESS || opcode == SPDK_ACCEL_OPC_DECOMPRESS;
}

static bool supports_algorithm(enum spdk_accel_comp_algo algorithm)
{
	return algorithm == SPDK_ACCEL_COMP_ALGO_DEFLATE;
}

static struct spdk_io_channel *get_channel(void)
{
	return spdk_get_io_channel(&g_module);
}

static struct spdk_accel_module_if g_module = {
	.name = "orlop_card",
	.priority = SPDK_ACCEL_SW_PRIORITY + 1,
	.module_init = module_init,
	.get_ctx_size = task_size,
	.supports_opcode = supports,
	.compress_supports_algo = supports_algorithm,
	.get_io_channel = get_channel,
	.submit_tasks = submit,
};

SPDK_ACCEL_MODULE_REGISTER(orlop_card, &g_module)
