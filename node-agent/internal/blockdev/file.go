package blockdev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"orlop.io/orlop/api/v1alpha1"
)

// File describes the file at a path below hostRoot. With a size above zero, it first makes a
// missing or empty file, sparse.
func File(hostRoot, path string, sizeBytes int64) Drive {
	path = filepath.Clean(path)
	drive := Drive{Identity: path, Type: v1alpha1.DriveFile, Path: path, LocalPath: filepath.Join(hostRoot, path)}

	info, err := os.Lstat(drive.LocalPath)
	if sizeBytes > 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0) {
		if err = makeSparse(drive.LocalPath, sizeBytes); err != nil {
			drive.bar(v1alpha1.ReasonUnreadable, "cannot be made: %v. Choose a writable folder, on a filesystem that allows a file of that size.", cause(err))
			return drive
		}
		info, err = os.Lstat(drive.LocalPath)
	}
	switch {
	case err != nil:
		drive.bar(v1alpha1.ReasonUnreadable, "cannot be found (%v), and no file is made while the node has a store whose copies count. Put it back, or remove it from the spec.", cause(err))
	case !info.Mode().IsRegular():
		// A link could lead to a device that hangs, or to a file that is selected under its own name.
		drive.bar(v1alpha1.ReasonUnsuitable, "is not a regular file. Name a file, not a link or a folder; select a device with path.")
	default:
		drive.SizeBytes = info.Size()
		drive.barIfSmall()
	}
	return drive
}

// Enlarge makes a file drive this large, unless it is so already.
func (d *Drive) Enlarge(sizeBytes int64) error {
	// The last block is what ext4 may refuse.
	if d.SizeBytes >= sizeBytes-4096 {
		return nil
	}
	return cause(makeSparse(d.LocalPath, sizeBytes))
}

// cause drops the path from an error, because it is the one inside the container.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", pathError.Op, pathError.Err)
	}
	return err
}

func makeSparse(path string, sizeBytes int64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = file.Truncate(sizeBytes); errors.Is(err, syscall.EFBIG) {
		// The largest file on ext4 is one block short of 16Ti.
		err = file.Truncate(sizeBytes - 4096)
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	// Acknowledged writes will depend on the file's name surviving a power cut.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
