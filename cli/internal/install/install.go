// Package install finds where Orlop is installed. It goes by the chart's ClusterRoleBindings,
// because any tenant can give a pod or a Deployment Orlop's names and labels.
package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Each of these names a service account and its ClusterRoleBinding.
const (
	// Operator names its Deployment too. An uninstall removes them all.
	Operator = "orlop-operator"
	// Agent outlasts an uninstall, as the node pods do.
	Agent = "orlop-agent"
)

// Namespace is that of the service account, or empty if it has no binding.
func Namespace(ctx context.Context, api client.Reader, account string) (string, error) {
	var binding rbacv1.ClusterRoleBinding
	if err := api.Get(ctx, client.ObjectKey{Name: account}, &binding); client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("finding Orlop's namespace: %w", err)
	}
	var found []string
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind && subject.Name == account && !slices.Contains(found, subject.Namespace) {
			found = append(found, subject.Namespace)
		}
	}
	if len(found) > 1 {
		return "", fmt.Errorf("the ClusterRoleBinding %q names several namespaces: %s. Remove all but Orlop's", account, strings.Join(found, ", "))
	}
	return append(found, "")[0], nil
}
