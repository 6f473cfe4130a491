package nvme

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyOrlopsPSKsAreFound(t *testing.T) {
	const subsystem = "nqn.2026-12.io.orlop:volume:data:00ff:3"
	require.Equal(t, keyring{serial: 0x1a2b3c4d, psks: []psk{{0x2f, "NVMe0R01 nqn.h " + subsystem, subsystem}}}, parseKeys(`
0000002f I--Q---     1 perm 3b010000     0     0 psk       NVMe0R01 nqn.h `+subsystem+`: 32
00000030 I--Q---     1 perm 3b010000     0     0 psk       NVMe0R01 nqn.h nqn.2020-01.com.example:disk: 32
1a2b3c4d I------     2 perm 1f1f0000     0     0 keyring   .nvme: 2
2a2b3c4d I--Q---     2 perm 3f3f3f3f  1000  1000 keyring   .nvme: empty
3a2b3c4d I--Q---     4 perm 3f030000     0     0 keyring   _ses: empty
`))
}
