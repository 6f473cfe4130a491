package volumeid_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/volumeid"
)

func TestAnObjectNameIsItsOwnID(t *testing.T) {
	for _, name := range []string{"pvc-0b2f6c1e-5d2a-4c57-9a43-3f1f6f1b7c11", "a", "db.logs", strings.Repeat("x", 128)} {
		require.Equal(t, name, volumeid.ForName(name))
	}
}

func TestAnyNameGetsAValidIDOfItsOwn(t *testing.T) {
	names := []string{"Vol_A", "vol_a", "vol-a", "-", "..", "../x", "том", "a,nqn=b\n", strings.Repeat("x", 129), strings.Repeat("x", 130)}
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("aZ0-._/: é\x00")
	for range 2000 {
		name := make([]rune, 1+random.IntN(1<<random.IntN(9)))
		for i := range name {
			name[i] = alphabet[random.IntN(len(alphabet))]
		}
		names = append(names, string(name))
	}
	owners := map[string]string{}
	for _, name := range names {
		id := volumeid.ForName(name)
		require.True(t, volumeid.Valid(id), "%q gave %q", name, id)
		if owner, taken := owners[id]; taken {
			require.Equal(t, owner, name)
		}
		owners[id] = name
	}
}
