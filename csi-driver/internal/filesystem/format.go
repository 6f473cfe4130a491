package filesystem

import "context"

// Features are pinned to what Linux 5.10 mounts, because the next pod may run on an older node.
const (
	// meta_bg spares a large volume dozens of copies of its group descriptors, and lets it grow.
	ext4Features = "none,has_journal,ext_attr,dir_index,filetype,meta_bg,extent,64bit,flex_bg," +
		"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
	xfsMetadata = "crc=1,finobt=1,reflink=1,rmapbt=0,bigtime=1,inobtcount=1"
	xfsInodes   = "sparse=1,nrext64=0"
)

// Format makes a filesystem, whatever the device holds. It makes no discard pass, because the
// volume is thin. zeroed says that the whole device reads as zeros.
func (t Type) Format(ctx context.Context, device string, size int64, zeroed bool) error {
	_, err := run(ctx, "mkfs."+string(t), append(t.formatArgs(size, zeroed), device)...)
	return err
}

func (t Type) formatArgs(size int64, zeroed bool) []string {
	if t == XFS {
		args := []string{"-q", "-f", "-K", "-s", "size=4096", "-m", xfsMetadata, "-i", xfsInodes}
		// mkfs zeroes the log, which by default is 1/2048 of the device, up to 2 GiB.
		if size > 512<<30 {
			args = append(args, "-l", "size=256m")
		}
		return args
	}
	extended := "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
	if zeroed {
		// Otherwise the kernel zeroes the inode tables after the first mount: 256 GiB on 64 TiB.
		extended = "nodiscard,assume_storage_prezeroed=1"
	}
	return []string{"-q", "-F", "-b", "4096", "-I", "256", "-m", "0", "-G", "256", "-O", ext4Features, "-E", extended}
}
