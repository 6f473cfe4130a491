package command

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"orlop.io/orlop/cli/internal/bundle"
)

func (p *plugin) bundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "support-bundle [FILE]", Short: "Save Orlop's objects, events, logs and metrics, with no secrets and no volume's data",
		Args: cobra.MaximumNArgs(1), PreRunE: p.connect,
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A bundle of nothing but errors would help no one.
		if _, err := p.clusters(cmd.Context()); err != nil {
			return err
		}
		name := append(args, "orlop-"+time.Now().UTC().Format("20060102-150405")+".tar.gz")[0]
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		bar := progress(1, "Collecting")
		gaps, err := bundle.Write(cmd.Context(), file, bundle.Source{API: p.api, Core: p.core, Agents: p.agents(), Progress: func(done, total int) {
			bar.ChangeMax(total)
			_ = bar.Set(done)
		}})
		if err = errors.Join(err, cmd.Context().Err(), bar.Finish(), file.Close()); err != nil {
			return errors.Join(err, os.Remove(name))
		}
		for _, gap := range gaps {
			cmd.PrintErrln("warning: it lacks " + plain(gap))
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. It has the names of nodes, drives and claims, and their addresses.\n", name)
		return err
	}
	return cmd
}
