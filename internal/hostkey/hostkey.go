// Package hostkey derives the DH-HMAC-CHAP key of an attachment, as engines do.
//
// A key has two halves, and neither gives it away. The ticket is the attachment's own, and goes to its node
// in the VolumeAttachment. The host key is in a Secret that all nodes can read, and can be replaced.
package hostkey

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"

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
	return "DHHC-1:00:" + base64.StdEncoding.EncodeToString(binary.LittleEndian.AppendUint32(key, crc32.ChecksumIEEE(key))) + ":"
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
