/*
 * Drives and cards that the engine drives itself. Attaching and detaching block. They may run on any
 * thread, but on one at a time. A device sees only its own slots, and never the engine's heap.
 */
#pragma once

#include "spdk/stdinc.h"

/* SPDK blocks a device at the first enumeration that shows it, even one that was just allowed. */
#define ORLOP_ENUMERATIONS 2

#define ORLOP_NVME_SLOTS 64
#define ORLOP_NVME_SLOT_BYTES 32768
#define ORLOP_SMART_BYTES 512

enum orlop_nvme_op { ORLOP_NVME_READ, ORLOP_NVME_WRITE, ORLOP_NVME_WRITE_DURABLY, ORLOP_NVME_FLUSH, ORLOP_NVME_DISCARD };

struct orlop_nvme;

struct orlop_nvme_facts {
	uint64_t size;
	uint32_t sector;
	bool can_discard;
	/* An eventfd for completions, or -1. */
	int fd;
	uint8_t *slots;
};

struct orlop_nvme_end {
	uint16_t slot;
	bool ok;
};

/* With `vmd`, the address is that of the VMD. Returns NULL, and why. */
struct orlop_nvme *orlop_nvme_attach(const char *address, bool vmd, const char *serial, bool interrupts,
				     struct orlop_nvme_facts *facts, const char **why);
void orlop_nvme_detach(struct orlop_nvme *nvme);
/* Every command ends, also one that cannot start. */
void orlop_nvme_submit(struct orlop_nvme *nvme, uint16_t slot, enum orlop_nvme_op op, uint64_t offset, uint64_t len);
/* Takes room for ORLOP_NVME_SLOTS, and returns how many have ended. */
uint32_t orlop_nvme_reap(struct orlop_nvme *nvme, struct orlop_nvme_end *ends);
/* Returns false once the drive is gone or hangs. Its commands may then never end. */
bool orlop_nvme_check(struct orlop_nvme *nvme, bool ask_health);
/* NULL until there is one. */
const uint8_t *orlop_nvme_smart_log(const struct orlop_nvme *nvme);

#define ORLOP_MAX_CARDS 8
#define ORLOP_CARD_SLOTS 32
#define ORLOP_CARD_INPUT_BYTES 4096
/* Data that does not shrink grows a little. */
#define ORLOP_CARD_OUTPUT_BYTES 8192

enum orlop_card_kind { ORLOP_CARD_QAT, ORLOP_CARD_IAA, ORLOP_CARD_MLX5, ORLOP_CARD_SOFTWARE };

struct orlop_card;

struct orlop_card_slot {
	uint8_t *input, *output;
	struct iovec source;
	uint32_t len;
	/* -EINPROGRESS while the card has it. */
	int status;
};

/* Returns NULL, and why. A card stays attached until the process ends. */
struct orlop_card *orlop_card_attach(const char *address, enum orlop_card_kind kind, const char **why);
struct orlop_card_slot *orlop_card_slots(struct orlop_card *card);
/* These two are for the reactor. */
void orlop_card_submit(struct orlop_card *card, struct orlop_card_slot *slot, uint32_t room);
void orlop_card_poll(struct orlop_card *card);
