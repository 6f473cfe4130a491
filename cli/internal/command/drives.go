package command

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/words"
)

type drive struct {
	Name      string        `json:"name"`
	Node      string        `json:"node"`
	Path      string        `json:"path"`
	Model     string        `json:"model,omitempty"`
	Serial    string        `json:"serial,omitempty"`
	SizeBytes int64         `json:"sizeBytes"`
	Role      v1alpha1.Role `json:"role,omitempty"`
	// The reason and the message of its Usable condition, or of Drained while its data moves. It is Unknown while its agent is silent.
	State   string `json:"state"`
	Message string `json:"message"`
}

func (p *plugin) drivesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drives [NODE...]", Aliases: []string{"drive"}, ValidArgsFunction: p.completeNodes, PreRunE: p.connect,
		Short: "List the drives that the nodes have found, and what each is used for",
	}
	output := addFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, wanted []string) error {
		objects, nodes := &v1alpha1.DriveList{}, &v1alpha1.StorageNodeList{}
		if err := p.list(cmd.Context(), objects, nodes); err != nil {
			return err
		}
		for _, name := range wanted {
			if !slices.ContainsFunc(nodes.Items, func(node v1alpha1.StorageNode) bool { return node.Name == name }) {
				return fmt.Errorf("no agent has reported from a node %q. \"kubectl get storagenodes\" lists those that have", name)
			}
		}
		drives := []drive{}
		for i := range objects.Items {
			s := &objects.Items[i].Status
			if usable := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionUsable); usable != nil && (len(wanted) == 0 || slices.Contains(wanted, s.Node)) {
				if usable.Status == metav1.ConditionUnknown {
					usable.Reason = string(metav1.ConditionUnknown)
				} else if drain := meta.FindStatusCondition(s.Conditions, v1alpha1.ConditionDrained); drain != nil && drain.Reason == v1alpha1.ReasonMoving {
					usable = drain
				}
				drives = append(drives, drive{objects.Items[i].Name, s.Node, s.Path, s.Model, s.Serial, s.Size.Value(), s.Role, usable.Reason, usable.Message})
			}
		}
		slices.SortFunc(drives, func(a, b drive) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Path, b.Path)) })
		rows := [][]string{{"NODE", "PATH", "SIZE", "ROLE", "STATE", "MODEL", "SERIAL"}}
		for _, d := range drives {
			rows = append(rows, []string{d.Node, d.Path, words.Size(d.SizeBytes), orNone(string(d.Role)), d.State, orNone(d.Model), orNone(d.Serial)})
		}
		return output.print(cmd.OutOrStdout(), drives, rows)
	}
	return cmd
}
