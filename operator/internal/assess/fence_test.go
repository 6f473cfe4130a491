package assess

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestFencesAndSnapshotsFollowTheSharedTable(t *testing.T) {
	table, err := os.ReadFile("testdata/fences.txt")
	require.NoError(t, err)
	stores := func(nodes string) (ids []v1alpha1.ID) {
		for _, node := range nodes {
			ids = append(ids, storeOf(string(node)))
		}
		return ids
	}
	outcomes := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line)
		if len(row) == 0 || row[0] == "#" {
			continue
		}
		require.Len(t, row, 6, line)
		o := volumeAt(t)
		o.Volume.Spec.Origin = &v1alpha1.Origin{}
		spec := &o.Map.Spec
		spec.Version, spec.Lineage, spec.Active = 2, []v1alpha1.ID{v1alpha1.NewID(7)}, stores(row[0])
		spec.Shards = []v1alpha1.Shard{{InSync: stores("a")}, {InSync: stores(row[1])}}
		for i, node := range []string{"a", "b", "c"} {
			o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 5, Taken: true}, node)
			report := o.Reports[node]
			held := &report.Maps[0]
			held.Version, held.Stamp = spec.Version, spec.Stamp()
			switch word := row[2+i]; word {
			case "no":
				o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 4}, node)
			case "unknown":
				report.Volumes = nil
			case "silent":
				delete(o.Reports, node)
			case "earlier":
				held.Version--
			case "later":
				held.Version++
			case "forked":
				held.Stamp = v1alpha1.NewID(8)
			case "another":
				report.Store = storeOf("y")
			default:
				require.Equal(t, "yes", word, line)
			}
		}
		status := o.Status()
		require.Equal(t, row[5], strconv.FormatBool(status.FencedGeneration == 5), line)
		require.Equal(t, row[5], strconv.FormatBool(status.Taken), line)
		outcomes[row[5]] = true
	}
	require.Len(t, outcomes, 2)
}
