package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// pendingError says what a check still waits for.
type pendingError string

func (e pendingError) Error() string { return string(e) }

func pending(format string, args ...any) error { return pendingError(fmt.Sprintf(format, args...)) }

// await repeats a check for as long as it returns a pendingError, up to a limit.
func await(ctx context.Context, limit time.Duration, check func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last pendingError
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check(limited)
		// A check that the limit cut short knows less than the one before it.
		if err == nil || (limited.Err() == nil || last == "") && !errors.As(err, &last) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-limited.Done():
			if ctx.Err() != nil {
				return fmt.Errorf("stopped waiting for %w", last)
			}
			return fmt.Errorf("waited %v for %w", limit, last)
		}
	}
}
