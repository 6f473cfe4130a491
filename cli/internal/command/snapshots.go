package command

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
)

func (p *plugin) snapshotsCommand() *cobra.Command {
	return p.listCommand("snapshot", "their sources and data", func(ctx context.Context, namespace string) (any, [][]string, error) {
		objects, persistent := &v1alpha1.SnapshotList{}, &corev1.PersistentVolumeList{}
		cluster, err := p.cluster(ctx, objects, persistent)
		if err != nil {
			return nil, nil, err
		}
		owners, err := p.volumeSnapshots(ctx)
		if err != nil {
			return nil, nil, err
		}
		snapshots := slices.DeleteFunc(cluster.ListSnapshots(objects.Items, owners, persistent.Items), func(s view.Snapshot) bool {
			return namespace != "" && s.Namespace != namespace
		})
		rows := [][]string{{"NAMESPACE", "VOLUMESNAPSHOT", "SOURCE", "STATE", "SIZE", "DATA", "FREES", "AGE", "SNAPSHOT"}}
		for _, s := range snapshots {
			source := cmp.Or(s.Claim, s.Source)
			if s.SourceDeleted {
				source = "<deleted>"
			}
			rows = append(rows, []string{
				orNone(s.Namespace), orNone(s.VolumeSnapshot), source, string(s.State), words.Size(s.SizeBytes),
				words.Measured(s.DataBytes, s.Content, cluster.Now), words.Measured(s.ExclusiveBytes, s.Content, cluster.Now),
				duration.HumanDuration(max(0, cluster.Now.Sub(s.Created))), s.Name,
			})
		}
		return snapshots, rows, nil
	})
}

// volumeSnapshots names the VolumeSnapshot of each Snapshot that has one. A cluster may lack that API.
func (p *plugin) volumeSnapshots(ctx context.Context) (map[string]types.NamespacedName, error) {
	contents, owners := &unstructured.UnstructuredList{}, map[string]types.NamespacedName{}
	contents.SetGroupVersionKind(schema.GroupVersionKind{Group: "snapshot.storage.k8s.io", Version: "v1", Kind: "VolumeSnapshotContentList"})
	if err := p.api.List(ctx, contents); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for _, content := range contents.Items {
		field := func(path ...string) string {
			value, _, _ := unstructured.NestedString(content.Object, path...)
			return value
		}
		if field("spec", "driver") == v1alpha1.CSIDriverName {
			owners[cmp.Or(field("status", "snapshotHandle"), field("spec", "source", "snapshotHandle"))] = types.NamespacedName{
				Namespace: field("spec", "volumeSnapshotRef", "namespace"), Name: field("spec", "volumeSnapshotRef", "name"),
			}
		}
	}
	return owners, nil
}
