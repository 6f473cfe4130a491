package command

import (
	"net/http"
	"sync/atomic"
	"time"
)

// serverClock tells the API server's time, so that a wrong clock here makes no figure look old or fresh.
type serverClock struct {
	ahead atomic.Int64
}

func (c *serverClock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (c *serverClock) follow(next http.RoundTripper) http.RoundTripper { return dateReader{next, c} }

type dateReader struct {
	next  http.RoundTripper
	clock *serverClock
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			d.clock.ahead.Store(int64(time.Until(date)))
		}
	}
	return response, err
}
