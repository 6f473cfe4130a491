package drives

import (
	"bytes"
	"context"
	"errors"
	"os"
	"regexp"

	"orlop.io/orlop/api/v1alpha1"
)

var clusterID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Cluster is the id in the drive's Orlop label, or empty. It is for use where no engine runs. In every
// format, that is the first text after the magic.
func (d *Drive) Cluster() string {
	start, err := d.readEnds()
	if err != nil || !bytes.HasPrefix(start, []byte("ORLOPDRV")) {
		return ""
	}
	return string(clusterID.Find(start[:4096]))
}

// IsReused is true where something else has been put on the drive. A partition table leaves the label's start as it was.
func (d *Drive) IsReused(ctx context.Context) (bool, error) {
	signatures, err := d.signatures(ctx)
	return d.Partitioned || len(signatures) > 0, err
}

// Wipe makes the drive blank. A device keeps its other bytes, which nothing points to any more.
func (d *Drive) Wipe() error {
	// On a device, O_EXCL keeps an engine out meanwhile.
	file, err := os.OpenFile(d.LocalPath, os.O_WRONLY|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	if d.Type == v1alpha1.DriveFile {
		err = errors.Join(file.Truncate(0), file.Truncate(d.SizeBytes))
	} else {
		_, err = file.Write(make([]byte, zeroBytes))
	}
	return errors.Join(err, file.Sync(), file.Close())
}
