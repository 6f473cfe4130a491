package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

func (p *plugin) drivesOn(ctx context.Context, node string) ([]v1alpha1.Drive, error) {
	var list v1alpha1.DriveList
	err := p.list(ctx, &list)
	return slices.DeleteFunc(list.Items, func(d v1alpha1.Drive) bool { return d.Status.Node != node }), err
}

func (p *plugin) completeDrain(cmd *cobra.Command, args []string, typed string) (paths []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		return p.completeNodes(cmd, args, typed)
	}
	if len(args) == 1 && p.connect(cmd, args) == nil {
		drives, _ := p.drivesOn(cmd.Context(), args[0]) // A shell has nowhere to show an error.
		for i := range drives {
			paths = append(paths, drives[i].Status.Path)
		}
	}
	return paths, cobra.ShellCompDirectiveNoFileComp
}

func (p *plugin) findDrive(ctx context.Context, node, name string) (*v1alpha1.Drive, error) {
	drives, err := p.drivesOn(ctx, node)
	if err != nil {
		return nil, err
	}
	drives = slices.DeleteFunc(drives, func(d v1alpha1.Drive) bool {
		return name == "" || !slices.Contains(append([]string{d.Name, d.Status.Path, d.Status.Serial}, d.Status.StablePaths...), name)
	})
	if len(drives) != 1 {
		return nil, fmt.Errorf("%q fits %d drives of node %q. Give one of the paths that \"kubectl orlop drives\" lists for it", name, len(drives), node)
	}
	return &drives[0], nil
}

func (p *plugin) orderDrain(ctx context.Context, drive *v1alpha1.Drive, drain bool) error {
	return p.api.Patch(ctx, drive, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"drain": %t}}`, drain)))
}

func (p *plugin) drainDrive(cmd *cobra.Command, node, name string, undo, waits bool) error {
	ctx := cmd.Context()
	drive, err := p.findDrive(ctx, node, name)
	if err != nil {
		return err
	}
	began, wasDrained := !drive.Spec.Drain, meta.IsStatusConditionTrue(drive.Status.Conditions, v1alpha1.ConditionDrained)
	if undo && began {
		return fmt.Errorf("%s of node %q is not being drained", plain(drive.Status.Path), node)
	}
	if err = p.orderDrain(ctx, drive, !undo); err != nil {
		return err
	}
	outcome := drive.Status.Path + " is not being drained any more."
	if undo && wasDrained {
		outcome += " It is used again once it is wiped."
	} else if !undo {
		outcome, err = p.followDrive(ctx, drive, waits)
	}
	switch blocked := errors.As(err, new(blockedError)); {
	case blocked && began:
		return errors.Join(err, p.orderDrain(ctx, drive, false))
	case err != nil:
		return standing(err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Node %q: %s\n", node, plain(outcome))
	return err
}

// followDrive waits at least for the agent's verdict.
func (p *plugin) followDrive(ctx context.Context, drive *v1alpha1.Drive, waits bool) (outcome string, err error) {
	var bar *progressbar.ProgressBar
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		var now v1alpha1.Drive
		if err := p.api.Get(ctx, client.ObjectKeyFromObject(drive), &now); err != nil {
			return false, err
		}
		drained, left := meta.FindStatusCondition(now.Status.Conditions, v1alpha1.ConditionDrained), int(now.Status.BytesToDrain>>20)
		switch {
		case !now.Spec.Drain:
			return false, blockedError(fmt.Sprintf("Something has taken the order out of Drive %q.", now.Name))
		case drained == nil || drained.ObservedGeneration != now.Generation:
			return false, nil
		case drained.Reason == v1alpha1.ReasonRefused:
			return false, blockedError(plain(drained.Message))
		case drained.Reason == v1alpha1.ReasonMoving:
			if bar == nil {
				bar = progress(left, "Moving MiB")
			}
			_ = bar.Set(max(0, bar.GetMax()-left))
		}
		outcome = drained.Message
		return !waits || drained.Reason == v1alpha1.ReasonDrained, nil
	})
	if bar != nil {
		_ = bar.Clear()
	}
	return outcome, err
}
