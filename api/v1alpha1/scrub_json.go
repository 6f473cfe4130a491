package v1alpha1

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UnmarshalJSON reads an "at" that the CRD refuses, since a stored object is never checked again and would fail
// every list. Lower case is read as RFC 3339 allows. Anything else that is no time orders no scrub.
func (s *Scrub) UnmarshalJSON(data []byte) error {
	type plain Scrub
	fields := struct {
		*plain
		At json.RawMessage `json:"at"`
	}{plain: (*plain)(s)}
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	s.At = nil
	if at := new(metav1.Time); at.UnmarshalJSON(bytes.ToUpper(fields.At)) == nil {
		s.At = at
	}
	return nil
}
