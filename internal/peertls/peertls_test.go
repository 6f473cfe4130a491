package peertls

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIssueAndCheck(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	first, err := Issue(nil, now)
	require.NoError(t, err)
	ends, err := Check(first, now)
	require.NoError(t, err)
	require.Equal(t, time.Date(2027, 4, 1, 0, 0, 0, 0, time.UTC), ends)
	_, err = Check(first, ends.Add(time.Second))
	require.ErrorContains(t, err, "expired")

	renewed, err := Issue(first, ends)
	require.NoError(t, err)
	require.Equal(t, first["ca.crt"], renewed["ca.crt"])
	require.NotEqual(t, first["tls.key"], renewed["tls.key"])

	foreign, err := Issue(nil, now)
	require.NoError(t, err)
	for cause, change := range map[string]map[string][]byte{
		"no authority":      {"ca.crt": nil},
		"unknown authority": {"ca.crt": foreign["ca.crt"]},
		"does not match":    {"tls.key": foreign["tls.key"]},
		"its own authority": {"tls.crt": first["ca.crt"], "tls.key": first["ca.key"]},
	} {
		broken := maps.Clone(first)
		maps.Copy(broken, change)
		_, err := Check(broken, now)
		require.ErrorContains(t, err, cause)
	}
}
