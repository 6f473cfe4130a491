// Package hostkey derives an attachment's DH-HMAC-CHAP key, its PSK for TLS and its secret host NQN, as engines do.
//
// A key has two halves, and neither gives it away. The ticket is the attachment's own, and goes to its node
// in the VolumeAttachment. The host key is in a Secret that all nodes can read, and can be replaced.
package hostkey

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// SecretName names the Secret whose field Field has the host key.
	SecretName = "orlop-host-key"
	// Field is the one field of that Secret.
	Field = "key"
	// TicketsField holds, in the Secret of the CSI controller, what tickets are made from.
	TicketsField = "tickets"

	leastBytes = 16
	textPrefix = "DHHC-1:00:"
)

func mac(key, text []byte) []byte {
	sum := hmac.New(sha256.New, key)
	sum.Write(text)
	return sum.Sum(nil)
}

// Tickets is what tickets are made from. It does not give the cluster's key away.
func Tickets(clusterKey []byte) []byte { return mac(clusterKey, []byte("orlop tickets")) }

// Ticket is for the attachment with this subsystem NQN.
func Ticket(tickets []byte, nqn string) []byte { return mac(tickets, []byte(nqn)) }

// Key is in the text form that NVMe hosts take.
func Key(hostKey, ticket []byte) string {
	key := mac(hostKey, ticket)
	return textPrefix + base64.StdEncoding.EncodeToString(binary.LittleEndian.AppendUint32(key, crc32.ChecksumIEEE(key))) + ":"
}

// SecretHostNQN is for a host that cannot prove a key. The host key has no part in it, since a controller cannot change its host's NQN.
func SecretHostNQN(ticket []byte) string {
	return fmt.Sprintf("nqn.2026-12.io.orlop:secret:%.16x", mac(ticket, []byte("orlop host nqn")))
}

// MaxIdentityBytes is the most that the derivation of a PSK takes.
const MaxIdentityBytes = 255

// Identity names an attachment's PSK in a TLS handshake, as NVMe/TCP 1.0 has it for SHA-256.
func Identity(hostNQN, nqn string) string { return "NVMe0R01 " + hostNQN + " " + nqn }

// PSK is what TLS takes for an attachment with this key, in its text form.
func PSK(key, identity string) ([]byte, error) {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSuffix(strings.TrimPrefix(key, textPrefix), ":"))
	if err != nil || len(secret) < sha256.Size || len(identity) > MaxIdentityBytes {
		return nil, fmt.Errorf("no PSK can be made for %q: its key is malformed, or its name too long", identity)
	}
	info := []byte{0, sha256.Size}
	for _, part := range []string{"tls13 nvme-tls-psk", identity} {
		info = append(append(info, byte(len(part))), part...)
	}
	return hkdf.Key(sha256.New, secret[:sha256.Size], nil, string(info), sha256.Size)
}

// Read gets the host key.
func Read(ctx context.Context, api client.Reader, namespace string) ([]byte, error) {
	secret := &corev1.Secret{}
	if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: SecretName}, secret); err != nil {
		return nil, fmt.Errorf("reading the host key: %w", err)
	}
	if len(secret.Data[Field]) < leastBytes {
		return nil, fmt.Errorf("the field %q of Secret %q has under %d bytes. Delete the Secret, and the operator makes another", Field, SecretName, leastBytes)
	}
	return secret.Data[Field], nil
}
