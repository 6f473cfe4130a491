package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// pickDrives returns the named drive first. A node's cache drives hold one log, so they come together.
func pickDrives(all []v1alpha1.Drive, node, name string) ([]v1alpha1.Drive, error) {
	drives := slices.DeleteFunc(slices.Clone(all), func(d v1alpha1.Drive) bool {
		return name == "" || !slices.Contains(append([]string{d.Name, d.Status.Path, d.Status.Serial}, d.Status.StablePaths...), name)
	})
	if len(drives) != 1 {
		return nil, fmt.Errorf("%q fits %d drives of node %q. Give one of the paths that \"kubectl orlop drives\" lists for it", name, len(drives), node)
	}
	for i := range all {
		if hasLog(&drives[0]) && hasLog(&all[i]) && all[i].Name != drives[0].Name {
			drives = append(drives, all[i])
		}
	}
	return drives, nil
}

func hasReason(drive *v1alpha1.Drive, kind, reason string) bool {
	condition := meta.FindStatusCondition(drive.Status.Conditions, kind)
	return condition != nil && condition.Reason == reason
}

func hasLog(drive *v1alpha1.Drive) bool {
	return drive.Status.Role == v1alpha1.RoleCache && hasReason(drive, v1alpha1.ConditionUsable, v1alpha1.ReasonClaimed)
}

// orderDrain ends with the first drive, so that the verdict on its new generation has seen the others.
func (p *plugin) orderDrain(ctx context.Context, drives []v1alpha1.Drive, drain bool) error {
	for i := range slices.Backward(drives) {
		if err := p.api.Patch(ctx, &drives[i], client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"drain": %t}}`, drain))); err != nil {
			return err
		}
	}
	return nil
}

func (p *plugin) drainDrive(cmd *cobra.Command, node, name string, undo, waits bool) error {
	ctx := cmd.Context()
	all, err := p.drivesOn(ctx, node)
	if err != nil {
		return err
	}
	drives, err := pickDrives(all, node, name)
	if err != nil {
		return err
	}
	drive := &drives[0]
	began, wasDrained := !drive.Spec.Drain, meta.IsStatusConditionTrue(drive.Status.Conditions, v1alpha1.ConditionDrained)
	switch which := fmt.Sprintf("%s of node %q", plain(drive.Status.Path), node); {
	case undo && hasReason(drive, v1alpha1.ConditionHealthy, v1alpha1.ReasonFailing):
		return fmt.Errorf("%s is failing, so it is drained with or without an order", which)
	case undo && began:
		return fmt.Errorf("%s is not being drained", which)
	case undo && hasLog(drive) && hasReason(drive, v1alpha1.ConditionDrained, v1alpha1.ReasonMoving):
		return fmt.Errorf("the write log is leaving %s, which cannot be stopped", which)
	}
	if err = p.orderDrain(ctx, drives, !undo); err != nil {
		return err
	}
	outcome := drive.Status.Path + " is not being drained any more."
	if undo && wasDrained {
		outcome += " It is used again once it is wiped."
	} else if !undo {
		outcome, err = p.followDrive(ctx, drive, waits)
	}
	if errors.As(err, new(blockedError)) && began {
		return errors.Join(err, p.orderDrain(ctx, drives, false))
	} else if err != nil {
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
		if err := p.api.Get(ctx, client.ObjectKeyFromObject(drive), &now); apierrors.IsNotFound(err) {
			return false, endedError(fmt.Sprintf("Node %q no longer lists %s. \"kubectl orlop status\" shows whether the data is safe.", drive.Status.Node, plain(drive.Status.Path)))
		} else if err != nil {
			return false, err
		}
		drained, left := meta.FindStatusCondition(now.Status.Conditions, v1alpha1.ConditionDrained), int(now.Status.BytesToDrain>>20)
		switch {
		case !now.Spec.Drain:
			return false, endedError(fmt.Sprintf("Something has taken the order out of Drive %q.", now.Name))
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
