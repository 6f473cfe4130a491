package nvmehost

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

// AuthenticationRequired is the status of a command on a queue whose host has not proven its key.
const AuthenticationRequired Status = 0x191

// ErrRejected is the answer after which Linux never connects again.
var ErrRejected = errors.New("nvme: the target has rejected the key")

// authenticate does one-way DH-HMAC-CHAP, with SHA-256 and no Diffie-Hellman group.
func (q *queue) authenticate(options Options) error {
	const (
		fabricsSend, fabricsReceive = 5, 6
		protocol                    = 0xe9<<24 | 1<<16 | 1<<8
		common, chap                = 0, 1
		challenge, reply, success   = 1, 2, 3
		header                      = 16
	)
	key, err := base64.StdEncoding.DecodeString(strings.Trim(strings.TrimPrefix(options.Key, "DHHC-1:00:"), ":"))
	if err != nil || len(key) != sha256.Size+4 {
		return fmt.Errorf("%q is not a key of 32 bytes", options.Key)
	}
	exchange := func(message []byte, wanted byte) ([]byte, error) {
		answer := make([]byte, 4096)
		_, err := q.run(newEntry(opFabrics, fabricsSend, protocol, uint32(len(message))), message, nil)
		if err == nil {
			_, err = q.run(newEntry(opFabrics, fabricsReceive, protocol, uint32(len(answer))), nil, answer)
		}
		if err == nil && (answer[0] != chap || answer[1] != wanted) {
			err = ErrRejected
		}
		return answer, err
	}

	// Transaction 0 offers one protocol, with one hash and one group.
	offer := make([]byte, 72)
	copy(offer, []byte{common, 0, 0, 0, 0, 0, 0, 1, chap, 0, 1, 1, 1})
	asked, err := exchange(offer, challenge)
	if err != nil {
		return err
	}
	mac := hmac.New(sha256.New, key[:sha256.Size])
	mac.Write(asked[header:][:sha256.Size])
	mac.Write(asked[12:header])
	mac.Write([]byte("\x00\x00\x00HostHost" + options.HostNQN + "\x00" + options.NQN))
	proof := make([]byte, header+2*sha256.Size)
	proof[0], proof[1], proof[6] = chap, reply, sha256.Size
	copy(proof[header:], mac.Sum(nil))
	_, err = exchange(proof, success)
	return err
}
