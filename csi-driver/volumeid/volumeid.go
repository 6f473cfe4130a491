// Package volumeid makes CSI volume ids. A volume's id is the name of its Volume object.
package volumeid

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// MaxLength is CSI's limit. An id of this length also fits a subsystem's NQN.
const MaxLength = 128

// ForName turns the name in a create call, which may be any text, into an id.
func ForName(requested string) string {
	if Valid(requested) {
		return requested
	}
	readable := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(requested))
	hash := sha256.Sum256([]byte(requested))
	return strings.TrimLeft(fmt.Sprintf("%.64s-%x", readable, hash[:16]), "-")
}

// Valid says whether a volume could have this id.
func Valid(id string) bool {
	return len(id) <= MaxLength && len(validation.IsDNS1123Subdomain(id)) == 0
}
