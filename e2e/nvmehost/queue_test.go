package nvmehost

import (
	"bufio"
	"bytes"
	"testing"
)

func TestAFatalErrorIsRetriedOnAnotherPath(t *testing.T) {
	const invalidHeaderField = 1
	pdu := appendPDU(nil, pduC2HTermReq, 0, []byte{0: invalidHeaderField, shortLen - commonLen - 1: 0}, nil, 1)
	if err := new(queue).receivePDU(bufio.NewReader(bytes.NewReader(pdu))); !Retryable(err) {
		t.Fatalf("got %v, want an error that a multipath host retries", err)
	}
}
