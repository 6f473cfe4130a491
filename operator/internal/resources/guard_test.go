package resources

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestLongNodeNamesGetGuardsOfTheirOwn(t *testing.T) {
	long := strings.Repeat("a.", 120)
	require.NotEqual(t, GuardName(long+"x"), GuardName(long+"y"))
	require.Empty(t, validation.IsDNS1123Subdomain(GuardName(long+"x")))
	require.Empty(t, validation.IsValidLabelValue(GuardName(long+"x")))
}
