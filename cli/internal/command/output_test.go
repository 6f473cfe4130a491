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
