package controller

import (
	"cmp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/filesystem"
)

const (
	blockSize   = 4096
	defaultSize = 1 << 30
	// VM images expect it.
	defaultSectorSize = 512
)

// sizes is the range of sizes that satisfies a request, and the one to give a new volume.
type sizes struct {
	least, most, chosen int64
}

func chooseSize(wanted *csi.CapacityRange, capabilities []*csi.VolumeCapability) (sizes, error) {
	required, limit := wanted.GetRequiredBytes(), wanted.GetLimitBytes()
	if required < 0 || limit < 0 {
		return sizes{}, status.Error(codes.InvalidArgument, "a volume's size cannot be negative")
	}
	if required > v1alpha1.MaxVolumeBytes {
		return sizes{}, status.Errorf(codes.OutOfRange, "%s is above the largest volume, %s. Ask for less",
			quantity(required), quantity(v1alpha1.MaxVolumeBytes))
	}
	s := sizes{least: max(blockSize, (required+blockSize-1)/blockSize*blockSize), most: v1alpha1.MaxVolumeBytes}
	for _, capability := range capabilities {
		if capability.GetMount() == nil {
			continue
		}
		fsType := cmp.Or(filesystem.Type(capability.GetMount().GetFsType()), filesystem.Default)
		least, most := fsType.Sizes()
		if required > most {
			return sizes{}, status.Errorf(codes.OutOfRange, "%s is above the largest %s volume, %s. Ask for less, or use a StorageClass whose %s is xfs",
				quantity(required), fsType, quantity(most), fsTypeKey)
		}
		s.least, s.most = max(s.least, least), min(s.most, most)
	}
	if limit > 0 {
		s.most = min(s.most, limit/blockSize*blockSize)
	}
	if s.least > s.most {
		return sizes{}, status.Errorf(codes.OutOfRange, "the volume needs at least %s, but its limit is %s. Raise or remove the limit",
			quantity(s.least), quantity(limit))
	}
	s.chosen = s.least
	if required == 0 {
		s.chosen = min(defaultSize, s.most)
	}
	return s, nil
}

func quantity(bytes int64) string {
	return resource.NewQuantity(bytes, resource.BinarySI).String()
}
