package server

import (
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Locks admits one call at a time for each volume. The zero value is ready to use.
type Locks struct {
	held sync.Map
}

// Take locks a volume, or fails at once with Aborted so that callers do not pile up behind a slow one.
func (l *Locks) Take(volume string) (release func(), err error) {
	if _, taken := l.held.LoadOrStore(volume, nil); taken {
		return nil, status.Errorf(codes.Aborted, "Volume %q: an earlier call is still at work on it", volume)
	}
	return func() { l.held.Delete(volume) }, nil
}
