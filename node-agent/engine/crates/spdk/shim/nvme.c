/* One namespace of a controller under SPDK's NVMe driver, with one queue. */
#include "devices.h"

#include "spdk/env.h"
#include "spdk/nvme.h"
#include "spdk/vmd.h"

/* Twice what Linux allows before it resets a controller. */
#define TIMEOUT_US (60 * 1000 * 1000)

struct slot {
	struct orlop_nvme *nvme;
};

struct orlop_nvme {
	struct spdk_nvme_ctrlr *ctrlr;
	struct spdk_nvme_ns *ns;
	struct spdk_nvme_qpair *qpair;
	/* The slots, and then a page for the SMART log. */
	uint8_t *memory;
	bool is_behind_vmd, has_failed, is_asked, has_log;
	uint8_t smart_log[ORLOP_SMART_BYTES];
	struct slot slots[ORLOP_NVME_SLOTS];
	struct orlop_nvme_end ends[ORLOP_NVME_SLOTS];
	uint32_t end_count;
};

static uint32_t g_behind_vmds;
/* SPDK cannot take VMDs again once it has let them go. */
static bool g_vmds_are_gone;

static uint8_t *slot_memory(const struct orlop_nvme *nvme, uint16_t slot)
{
	return nvme->memory + (size_t)slot * ORLOP_NVME_SLOT_BYTES;
}

static bool has_serial(struct spdk_nvme_ctrlr *ctrlr, const char *serial)
{
	char own[SPDK_NVME_CTRLR_SN_LEN + 1] = {0};
	size_t len = SPDK_NVME_CTRLR_SN_LEN;

	memcpy(own, spdk_nvme_ctrlr_get_data(ctrlr)->sn, len);
	while (len > 0 && (own[len - 1] == ' ' || own[len - 1] == '\0')) {
		own[--len] = '\0';
	}
	return strcmp(own + strspn(own, " "), serial) == 0;
}

/* NULL unless it has that serial number, since another drive may have taken its slot. */
static struct spdk_nvme_ctrlr *connect_to(const struct spdk_pci_addr *address, const char *serial, bool interrupts)
{
	struct spdk_nvme_transport_id id = {0};
	struct spdk_nvme_ctrlr_opts opts;
	struct spdk_nvme_ctrlr *ctrlr;

	spdk_nvme_trid_populate_transport(&id, SPDK_NVME_TRANSPORT_PCIE);
	spdk_pci_addr_fmt(id.traddr, sizeof(id.traddr), address);
	spdk_nvme_ctrlr_get_default_ctrlr_opts(&opts, sizeof(opts));
	opts.num_io_queues = 1;
	opts.admin_queue_size = 32;
	opts.io_queue_size = opts.io_queue_requests = 2 * ORLOP_NVME_SLOTS;
	opts.enable_interrupts = interrupts;
	if ((ctrlr = spdk_nvme_connect(&id, &opts, sizeof(opts))) != NULL && !has_serial(ctrlr, serial)) {
		spdk_nvme_detach(ctrlr);
		return NULL;
	}
	return ctrlr;
}

struct listing {
	uint32_t domain, count;
	struct spdk_pci_addr addresses[MAX_VMD_TARGET];
};

static void list_free_drive(void *context, struct spdk_pci_device *device)
{
	struct listing *listing = context;

	if (device->addr.domain == listing->domain && !device->internal.attached && listing->count < MAX_VMD_TARGET) {
		listing->addresses[listing->count++] = device->addr;
	}
}

/* SPDK numbers the drives behind a VMD in its own way, in a domain that is named for the VMD. They have no interrupts. */
static struct spdk_nvme_ctrlr *connect_behind(struct spdk_pci_addr *vmd, const char *serial)
{
	struct listing listing = {.domain = vmd->bus << 16 | vmd->dev << 8 | vmd->func};
	struct spdk_nvme_ctrlr *ctrlr = NULL;

	for (int i = 0; !g_vmds_are_gone && i < ORLOP_ENUMERATIONS && spdk_pci_device_allow(vmd) == 0; i++) {
		spdk_vmd_init();
	}
	if (!g_vmds_are_gone) {
		spdk_pci_for_each_device(&listing, list_free_drive);
	}
	for (uint32_t i = 0; ctrlr == NULL && i < listing.count; i++) {
		ctrlr = connect_to(&listing.addresses[i], serial, false);
	}
	return ctrlr;
}

