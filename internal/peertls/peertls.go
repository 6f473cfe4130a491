// Package peertls makes and checks the certificate that all engines share.
package peertls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// SecretName names a Secret with the fields that cert-manager writes.
	SecretName = "orlop-peer-tls"
	// Name is what the certificate is for. It is never looked up.
	Name = "engine.orlop.internal"
	// AuthorityField holds the certificates that engines trust.
	AuthorityField = "ca.crt"

	authorityKeyField = "ca.key"
	day               = 24 * time.Hour
	life              = 90 * day
	// RenewBefore is how long before its end the operator renews a certificate of its own.
	RenewBefore   = life / 3
	authorityLife = 100 * 365 * day
)

var usages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}

// Check returns when the certificate in a Secret's data ends, or why engines could not link with it.
func Check(data map[string][]byte, now time.Time) (time.Time, error) {
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return time.Time{}, err
	}
	options := x509.VerifyOptions{DNSName: Name, CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	if !options.Roots.AppendCertsFromPEM(data[AuthorityField]) {
		return time.Time{}, fmt.Errorf("it has no authority in the field %s", AuthorityField)
	}
	if pair.Leaf.IsCA || pair.Leaf.CheckSignature(pair.Leaf.SignatureAlgorithm, pair.Leaf.RawTBSCertificate, pair.Leaf.Signature) == nil {
		return time.Time{}, errors.New("the certificate is its own authority, and needs a separate one")
	}
	options.Intermediates.AppendCertsFromPEM(data[corev1.TLSCertKey])
	for _, usage := range usages {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := pair.Leaf.Verify(options); err != nil {
			return time.Time{}, err
		}
	}
	return pair.Leaf.NotAfter, nil
}

// IsOwn is true for data that Issue made.
func IsOwn(data map[string][]byte) bool { return len(data[authorityKeyField]) > 0 }

// Issue gives a Secret's next data. It keeps the authority of the old data if it can, so that a node which
// missed the renewal still links.
func Issue(old map[string][]byte, now time.Time) (map[string][]byte, error) {
	data := map[string][]byte{AuthorityField: old[AuthorityField], authorityKeyField: old[authorityKeyField]}
	authority, err := tls.X509KeyPair(data[AuthorityField], data[authorityKeyField])
	if err != nil {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "Orlop's authority"}, NotBefore: now.Add(-day), NotAfter: now.Add(authorityLife),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if data[AuthorityField], data[authorityKeyField], err = sign(template, template, nil); err != nil {
			return nil, err
		}
		if authority, err = tls.X509KeyPair(data[AuthorityField], data[authorityKeyField]); err != nil {
			return nil, err
		}
	}
	data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], err = sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: Name}, DNSNames: []string{Name}, NotBefore: now.Add(-day), NotAfter: now.Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages,
	}, authority.Leaf, authority.PrivateKey)
	return data, err
}

// sign makes a key and its certificate. With no signer, that key signs.
func sign(template, parent *x509.Certificate, signer crypto.PrivateKey) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if signer == nil {
		signer = private
	}
	certificate, errSign := x509.CreateCertificate(rand.Reader, template, parent, private.Public(), signer)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), errors.Join(errSign, err)
}
