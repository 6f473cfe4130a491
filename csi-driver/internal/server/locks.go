package server

import (
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Locks admits one call at a time for each volume or snapshot. The zero value is ready to use.
type Locks struct {
	held sync.Map
}

// Take locks an object of some kind, or fails at once with Aborted so that callers do not pile up behind a slow one.
func (l *Locks) Take(kind, name string) (release func(), err error) {
	title := fmt.Sprintf("%s %q", kind, name)
	if _, taken := l.held.LoadOrStore(title, nil); taken {
		return nil, status.Errorf(codes.Aborted, "%s: an earlier call is still at work on it", title)
	}
	return func() { l.held.Delete(title) }, nil
}
