// Package dashboard serves a page that shows a cluster, and can change nothing.
package dashboard

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"orlop.io/orlop/cli/internal/plot"
	"orlop.io/orlop/cli/internal/traffic"
	"orlop.io/orlop/cli/internal/words"
)

const (
	interval = 2 * time.Second
	patience = 10 * time.Second
	points   = 61
)

var (
	//go:embed page.html
	pageText string
	//go:embed dashboard.css
	style string
	//go:embed dashboard.js
	script string

	page = template.Must(template.New("").Funcs(template.FuncMap{
		"size": words.Size, "number": words.Number, "latency": words.Latency, "counted": words.Counted, "copies": words.Copies,
		"ago": words.Ago, "aged": words.Aged, "measured": words.Measured, "share": words.Share, "paths": words.Paths, "nodes": words.Nodes,
		"writable": words.Writable, "tolerance": words.Tolerance, "outlook": words.Outlook, "forecast": words.Forecast, "tone": tone, "join": strings.Join,
		"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	}).Parse(pageText))
)

// Server keeps the latest of what it has read.
type Server struct {
	Read   func(context.Context) (*Objects, error)
	Scrape func(context.Context) (map[string]traffic.Scrape, error)

	lock sync.Mutex
	seen seen
}

// Start reads the objects once, and goes on reading until the context ends. A node that hangs delays only the rates.
func (s *Server) Start(ctx context.Context) {
	s.readObjects(ctx)
	go wait.UntilWithContext(ctx, s.readObjects, interval)
	go wait.UntilWithContext(ctx, s.readTraffic, interval)
}

func (s *Server) readObjects(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	objects, err := s.Read(ctx)
	s.lock.Lock()
	defer s.lock.Unlock()
	s.seen.at, s.seen.objects, s.seen.fault = time.Now(), objects, err
}

func (s *Server) readTraffic(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	scrapes, err := s.Scrape(ctx)
	reading := traffic.Parse(scrapes)
	s.lock.Lock()
	defer s.lock.Unlock()
	latest := moment{at: time.Now()}
	if rates := reading.Since(s.seen.now, traffic.Node); len(rates) > 0 {
		latest.rate = new(traffic.Total(rates))
	}
	s.seen.history = append(s.seen.history[max(0, len(s.seen.history)+1-points):], latest)
	s.seen.before, s.seen.now, s.seen.trafficFault = s.seen.now, reading, err
}

// ServeHTTP answers only to a loopback name, since another site's page could point its own name here.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	host, _, err := net.SplitHostPort(r.Host)
	if address, _ := netip.ParseAddr(host); err != nil || host != "localhost" && !address.IsLoopback() {
		http.Error(w, "Open the dashboard at localhost.", http.StatusForbidden)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		http.Error(w, "The dashboard only shows.", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	name, content := r.URL.Path, &bytes.Buffer{}
	switch name {
	case "/style.css":
		content.WriteString(plot.Style + style)
	case "/dashboard.js":
		content.WriteString(script)
	case "/":
		s.lock.Lock()
		latest := s.seen
		s.lock.Unlock()
		if name, err = "index.html", page.Execute(content, latest.compose(r.URL.Query().Get("filter"))); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	default:
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content.Bytes()))
}
