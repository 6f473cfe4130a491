package command

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestControlCharactersStayInTheirCell(t *testing.T) {
	var out strings.Builder
	require.NoError(t, table(&out, [][]string{{"a\x1b[2J\n\tb\u202e", "<b>é</b>"}}))
	require.Equal(t, "a\ufffd[2J\ufffd\ufffdb\ufffd   <b>é</b>\n", out.String())
}

func TestFioImage(t *testing.T) {
	for own, want := range map[string]string{
		"r.example:5000/orlop:1.0": "r.example:5000/orlop-fio:1.0", "r.example:5000/orlop": "r.example:5000/orlop-fio", "orlop:1@sha256:ab": "orlop-fio:1",
	} {
		require.Equal(t, want, fioImage(own))
	}
}
