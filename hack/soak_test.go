package hack_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSoakRepeatsOnlyWhatThisProgramHasNotPassed(t *testing.T) {
	output := succeed(t, t.TempDir(), `
		cat >sim <<-'END'
			#!/bin/sh
			printf '%s+%s ' $2 $4 >>ran
			[ $2 != 1000 ] || [ -e mended ] || { echo 'seed 1234: lost a write'; exit 1; }
		END
		soak() { "$HACK/soak" sim 2500 >log 2>&1 && echo -n pass || echo -n fail; echo ": $(cat ran)"; : >ran; }
		soak; grep ^seed log
		touch mended; soak; soak
		echo >>sim; soak`)
	require.Equal(t, "fail: 0+1000 1000+1000 2000+500 \nseed 1234: lost a write\npass: 1000+1000 \npass: \npass: 0+1000 1000+1000 2000+500", output)
}
