package blockdev

import (
	"bytes"
	"context"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

const secret = "a volume's secret"

// fill labels the drive, and puts the secret across each MiB's start and at both ends.
func fill(t *testing.T, drive Drive) {
	writeLabel(t, drive.LocalPath, oldCache)
	for at := int64(mib); at < drive.SizeBytes; at += mib {
		writeAt(t, drive.LocalPath, at-8, []byte(secret+secret))
	}
	writeAt(t, drive.LocalPath, pageBytes, []byte(secret))
	writeAt(t, drive.LocalPath, drive.SizeBytes-int64(len(secret)), []byte(secret))
}

// anyPiece reads the whole of a file or a device.
func anyPiece(t *testing.T, path string, holds func([]byte) bool) bool {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	for piece := make([]byte, mib); ; {
		length, err := file.Read(piece)
		if err == io.EOF {
			return false
		}
		if require.NoError(t, err); holds(piece[:length]) {
			return true
		}
	}
}

func hasSecret(piece []byte) bool   { return bytes.Contains(piece, []byte(secret)) }
func hasAnything(piece []byte) bool { return !isZeros(piece) }

// impatient is a context that ends when it has been asked a number of times.
type impatient struct {
	context.Context
	left int
}

func (c *impatient) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

// wipeInPieces interrupts each try after a step or two, so it ends only if each goes on from the last.
func wipeInPieces(t *testing.T, drive Drive) {
	fill(t, drive)
	tries := 1
	for ; ; tries++ {
		require.Less(t, tries, 20)
		err := drive.Wipe(&impatient{t.Context(), 2})
		if err == nil {
			break
		}
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, someCluster, drive.Cluster(), "the next try must find it")
		require.Contains(t, drive.HalfWiped().Message, "kubectl orlop wipe "+someCluster+" --destroy-all-data")
	}
	require.Greater(t, tries, 1)
	require.False(t, anyPiece(t, drive.LocalPath, hasAnything))
	require.Nil(t, drive.HalfWiped())
	require.Equal(t, v1alpha1.ReasonBlank, drive.Examine(t.Context()).Reason)
}

func TestAWipeThatIsInterruptedGoesOn(t *testing.T) {
	for _, kind := range []v1alpha1.DriveType{v1alpha1.DriveFile, v1alpha1.DriveDisk} {
		t.Run(string(kind), func(t *testing.T) {
			// The calls for a device work on a file too.
			drive := File(t.TempDir(), "/a.img", MinBytes+pageBytes)
			drive.Type = kind
			wipeInPieces(t, drive)
		})
	}
}

func TestAWipeOverwritesAFileBeforeItFreesIt(t *testing.T) {
	drive := blankFile(t)
	fill(t, drive)
	file, err := os.OpenFile(drive.LocalPath, os.O_WRONLY, 0)
	require.NoError(t, err)
	require.NoError(t, drive.zeroAllButMark(t.Context(), file, zeroFile))
	require.NoError(t, file.Close())
	require.False(t, anyPiece(t, drive.LocalPath, hasSecret))
}

func TestWhatIsPutOnAHalfWipedDriveIsNoticed(t *testing.T) {
	drive := blankFile(t)
	fill(t, drive)
	require.ErrorIs(t, drive.Wipe(&impatient{t.Context(), 2}), context.Canceled)
	writeRAID(t, drive.LocalPath, fileBytes-8192)
	reuse, err := drive.Reuse(t.Context())
	require.NoError(t, err)
	require.True(t, reuse.IsCertain)
}
