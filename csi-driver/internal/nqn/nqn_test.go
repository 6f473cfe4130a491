package nqn_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/volumeid"
)

func TestEachNodeHasItsOwnHostNQNAndID(t *testing.T) {
	require.Equal(t, "nqn.2026-12.io.orlop:host:node-1", nqn.Host("node-1"))
	long := strings.Repeat("n", 252)
	a, b := nqn.Host(long+"a"), nqn.Host(long+"b")
	require.Len(t, a, 223)
	require.NotEqual(t, a, b)
	require.NotEqual(t, nqn.HostID(a), nqn.HostID(b))
}

func TestASubsystemNamesItsVolume(t *testing.T) {
	longest := strings.Repeat("v", volumeid.MaxLength)
	subsystem := nqn.Subsystem(longest, "ffffffffffffffff", math.MaxInt64)
	require.LessOrEqual(t, len(subsystem), 223)
	volume, ours := nqn.Volume(subsystem)
	require.True(t, ours)
	require.Equal(t, longest, volume)

	for _, foreign := range []string{"", "nqn.2019-05.io.example:volume:a:1", nqn.Host("a")} {
		_, ours := nqn.Volume(foreign)
		require.False(t, ours, foreign)
	}
}
