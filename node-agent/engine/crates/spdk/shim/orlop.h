/*
 * What is awkward to reach from Rust: SPDK's packed options, bit fields, lists and registration
 * macros. Everything but orlop_app_run is called on the reactor.
 */
#pragma once

#include "spdk/bdev_module.h"
#include "spdk/nvmf.h"
#include "spdk/thread.h"

/* A ring of 65 entries holds 64 commands. */
#define ORLOP_QUEUE_ENTRIES 65
#define ORLOP_CAPSULE_BYTES 8192
#define ORLOP_MAX_IO_BYTES 131072
#define ORLOP_KEY_BYTES 32
/* RDMA's commands share these buffers, of 8 KiB and of 132 KiB. */
#define ORLOP_RDMA_SMALL_BUFFERS 2048
#define ORLOP_RDMA_LARGE_BUFFERS 256

enum orlop_io_kind {
	ORLOP_IO_READ,
	/* The transport has a buffer of its own for the data. */
	ORLOP_IO_READ_COPY,
	/* The data came with the command. */
	ORLOP_IO_WRITE,
	/* The host sends the data once it is lent a buffer. */
	ORLOP_IO_WRITE_START,
	/* The host filled the lent buffer. */
	ORLOP_IO_WRITE_FILLED,
	/* The transport returns a read's buffer, or that of a write which was never filled. */
	ORLOP_IO_READ_RETURNED,
	ORLOP_IO_WRITE_RETURNED,
	ORLOP_IO_ZERO,
};

enum orlop_status {
	ORLOP_STATUS_SUCCESS,
	ORLOP_STATUS_FULL,
	ORLOP_STATUS_DAMAGED,
	ORLOP_STATUS_PATH,
	ORLOP_STATUS_STANDBY,
	ORLOP_STATUS_INVALID,
};

struct orlop_owner {
	uint64_t volume;
	uint64_t epoch;
};

struct orlop_io {
	struct spdk_bdev_io *io;
	enum orlop_io_kind kind;
	struct orlop_owner owner;
	uint64_t offset;
	uint64_t len;
	/* A further range of a trim that has begun. */
	bool is_continued;
};

struct orlop_app {
	/* In DPDK's syntax. */
	const char *lcore_map;
	uint32_t pool_mib;
	uint32_t connections;
	/* Devices on the PCI bus may be attached. */
	bool pci;
	bool hugepages;
	bool rdma;
	void (*started)(void);
	void (*stopping)(void);
	void (*submitted)(const struct orlop_io *io);
	void (*path_changed)(struct orlop_owner owner, bool connected);
	/* Writes ORLOP_KEY_BYTES, or returns false. */
	bool (*host_key)(const char *subsystem, uint8_t *key);
	/* Whether the subsystem's host may connect from this IP address. */
	bool (*admits)(const char *subsystem, const char *address);
};

/* Returns only if SPDK cannot start. */
int orlop_app_run(const struct orlop_app *app);
const struct orlop_app *orlop_app(void);
struct iovec orlop_app_pool(void);

struct spdk_bdev *orlop_bdev_create(struct orlop_owner owner, uint64_t size, uint32_t sector, bool tokens);
/* NULL for an export without tokens. */
const struct orlop_owner *orlop_bdev_token_owner(const struct spdk_bdev *bdev);
/* A pointer's worth of room that stays with the I/O while it has a lent buffer. */
void **orlop_io_slot(struct spdk_bdev_io *io);
void orlop_io_copy(struct spdk_bdev_io *io, void *to, size_t len);
void orlop_io_fill(struct spdk_bdev_io *io, void *from, size_t len);
void orlop_io_lend(struct spdk_bdev_io *io, void *buffer, size_t len);
void orlop_io_complete(struct spdk_bdev_io *io, enum orlop_status status);
bool orlop_io_abandoned(struct spdk_bdev_io *io);
uint64_t orlop_io_age_ns(struct spdk_bdev_io *io);
/* For reads and writes only. */
struct spdk_nvmf_qpair *orlop_io_connection(struct spdk_bdev_io *io);

void orlop_target_start(void (*done)(int status));
struct spdk_nvmf_tgt *orlop_target(void);
struct spdk_nvmf_poll_group *orlop_target_group(void);
/* Adds an address, whose ports are those of the first. It listens on `tls_port` only from the first subsystem that needs it. */
int orlop_target_listen(const char *ip, uint16_t port, uint16_t tls_port, bool ipv6, bool *rdma);
/* Replaces the address at which a host came with the one that subsystems are listed under. */
void orlop_target_translate(struct spdk_nvme_transport_id *address);
/* Sends what is queued for hosts, and takes what they have sent. */
void orlop_target_poll(void);
void orlop_target_tick(void);
uint64_t orlop_target_accepted(void);
/* Takes any pointer, even one to a connection that is gone. */
bool orlop_connection_closing(const struct spdk_nvmf_qpair *qpair);
int orlop_subsystem_listen(struct spdk_nvmf_subsystem *subsystem, bool tls);
int orlop_subsystem_add_namespace(struct spdk_nvmf_subsystem *subsystem, struct spdk_bdev *bdev,
				  const uint8_t *uuid);

int orlop_keys_start(void);
/* With `authenticate`, the host must prove what orlop_app's host_key gives at that time. */
int orlop_subsystem_admit(struct spdk_nvmf_subsystem *subsystem, const char *host, bool authenticate);
/* Makes that key, as it is now, the host's PSK for TLS. */
int orlop_subsystem_renew_psk(struct spdk_nvmf_subsystem *subsystem);
void orlop_subsystem_forget_key(const struct spdk_nvmf_subsystem *subsystem);

/* False while the connection has a Connect command for a subsystem that does not admit its address. */
bool orlop_host_may_connect(struct spdk_nvmf_qpair *qpair);
/* Calls `each` for every I/O queue. */
void orlop_hosts_list(void (*each)(const char *subsystem, void *context), void *context);

/* Sends the TLS records that have been written. */
void orlop_tls_flush(void);

struct spdk_nvmf_request;
void orlop_correct_answer(struct spdk_nvmf_request *request);

/* What the transport tells the paths. */
void orlop_path_connected(struct spdk_nvmf_qpair *qpair, uint32_t keep_alive_ms);
void orlop_path_closed(struct spdk_nvmf_qpair *qpair);
int orlop_path_hold_identify(struct spdk_nvmf_request *request);
void orlop_path_correct_log(struct spdk_nvmf_request *request);
void orlop_paths_tick(void);

void orlop_path_decide(struct orlop_owner owner, bool optimized);
void orlop_path_destroy(struct orlop_owner owner);
/* Closes the connections of controllers that were replaced or destroyed, or lost their admin queue. */
void orlop_paths_review(void);
