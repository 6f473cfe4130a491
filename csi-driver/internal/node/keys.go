package node

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-logr/logr"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
	"orlop.io/orlop/csi-driver/volumeid"
	"orlop.io/orlop/internal/hostkey"
)

// keepTicket is needed because kubelet gives a ticket only with a stage, and paths need it later too.
// It is not synced: after a power cut, the volume is staged again.
func (s *Service) keepTicket(volume, text string) error {
	ticket, err := hex.DecodeString(text)
	if err != nil || len(ticket) == 0 {
		return errors.New("its VolumeAttachment has no ticket for its key. Delete the pod, so that the volume is attached anew")
	}
	if err := os.MkdirAll(s.TicketDir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(s.TicketDir, volume)
	if err := os.WriteFile(path+"~", ticket, 0o600); err != nil {
		return err
	}
	return os.Rename(path+"~", path)
}

func (s *Service) dropTicket(volume string) error {
	if !volumeid.Valid(volume) {
		return nil
	}
	if err := os.Remove(filepath.Join(s.TicketDir, volume)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s *Service) ticketOf(subsystem string) ([]byte, error) {
	volume, _ := nqn.Volume(subsystem)
	ticket, err := os.ReadFile(filepath.Join(s.TicketDir, volume))
	if err != nil {
		return nil, fmt.Errorf("reading the attachment's ticket: %w", err)
	}
	return ticket, nil
}

func (s *Service) derive(hostKey []byte, subsystem string) (string, error) {
	ticket, err := s.ticketOf(subsystem)
	if err != nil {
		return "", err
	}
	return hostkey.Key(hostKey, ticket), nil
}

// hostFor is the NQN to connect with. It may be a secret, so it belongs in no log or message.
func (s *Service) hostFor(attachment *v1alpha1.Attachment) (string, error) {
	if len(attachment.HostAddresses) == 0 {
		return attachment.HostNQN, nil
	}
	ticket, err := s.ticketOf(attachment.NQN)
	if err != nil {
		return "", err
	}
	return hostkey.SecretHostNQN(ticket), nil
}

// keyFor is empty for an attachment that has none.
func (s *Service) keyFor(ctx context.Context, attachment *v1alpha1.Attachment) (string, error) {
	if !attachment.Authenticate {
		return "", nil
	}
	hostKey, err := hostkey.Read(ctx, s.API, s.Namespace)
	if err != nil {
		return "", err
	}
	return s.derive(hostKey, attachment.NQN)
}

// rekey gives paths their new keys. It takes and returns the last round's host key, because a path that serves
// waits one round: it proves a new key at once, and is reset if its gateway does not have that yet.
func (s *Service) rekey(ctx context.Context, before []byte) []byte {
	keyed := slices.DeleteFunc(s.Initiator.Controllers(), func(c nvme.Controller) bool {
		_, ours := nqn.Volume(c.Subsystem)
		return !ours || c.Key == ""
	})
	if len(keyed) == 0 {
		return nil
	}
	log := logr.FromContextOrDiscard(ctx)
	hostKey, err := hostkey.Read(ctx, s.API, s.Namespace)
	if err != nil {
		log.Error(err, "Cannot check the paths' keys")
		return before
	}
	for _, controller := range keyed {
		key, err := s.derive(hostKey, controller.Subsystem)
		if err == nil && key != controller.Key && (!controller.Serving || bytes.Equal(hostKey, before)) {
			err = s.Initiator.Rekey(controller, key)
			log.Info("A path gets a new key", "subsystem", controller.Subsystem, "gateway", controller.Address)
		}
		if err != nil {
			log.Error(err, "A path keeps its key", "subsystem", controller.Subsystem)
		}
	}
	return hostKey
}
