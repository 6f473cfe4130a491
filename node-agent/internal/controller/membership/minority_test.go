package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALoneProposalWaitsAfreshAfterASilence(t *testing.T) {
	var v minorityWait
	now := time.Now()
	answers := func(version uint64, count int) bool {
		for range count {
			now = now.Add(time.Second)
			v = v.hear(version, now)
		}
		return v.over()
	}
	require.False(t, answers(2, 5))
	now = now.Add(loneGap)
	require.False(t, answers(2, 5))
	require.True(t, answers(2, 1))
	require.False(t, answers(3, 1))
}
