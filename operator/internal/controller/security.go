package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/peertls"
	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=secrets,resourceNames=orlop-peer-tls,verbs=update

// ensureCredentials leaves what the status says of them as it is, unless it can read them.
func (r *clusterReconciler) ensureCredentials(ctx context.Context, seen *assess.Observed) error {
	seen.Security = seen.Cluster.Status.Security
	key, err := hostkey.Read(ctx, r, r.install.Namespace)
	if apierrors.IsNotFound(err) {
		secret := resources.HostKeySecret(r.install.Namespace)
		key, err = secret.Data[hostkey.Field], r.Create(ctx, secret)
	}
	if err != nil {
		return err
	}
	var data map[string][]byte
	var expires *metav1.Time
	if seen.Cluster.Spec.Security.PeerTLS {
		if data, err = r.certificate(ctx, seen); err != nil {
			return err
		}
		if ends, fault := peertls.Check(data, seen.Now); fault == nil {
			expires = &metav1.Time{Time: ends}
		} else {
			if data == nil {
				fault = errors.New("it does not exist")
			}
			seen.Faults = append(seen.Faults, assess.Problemf("CertificateUnusable",
				"StorageCluster %q: the Secret %s/%s has no certificate for peerTLS: %v. Check the Certificate of that name and its issuer, or delete the Secret. Engines keep the last one that they had.",
				seen.Cluster.Name, r.install.Namespace, peertls.SecretName, fault))
			data = nil
		}
	}
	sum := sha256.Sum256(slices.Concat(key, data[corev1.TLSCertKey], data[peertls.AuthorityField]))
	seen.Security.Secrets, seen.Security.CertificateExpires = fmt.Sprintf("%.8x", sum), expires
	return nil
}

// certificate makes or renews the Secret where that is the operator's job, and returns its data.
func (r *clusterReconciler) certificate(ctx context.Context, seen *assess.Observed) (map[string][]byte, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.install.Namespace, Name: peertls.SecretName, Labels: resources.Labels()}, Type: corev1.SecretTypeTLS,
	}
	err := r.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	isMissing := apierrors.IsNotFound(err)
	ends, _ := peertls.Check(secret.Data, seen.Now)
	isDue := isMissing || peertls.IsOwn(secret.Data) && ends.Sub(seen.Now) < peertls.RenewBefore
	if !isDue || !r.install.IssuesCertificates {
		return secret.Data, client.IgnoreNotFound(err)
	}
	if secret.Data, err = peertls.Issue(secret.Data, seen.Now); err != nil {
		return nil, err
	}
	if isMissing {
		return secret.Data, r.Create(ctx, secret)
	}
	return secret.Data, r.Update(ctx, secret)
}
