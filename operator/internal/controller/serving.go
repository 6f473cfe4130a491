package controller

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=secrets,resourceNames=orlop-metrics,verbs=update

const servingInterval = 5 * time.Second

// servingSecrets makes the Secrets that guard metrics where they are missing, and gives them to this operator's server.
type servingSecrets struct {
	client.Client
	namespace string
	guard     serving.Guard
}

func (s *servingSecrets) secure(options *metrics.Options) {
	options.SecureServing, options.TLSOpts = true, []func(*tls.Config){s.guard.Configure}
	options.FilterProvider = func(*rest.Config, *http.Client) (metrics.Filter, error) {
		return func(_ logr.Logger, handler http.Handler) (http.Handler, error) { return s.guard.Protect(handler), nil }, nil
	}
}

// NeedLeaderElection is false, because every replica is scraped. Of two that make a Secret at once, one fails.
func (*servingSecrets) NeedLeaderElection() bool { return false }

func (s *servingSecrets) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if err := s.step(ctx); ignoreStale(err) != nil && !errors.Is(err, context.Canceled) {
			log.FromContext(ctx).Error(err, "Keeping the Secrets for metrics failed")
		}
	}, servingInterval)
	return nil
}

func (s *servingSecrets) step(ctx context.Context) error {
	server, err := s.ensure(ctx, serving.ServerSecret, serving.NewCertificate)
	if err != nil {
		return err
	}
	authority := server.Data[serving.AuthorityField]
	clients, err := s.ensure(ctx, serving.ClientSecret, func() (map[string][]byte, error) {
		return map[string][]byte{serving.TokenField: []byte(rand.Text()), serving.AuthorityField: authority}, nil
	})
	if err == nil {
		err = s.guard.Use(serving.CredentialsOf(server.Data, clients.Data))
	}
	if err != nil || bytes.Equal(clients.Data[serving.AuthorityField], authority) {
		return err
	}
	clients.Data[serving.AuthorityField] = authority
	return s.Update(ctx, clients)
}

// ensure gives a Secret no owner, since metrics are served with or without a StorageCluster.
func (s *servingSecrets) ensure(ctx context.Context, name string, data func() (map[string][]byte, error)) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	err := s.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, secret)
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	secret.ObjectMeta = metav1.ObjectMeta{Namespace: s.namespace, Name: name, Labels: resources.Labels()}
	if secret.Data, err = data(); err != nil {
		return nil, err
	}
	return secret, s.Create(ctx, secret)
}
