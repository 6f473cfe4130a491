// Package relist keeps a client's caches true across a restore of etcd.
//
// A restore takes resource versions back, unless it is told to bump them. The API server accepts a
// watch from a version that it has not reached, so a cache that resumes there keeps objects that are
// gone and misses every change until then. A restore stops all API servers, which breaks every watch.
// So a watch that broke is never resumed: it is told that its version has expired, and lists again.
package relist

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

const expired = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired",
	"message": "the watch broke, and etcd may have been restored since"}`

// AfterBreak is for rest.Config's Wrap.
func AfterBreak(next http.RoundTripper) http.RoundTripper { return &transport{next: next} }

type transport struct {
	next http.RoundTripper
	// Has a key for each watch that broke.
	broken sync.Map
}

// watchKey is what stays the same when a watch is resumed.
type watchKey struct{ path, labels, fields, accept string }

// WrappedRoundTripper lets client-go reach the connections.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	query := request.URL.Query()
	if query.Get("watch") != "true" {
		return t.next.RoundTrip(request)
	}
	key := watchKey{request.URL.Path, query.Get("labelSelector"), query.Get("fieldSelector"), request.Header.Get("Accept")}
	// Such a watch is itself a list. A server that refuses it is asked for a plain one.
	lists := query.Get("sendInitialEvents") == "true"
	if _, broke := t.broken.LoadAndDelete(key); broke && !lists {
		return &http.Response{
			StatusCode: http.StatusGone, Request: request,
			Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(expired)),
		}, nil
	}

	broke := func() { t.broken.Store(key, true) }
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK {
		response.Body = &stream{ReadCloser: response.Body, broke: broke}
	} else if !lists {
		broke()
	}
	return response, err
}

// stream tells of an end that neither side chose.
type stream struct {
	io.ReadCloser
	broke  func()
	closed atomic.Bool
}

func (s *stream) Read(buffer []byte) (int, error) {
	n, err := s.ReadCloser.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) && !s.closed.Load() {
		s.broke()
	}
	return n, err
}

func (s *stream) Close() error {
	s.closed.Store(true)
	return s.ReadCloser.Close()
}
