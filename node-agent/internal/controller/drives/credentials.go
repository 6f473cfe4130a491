package drives

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/peertls"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/statedir"
)

const (
	secretTimeout = 2 * time.Second
	secretRetry   = 5 * time.Second
)

// credentials are saved, so that a node which starts without the API has them.
type credentials struct {
	// The StorageCluster's status.security.secrets that they were read for.
	Secrets     string `json:"secrets,omitempty"`
	HostKey     []byte `json:"hostKey,omitempty"`
	Chain       []byte `json:"chain,omitempty"`
	Key         []byte `json:"key,omitempty"`
	Authorities []byte `json:"authorities,omitempty"`
	PeerTLS     bool   `json:"peerTLS,omitempty"`
}

// credentialSync gives the engine the cluster's host key and peer certificate. If new ones cannot be
// read or used, the engine keeps the old ones. It is a step of the store's controller, and no
// controller of its own, because the engine must have them before each Open.
type credentialSync struct {
	cfg    config.Config
	api    kube.API
	engine *engineclient.Client

	held credentials
	// The digest in the engine's status while it has those. Nil if it did not take the last that it was sent.
	digest []byte
	// The Secrets are not read again before this, after a failure.
	readDue time.Time

	secrets   atomic.Pointer[string]
	onSuccess job.Signal
}

// loadCredentialSync returns a usable value with an error too.
func loadCredentialSync(cfg config.Config, api kube.API, engine *engineclient.Client) (*credentialSync, error) {
	c := &credentialSync{cfg: cfg, api: api, engine: engine.WithTimeout()}
	c.secrets.Store(new(""))
	return c, statedir.Load(cfg.StateDir, statedir.CredentialsFile, &c.held)
}

// delivered is the Secrets field of what the engine was last given. Any goroutine may call it.
func (c *credentialSync) delivered() string { return *c.secrets.Load() }

func (c *credentialSync) onDelivery() source.Source { return c.onSuccess.Source() }

func (c *credentialSync) accepted() bool { return c.digest != nil }

// deliver sends the credentials unless the status shows that the engine has them. With a nil status it always does.
func (c *credentialSync) deliver(ctx context.Context, status *enginepb.Status) error {
	next := c.held
	cluster, _, failure := c.api.Cache.Cluster(ctx)
	if cluster != nil {
		wanted := cluster.Status.Security
		if next.PeerTLS = wanted.PeerTLS; wanted.Secrets != next.Secrets && time.Now().After(c.readDue) {
			if failure = c.read(ctx, wanted, &next); failure != nil {
				c.readDue = time.Now().Add(secretRetry)
			}
		}
	}
	isNew := !reflect.DeepEqual(next, c.held)
	if !isNew && c.digest != nil && bytes.Equal(status.GetCredentials(), c.digest) {
		return failure
	}
	if err := c.send(ctx, next); err != nil {
		// The engine may refuse a certificate that Go accepts. It then gets the rest, with the old certificate.
		next.Secrets, next.Chain, next.Key, next.Authorities = c.held.Secrets, c.held.Chain, c.held.Key, c.held.Authorities
		c.readDue, failure = time.Now().Add(secretRetry), err
		if err = c.send(ctx, next); err != nil {
			return err
		}
	}
	if c.held = next; isNew {
		failure = errors.Join(failure, statedir.Save(c.cfg.StateDir, statedir.CredentialsFile, next))
	}
	c.secrets.Store(&next.Secrets)
	c.onSuccess.Notify()
	return failure
}

func (c *credentialSync) read(ctx context.Context, wanted v1alpha1.SecurityStatus, into *credentials) error {
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	key, err := hostkey.Read(ctx, c.api.Client, c.cfg.Namespace)
	if err != nil {
		return err
	}
	if into.HostKey = key; wanted.CertificateExpires != nil {
		secret := &corev1.Secret{}
		if err = c.api.Client.Get(ctx, client.ObjectKey{Namespace: c.cfg.Namespace, Name: peertls.SecretName}, secret); err == nil {
			_, err = peertls.Check(secret.Data, time.Now())
		}
		if err != nil {
			return fmt.Errorf("reading the Secret %s: %w", peertls.SecretName, err)
		}
		into.Chain, into.Key, into.Authorities = secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey], secret.Data[peertls.AuthorityField]
	}
	into.Secrets = wanted.Secrets
	return nil
}

func (c *credentialSync) send(ctx context.Context, given credentials) error {
	message := &enginepb.Credentials{HostKey: given.HostKey, PeerTls: given.PeerTLS}
	if len(given.Chain) > 0 {
		message.Certificate = &enginepb.Certificate{Chain: given.Chain, Key: given.Key, Authorities: given.Authorities}
	}
	status, err := c.engine.SetCredentials(ctx, message)
	c.digest = status.GetCredentials()
	return err
}
