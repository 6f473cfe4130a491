// hack/setup/gotool.sh adds this file to kuttl's pkg/test/utils. It has the methods that
// Go and controller-runtime have added to their interfaces since kuttl's release.

package utils

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (testDeps) ModulePath() string { return "" }

func (r *RetryClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return r.Client.Apply(ctx, obj, opts...)
}

func (r *RetryStatusWriter) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return r.StatusWriter.Apply(ctx, obj, opts...)
}
