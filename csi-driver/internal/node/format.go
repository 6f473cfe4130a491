package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/filesystem"
)

// plan is what to do with a volume before it is mounted.
type plan struct {
	fsType filesystem.Type
	format bool
}

// decide formats only when the record and the device agree that no one's data is there. Either alone
// may mislead: etcd may have been restored, and a damaged filesystem shows no signature.
func decide(record content.State, found filesystem.Found, wanted filesystem.Type) (plan, error) {
	if record == content.Blank && found.Zeros || record == content.Formatting && (found.Signature == "" || found.Unfinished) {
		return plan{fsType: cmp.Or(wanted, filesystem.Default), format: true}, nil
	}
	switch has := filesystem.Type(found.Signature); {
	case has == "" || found.Unfinished:
		return plan{}, fmt.Errorf("it may hold data but shows no whole filesystem, so it is not formatted. %s", lookAsBlock)
	case !has.Supported():
		return plan{}, fmt.Errorf("it holds %s, which Orlop neither mounts nor overwrites. %s", has, lookAsBlock)
	case wanted != "" && wanted != has:
		return plan{}, fmt.Errorf("it holds %s, but %s is asked for. Make its PersistentVolume again with fsType %s", has, wanted, has)
	default:
		return plan{fsType: has}, nil
	}
}

const lookAsBlock = "To inspect, repair or format it yourself, use it through a PersistentVolume with volumeMode Block"

// prepareFilesystem leaves a filesystem on the device, and the volume recorded as used.
func (s *Service) prepareFilesystem(ctx context.Context, volume *v1alpha1.Volume, device string, wanted filesystem.Type) (plan, error) {
	found, err := filesystem.Probe(ctx, device)
	if err != nil {
		return plan{}, err
	}
	record := content.Of(volume)
	chosen, err := decide(record, found, wanted)
	if err != nil {
		return plan{}, status.Error(codes.FailedPrecondition, err.Error())
	}
	if chosen.format {
		if err := content.Advance(ctx, s.API, volume, content.Formatting); err != nil {
			return plan{}, err
		}
		logr.FromContextOrDiscard(ctx).Info("Formatting", "type", chosen.fsType, "device", device)
		if err := chosen.fsType.Format(ctx, device, volume.Spec.SizeBytes, record == content.Blank); err != nil {
			return plan{}, err
		}
	}
	return chosen, content.Advance(ctx, s.API, volume, content.Used)
}
