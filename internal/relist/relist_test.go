package relist_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"orlop.io/orlop/internal/relist"
)

func TestOnlyABrokenWatchExpires(t *testing.T) {
	end := func(w http.ResponseWriter) { w.Header().Set("Content-Type", "application/json") }
	refuse := func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) }
	die := func(w http.ResponseWriter) {
		end(w)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	resume, list := metav1.ListOptions{ResourceVersion: "7"}, metav1.ListOptions{SendInitialEvents: new(true)}
	for name, test := range map[string]struct {
		answer        func(http.ResponseWriter)
		first, second metav1.ListOptions
		expires       bool
	}{
		"it ended":                 {end, resume, resume, false},
		"its server died":          {die, resume, resume, true},
		"it was refused":           {refuse, resume, resume, true},
		"a list's server died":     {die, list, resume, true},
		"a list was refused":       {refuse, list, resume, false},
		"a list follows the break": {die, resume, list, false},
		"another watch broke":      {die, metav1.ListOptions{LabelSelector: "a=b"}, resume, false},
	} {
		t.Run(name, func(t *testing.T) {
			answers := make(chan func(http.ResponseWriter), 3)
			answers <- test.answer
			answers <- end
			answers <- end
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { (<-answers)(w) }))
			defer server.Close()
			nodes := corev1.NewForConfigOrDie(&rest.Config{Host: server.URL, WrapTransport: relist.AfterBreak}).Nodes()
			watch := func(options metav1.ListOptions) error {
				events, err := nodes.Watch(t.Context(), options)
				if err == nil {
					for range events.ResultChan() {
					}
				}
				return err
			}

			_ = watch(test.first)
			if err := watch(test.second); apierrors.IsResourceExpired(err) != test.expires || !test.expires && err != nil {
				t.Fatalf("the second watch returned %v", err)
			}
			if err := watch(resume); err != nil {
				t.Fatalf("the third watch returned %v", err)
			}
		})
	}
}