static void timed_out(void *nvme, struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair, uint16_t command)
{
	((struct orlop_nvme *)nvme)->has_failed = true;
}

/* Returns why not, or NULL. */
static const char *prepare(struct orlop_nvme *nvme)
{
	uint32_t id = spdk_nvme_ctrlr_get_first_active_ns(nvme->ctrlr);

	if (id == 0 || spdk_nvme_ctrlr_get_next_active_ns(nvme->ctrlr, id) != 0) {
		return "it does not have exactly one namespace";
	}
	nvme->ns = spdk_nvme_ctrlr_get_ns(nvme->ctrlr, id);
	if (spdk_nvme_ns_get_md_size(nvme->ns) != 0) {
		return "its sectors have metadata";
	}
	spdk_nvme_ctrlr_register_timeout_callback(nvme->ctrlr, TIMEOUT_US, TIMEOUT_US, timed_out, nvme);
	nvme->memory = spdk_dma_malloc(ORLOP_NVME_SLOTS * ORLOP_NVME_SLOT_BYTES + 4096, 4096, NULL);
	if (nvme->memory == NULL || (nvme->qpair = spdk_nvme_ctrlr_alloc_io_qpair(nvme->ctrlr, NULL, 0)) == NULL) {
		return "the engine has no memory for one more";
	}
	return NULL;
}

struct orlop_nvme *orlop_nvme_attach(const char *address, bool vmd, const char *serial, bool interrupts,
				     struct orlop_nvme_facts *facts, const char **why)
{
	struct orlop_nvme *nvme;
	struct spdk_pci_addr parsed;

	*why = "no controller with that serial number answers there";
	if (spdk_pci_addr_parse(&parsed, address) != 0 || (nvme = calloc(1, sizeof(*nvme))) == NULL) {
		return NULL;
	}
	g_behind_vmds += nvme->is_behind_vmd = vmd;
	nvme->ctrlr = vmd ? connect_behind(&parsed, serial) : connect_to(&parsed, serial, interrupts);
	if (nvme->ctrlr == NULL || (*why = prepare(nvme)) != NULL) {
		orlop_nvme_detach(nvme);
		return NULL;
	}
	*facts = (struct orlop_nvme_facts) {
		.size = spdk_nvme_ns_get_size(nvme->ns),
		.sector = spdk_nvme_ns_get_sector_size(nvme->ns),
		.can_discard = spdk_nvme_ns_get_flags(nvme->ns) & SPDK_NVME_NS_DEALLOCATE_SUPPORTED,
		.fd = interrupts && !vmd ? spdk_nvme_qpair_get_fd(nvme->qpair, NULL) : -1,
		.slots = nvme->memory,
	};
	return nvme;
}

void orlop_nvme_detach(struct orlop_nvme *nvme)
{
	if (nvme->ctrlr != NULL) {
		if (nvme->has_failed) {
			spdk_nvme_ctrlr_fail(nvme->ctrlr);
		}
		spdk_nvme_ctrlr_free_io_qpair(nvme->qpair);
		spdk_nvme_detach(nvme->ctrlr);
	}
	/* A VMD outlasts its drives here, and one that hangs could still write. */
	if (!nvme->is_behind_vmd || !nvme->has_failed) {
		spdk_dma_free(nvme->memory);
	}
	if (nvme->is_behind_vmd && --g_behind_vmds == 0 && !g_vmds_are_gone) {
		g_vmds_are_gone = true;
		spdk_vmd_fini();
	}
	free(nvme);
}

static void end(struct slot *slot, bool ok)
{
	struct orlop_nvme *nvme = slot->nvme;

	nvme->ends[nvme->end_count++] = (struct orlop_nvme_end) {slot - nvme->slots, ok};
}

static void completed(void *slot, const struct spdk_nvme_cpl *completion)
{
	end(slot, spdk_nvme_cpl_is_success(completion));
}

