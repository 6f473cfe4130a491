package local_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/query"
)

func (c *cluster) metricsAccess(t *testing.T) (access serving.Access) {
	eventually(t, func() (err error) {
		access, err = serving.ReadAccess(t.Context(), c.api(t), "orlop-system")
		return err
	})
	return access
}

func scrape(t *testing.T, target string, access serving.Access) error {
	https, err := serving.NewClient(access)
	must(t, err)
	defer https.Transport.CloseIdleConnections()
	text, err := https.Ask(t.Context(), http.MethodGet, target, "/metrics", nil, 16*mib)
	return errors.Join(err, mentions(string(text), "orlop_"))
}

func awaitScrapes(t *testing.T, access serving.Access, targets ...string) {
	t.Helper()
	for _, target := range targets {
		eventually(t, func() error {
			time.Sleep(50 * time.Millisecond)
			return scrape(t, target, access)
		})
	}
}

func TestMetricsAndQueriesNeedTLSAndAToken(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_CONTROL=1").up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	targets := c.metricsTargets(t)
	for _, target := range targets {
		code, body, _ := get("http://"+target+"/metrics", nil)
		must(t, unless(code != http.StatusOK && !strings.Contains(body, "orlop_"), "%s gives metrics in plain HTTP", target))
	}
	access := c.metricsAccess(t)
	awaitScrapes(t, access, targets...)
	refuses := func(token string) {
		t.Helper()
		for _, target := range targets {
			must(t, mentions(fmt.Sprint(scrape(t, target, serving.Access{Authority: access.Authority, Token: token})), "need the bearer token"))
		}
	}
	refuses("")
	refuses(access.Token + "x")

	agents, err := query.NewClient(t.Context(), c.api(t), "orlop-system")
	must(t, err)
	_, err = agents.Status(t.Context(), c.endpoint(t, 1))
	must(t, err)
	c.awaitOutput(t, "top nodes --interval 100ms", "node-1")

	// Deleting a Secret replaces what it held. The restart spares the agent's half minute.
	old := access
	must(t, c.api(t).Delete(t.Context(), c.secret(t, serving.ClientSecret)))
	must(t, c.api(t).Delete(t.Context(), c.secret(t, serving.ServerSecret)))
	eventually(t, func() error {
		time.Sleep(50 * time.Millisecond)
		access = c.metricsAccess(t)
		return unless(access.Token != old.Token && access.Authority != old.Authority, "the old ones are still in force")
	})
	c.each(t, "kill", 1)
	c.each(t, "start", 1)
	awaitScrapes(t, access, targets...)
	refuses(old.Token)

	c.do(t, "kill", "kubernetes")
	c.each(t, "kill", 1)
	c.each(t, "start", 1)
	awaitScrapes(t, access, targets[1])
}
