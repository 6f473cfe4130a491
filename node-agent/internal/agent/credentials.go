package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/peertls"
	"orlop.io/orlop/node-agent/enginepb"
)

const credentialsFile = "credentials.json"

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

// courier keeps the engine's credentials those of the cluster. What it cannot read or use stays as it was.
type courier struct {
	*agent
	held credentials
	// What the engine's status says while it has those.
	digest  []byte
	readDue time.Time
}

// deliver is given the engine's last status, or nil to send them whatever that was.
func (c *courier) deliver(ctx context.Context, status *enginepb.Status) error {
	next := c.held
	cluster, _, failure := c.cluster(ctx)
	if cluster != nil {
		wanted := cluster.Status.Security
		if next.PeerTLS = wanted.PeerTLS; wanted.Secrets != next.Secrets && time.Now().After(c.readDue) {
			if failure = c.read(ctx, wanted, &next); failure != nil {
				c.readDue = time.Now().Add(eagerSurveyInterval)
			}
		}
	}
	isNew := !reflect.DeepEqual(next, c.held)
	if !isNew && c.digest != nil && bytes.Equal(status.GetCredentials(), c.digest) {
		return failure
	}
	if err := c.send(ctx, next); err != nil {
		// The engine may refuse what Go takes for a certificate, and must get the rest all the same.
		next.Secrets, next.Chain, next.Key, next.Authorities = c.held.Secrets, c.held.Chain, c.held.Key, c.held.Authorities
		c.readDue, failure = time.Now().Add(eagerSurveyInterval), err
		if err = c.send(ctx, next); err != nil {
			return err
		}
	}
	if c.held = next; isNew {
		failure = errors.Join(failure, saveState(c.StateDir, credentialsFile, next))
	}
	c.secrets.Store(&next.Secrets)
	c.wakeReporter.wake()
	return failure
}

func (c *courier) read(ctx context.Context, wanted v1alpha1.SecurityStatus, into *credentials) error {
	ctx, cancel := context.WithTimeout(ctx, apiPatience)
	defer cancel()
	key, err := hostkey.Read(ctx, c.api, c.Namespace)
	if err != nil {
		return err
	}
	if into.HostKey = key; wanted.CertificateExpires != nil {
		secret := &corev1.Secret{}
		if err = c.api.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: peertls.SecretName}, secret); err == nil {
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

func (c *courier) send(ctx context.Context, given credentials) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	message := &enginepb.Credentials{HostKey: given.HostKey, PeerTls: given.PeerTLS}
	if len(given.Chain) > 0 {
		message.Certificate = &enginepb.Certificate{Chain: given.Chain, Key: given.Key, Authorities: given.Authorities}
	}
	status, err := c.engine.SetCredentials(ctx, message)
	c.digest = status.GetCredentials()
	return err
}