/* The range goes in the slot. SPDK's own call would allocate memory for it. */
static int deallocate(struct orlop_nvme *nvme, uint16_t number, uint64_t first, uint32_t count)
{
	struct spdk_nvme_dsm_range *range = (void *)slot_memory(nvme, number);
	/* The zero in cdw10 stands for one range. */
	struct spdk_nvme_cmd command = {
		.opc = SPDK_NVME_OPC_DATASET_MANAGEMENT,
		.nsid = spdk_nvme_ns_get_id(nvme->ns),
		.cdw11 = SPDK_NVME_DSM_ATTR_DEALLOCATE,
	};

	*range = (struct spdk_nvme_dsm_range) {.starting_lba = first, .length = count};
	return spdk_nvme_ctrlr_cmd_io_raw(nvme->ctrlr, nvme->qpair, &command, range, sizeof(*range), completed,
					  &nvme->slots[number]);
}

void orlop_nvme_submit(struct orlop_nvme *nvme, uint16_t number, enum orlop_nvme_op op, uint64_t offset, uint64_t len)
{
	uint32_t sector = spdk_nvme_ns_get_sector_size(nvme->ns);
	uint32_t flags = op == ORLOP_NVME_WRITE_DURABLY ? SPDK_NVME_IO_FLAGS_FORCE_UNIT_ACCESS : 0;
	struct slot *slot = &nvme->slots[number];
	int rc;

	slot->nvme = nvme;
	if (offset % sector != 0 || len % sector != 0 || len / sector > UINT32_MAX) {
		rc = -EINVAL;
	} else if (op == ORLOP_NVME_DISCARD) {
		rc = deallocate(nvme, number, offset / sector, len / sector);
	} else if (op != ORLOP_NVME_FLUSH) {
		rc = (op == ORLOP_NVME_READ ? spdk_nvme_ns_cmd_read : spdk_nvme_ns_cmd_write)(
			     nvme->ns, nvme->qpair, slot_memory(nvme, number), offset / sector, len / sector, completed, slot, flags);
	} else {
		rc = spdk_nvme_ns_cmd_flush(nvme->ns, nvme->qpair, completed, slot);
	}
	if (rc != 0) {
		end(slot, false);
	}
}

uint32_t orlop_nvme_reap(struct orlop_nvme *nvme, struct orlop_nvme_end *ends)
{
	int32_t count;

	/* One call takes only a part of the queue, and no further interrupt comes for the rest. */
	while ((count = spdk_nvme_qpair_process_completions(nvme->qpair, 0)) > 0) {
	}
	nvme->has_failed |= count < 0;
	count = nvme->end_count;
	memcpy(ends, nvme->ends, count * sizeof(*ends));
	nvme->end_count = 0;
	return count;
}

static void log_read(void *context, const struct spdk_nvme_cpl *completion)
{
	struct orlop_nvme *nvme = context;

	nvme->is_asked = false;
	if (spdk_nvme_cpl_is_success(completion)) {
		memcpy(nvme->smart_log, slot_memory(nvme, ORLOP_NVME_SLOTS), ORLOP_SMART_BYTES);
		nvme->has_log = true;
	}
}

bool orlop_nvme_check(struct orlop_nvme *nvme, bool ask_health)
{
	/* A drive that has been torn out reads as all ones, which includes the bit for a fatal error. */
	nvme->has_failed |= spdk_pci_device_is_removed(spdk_nvme_ctrlr_get_pci_device(nvme->ctrlr)) ||
			    spdk_nvme_ctrlr_get_regs_csts(nvme->ctrlr).bits.cfs ||
			    spdk_nvme_ctrlr_process_admin_completions(nvme->ctrlr) < 0;
	if (ask_health && !nvme->has_failed && !nvme->is_asked) {
		nvme->is_asked = spdk_nvme_ctrlr_cmd_get_log_page(nvme->ctrlr, SPDK_NVME_LOG_HEALTH_INFORMATION,
				 SPDK_NVME_GLOBAL_NS_TAG, slot_memory(nvme, ORLOP_NVME_SLOTS), ORLOP_SMART_BYTES, 0, log_read, nvme) == 0;
	}
	return !nvme->has_failed;
}

const uint8_t *orlop_nvme_smart_log(const struct orlop_nvme *nvme)
{
	return nvme->has_log ? nvme->smart_log : NULL;
}
