/* A keyring whose keys are named for subsystems. It asks the engine at each use, so a new key needs no call. */
#include "orlop.h"

#include "spdk/base64.h"
#include "spdk/crc32.h"
#include "spdk/endian.h"
#include "spdk/keyring_module.h"

/* After a leading colon, SPDK takes no other for the name of a keyring. */
#define NAME_FORMAT ":%s"
#define NAME_BYTES (SPDK_NVMF_NQN_MAX_LEN + 2)

/* In the NVMe specification's text form, for a secret that is used as it is. */
static int get_key(struct spdk_key *key, void *out, int room)
{
	uint8_t secret[ORLOP_KEY_BYTES + 4];
	char encoded[2 * sizeof(secret)];

	if (!orlop_app()->host_key(spdk_key_get_name(key) + 1, secret)) {
		return -ENOKEY;
	}
	to_le32(&secret[ORLOP_KEY_BYTES], ~spdk_crc32_ieee_update(secret, ORLOP_KEY_BYTES, ~0));
	spdk_base64_encode(encoded, secret, sizeof(secret));
	int len = snprintf(out, room, "DHHC-1:00:%s:", encoded);
	return len < room ? len : -ENOBUFS;
}

static int add_key(struct spdk_key *key, void *context)
{
	return 0;
}

static void remove_key(struct spdk_key *key)
{
}

static size_t context_size(void)
{
	return 0;
}

static struct spdk_keyring_module g_module = {
	.name = "orlop",
	.add_key = add_key,
	.remove_key = remove_key,
	.get_key = get_key,
	.get_ctx_size = context_size,
};

int orlop_subsystem_admit(struct spdk_nvmf_subsystem *subsystem, const char *host, bool authenticate)
{
	char name[NAME_BYTES];
	struct spdk_key_opts key = {.size = sizeof(key), .name = name, .module = &g_module};
	struct spdk_nvmf_host_opts opts = {.size = sizeof(opts)};
	int rc;

	snprintf(name, sizeof(name), NAME_FORMAT, spdk_nvmf_subsystem_get_nqn(subsystem));
	if (authenticate && (spdk_keyring_add_key(&key) != 0 || (opts.dhchap_key = spdk_keyring_get_key(name)) == NULL)) {
		return -ENOKEY;
	}
	rc = spdk_nvmf_subsystem_add_host_ext(subsystem, host, &opts);
	spdk_keyring_put_key(opts.dhchap_key);
	return rc;
}

void orlop_subsystem_forget_key(const struct spdk_nvmf_subsystem *subsystem)
{
	char name[NAME_BYTES];
	struct spdk_key *key;

	snprintf(name, sizeof(name), NAME_FORMAT, spdk_nvmf_subsystem_get_nqn(subsystem));
	if ((key = spdk_keyring_get_key(name)) != NULL) {
		spdk_keyring_put_key(key);
		spdk_keyring_remove_key(name, &g_module);
	}
}
