/* A keyring whose keys are named for subsystems. It asks the engine at each use, so only PSKs need renewing. */
#include "orlop.h"

#include "spdk/base64.h"
#include "spdk/crc32.h"
#include "spdk/endian.h"
#include "spdk/json.h"
#include "spdk/keyring_module.h"
#include "spdk/nvmf_transport.h"

/* After a leading colon, SPDK takes no other for the name of a keyring. */
#define NAME_FORMAT ":%s"
#define NAME_BYTES (SPDK_NVMF_NQN_MAX_LEN + 2)

/* The transport copies a PSK as it is given one, so all of them pass through one key. */
#define PSK_NAME "tls"
static const char *g_psk_subsystem;

/* In the NVMe specification's text form, for a secret that is used as it is. */
static int key_text(const char *kind, const char *subsystem, char *out, int room)
{
	uint8_t secret[ORLOP_KEY_BYTES + 4];
	char encoded[2 * sizeof(secret)];

	if (!orlop_app()->host_key(subsystem, secret)) {
		return -ENOKEY;
	}
	to_le32(&secret[ORLOP_KEY_BYTES], ~spdk_crc32_ieee_update(secret, ORLOP_KEY_BYTES, ~0));
	spdk_base64_encode(encoded, secret, sizeof(secret));
	int len = snprintf(out, room, "%s-1:00:%s:", kind, encoded);
	return len < room ? len : -ENOBUFS;
}

static int get_key(struct spdk_key *key, void *out, int room)
{
	const char *name = spdk_key_get_name(key);

	return name[0] == ':' ? key_text("DHHC", name + 1, out, room) : key_text("NVMeTLSkey", g_psk_subsystem, out, room);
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

int orlop_keys_start(void)
{
	struct spdk_key_opts key = {.size = sizeof(key), .name = PSK_NAME, .module = &g_module};

	return spdk_keyring_add_key(&key);
}

int orlop_subsystem_renew_psk(struct spdk_nvmf_subsystem *subsystem)
{
	struct spdk_nvmf_transport *transport = spdk_nvmf_transport_get_first(orlop_target());
	const char *host = spdk_nvmf_host_get_nqn(spdk_nvmf_subsystem_get_first_host(subsystem));
	char text[] = "{\"psk\": \"" PSK_NAME "\"}";
	struct spdk_json_val values[4];

	transport->ops->subsystem_remove_host(transport, subsystem, host);
	spdk_json_parse(text, strlen(text), values, SPDK_COUNTOF(values), NULL, 0);
	g_psk_subsystem = spdk_nvmf_subsystem_get_nqn(subsystem);
	return transport->ops->subsystem_add_host(transport, subsystem, host, values);
}
