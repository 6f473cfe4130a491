package command

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"orlop.io/orlop/cli/internal/dashboard"
)

func (p *plugin) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dashboard", Short: "Serve a read-only web page of the cluster on localhost", Args: cobra.NoArgs, PreRunE: p.connect}
	port := cmd.Flags().Uint16P("port", "p", 8460, "The port to serve on, or 0 for any free one")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", *port))
		if err != nil {
			return fmt.Errorf("%w. Give another --port", err)
		}
		page := &dashboard.Server{Scrape: p.agents().Scrape, Read: func(ctx context.Context) (objects *dashboard.Objects, err error) {
			objects = &dashboard.Objects{}
			objects.Cluster, err = p.cluster(ctx, &objects.Nodes, &objects.Drives, &objects.Persistent)
			return objects, err
		}}
		page.Start(ctx)
		server := &http.Server{Handler: page, ReadHeaderTimeout: time.Minute}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if _, err = fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at http://%s until you press Ctrl-C.\n", listener.Addr()); err == nil {
			err = server.Serve(listener)
		}
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return err
	}
	return cmd
}
