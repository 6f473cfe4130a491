//! Opens a block device or a file as a drive.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use orlop_node::{DriveInfo, IoBuf, LABEL_AREA};
use orlop_proto as pb;
use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};

use crate::blocking::{is_busy, while_busy};

#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error("Drive {0} is in use. Unmount it or stop the program that has it, or select another drive.")]
    Busy(String),
    #[error("Drive {0} is neither a block device nor a file. Select another drive.")]
    Kind(String),
    #[error("Drive {0} has {1}-byte sectors. Format it with 512 or 4096, or select another drive.")]
    Sector(String, u32),
    #[error("Drive {0} is on a filesystem without direct I/O. Put it on ext4 or XFS.")]
    NotDirect(String),
    #[error("Drive {0} cannot be used: {1}. Check the drive, or select another.")]
    Io(String, io::Error),
    #[error(
        "Drive {0} cannot be written, because the filesystem or thin pool under it is full. Free space there, or \
         enlarge it. Nothing is given up, and the store opens again when there is room."
    )]
    NoSpace(String),
    #[error("SPDK's driver cannot take drive {0}, because {1}. Read the engine's log.")]
    Vfio(String, String),
}

#[derive(Clone)]
pub struct Drive {
    /// None under SPDK's driver.
    pub file: Option<Arc<File>>,
    pub spec: pb::DriveSpec,
    pub(super) size: u64,
    pub(super) sector: u32,
    /// Linux can refuse its requests rather than sleep, with `RWF_NOWAIT`.
    pub(super) has_nowait: bool,
    /// False once it is known that the drive has no discards.
    pub(super) has_discard: Arc<AtomicBool>,
    /// A write has failed for lack of space, on any core.
    pub(super) lacks_space: Arc<AtomicBool>,
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Drive {
    /// Takes the drive for this process alone.
    pub fn open(spec: &pb::DriveSpec) -> Result<Drive, DriveError> {
        let path = &spec.path;
        let failed = |error: io::Error| match is_busy(&error) {
            true => DriveError::Busy(path.clone()),
            false if is_out_of_space(&error) => DriveError::NoSpace(path.clone()),
            false => DriveError::Io(path.clone(), error),
        };
        let device = is_device(path)?;
        let mut file = while_busy(|| {
            let flags = if device { libc::O_EXCL } else { 0 };
            let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
            file.try_lock()?;
            Ok(file)
        })
        .map_err(failed)?;
        let filesystem = rustix::fs::fstatfs(&file).map_err(|errno| failed(errno.into()))?.f_type;
        let in_memory = !device && filesystem == libc::TMPFS_MAGIC;
        // tmpfs is its own cache, and refuses O_DIRECT before Linux 6.6.
        if !in_memory && set_direct(&file, true).is_err() {
            return Err(DriveError::NotDirect(path.clone()));
        }
        let sector = if in_memory { 512 } else { sector(&file, device).map_err(failed)? };
        if ![512, 4096].contains(&sector) {
            return Err(DriveError::Sector(path.clone(), sector));
        }
        // What a killed predecessor wrote may be only in the drive's cache, and recovery will rely on it.
        file.sync_data().map_err(failed)?;
        let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
        let has_nowait = device || [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC].contains(&filesystem);
        Ok(Drive {
            file: Some(Arc::new(file)),
            spec: spec.clone(),
            size,
            sector,
            has_nowait,
            // Punching a hole locks the file, and elsewhere the reactor would sleep on that lock.
            has_discard: Arc::new((has_nowait || in_memory).into()),
            lacks_space: Arc::default(),
        })
    }

    pub fn file(&self) -> &File {
        self.file.as_ref().expect("only the kernel's drives get here")
    }

    /// Linux gives a device that has been removed the size 0. Asking takes no I/O.
    pub(super) fn present_size(&self) -> Option<u64> {
        self.file().seek(SeekFrom::End(0)).ok()
    }

    /// A file's write ends early where the space runs out, and only the next one would say why.
    pub(super) fn is_file(&self) -> bool {
        self.file().metadata().is_ok_and(|metadata| metadata.is_file())
    }

    pub(super) fn can_discard(&self) -> bool {
        self.has_discard.load(Ordering::Relaxed)
    }

    /// It blocks. Returns whether it succeeded.
    pub fn discard(&self, offset: u64, len: u64) -> bool {
        const BLKDISCARD: libc::Ioctl = libc::_IO(0x12, 119);
        let result = if self.is_file() {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(self.file(), flags, offset, len).map_err(io::Error::from)
        } else {
            // SAFETY: the descriptor is open, and the kernel only reads the two numbers.
            match unsafe { libc::ioctl(self.file().as_raw_fd(), BLKDISCARD, &[offset, len]) } {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(()),
            }
        };
        // Other errors may pass: a full filesystem can lack the room to split an extent.
        if result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP)) {
            self.has_discard.store(false, Ordering::Relaxed);
        }
        result.is_ok()
    }

    /// Lets others have the drive. Its descriptor stays open on nothing, since every core has a copy of the number.
    pub(super) fn release(&self) -> io::Result<()> {
        let nothing = File::open("/dev/null")?;
        // SAFETY: both descriptors are open, and each stays with its owner.
        match unsafe { libc::dup3(nothing.as_raw_fd(), self.file().as_raw_fd(), libc::O_CLOEXEC) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn info(&self) -> DriveInfo {
        let (path, role, blank) = (self.spec.path.clone(), self.spec.role(), self.spec.blank);
        DriveInfo {
            path,
            size: self.size,
            sector: self.sector,
            role,
            blank,
            rotational: self.spec.rotational,
        }
    }
}

/// Reads the label, if there is one, and takes no lock.
pub fn probe(path: &str) -> Result<Option<pb::DriveLabel>, DriveError> {
    is_device(path)?;
    let read = || {
        let mut file = File::open(path)?;
        if file.seek(SeekFrom::End(0))? < LABEL_AREA as u64 {
            return Ok(None);
        }
        // A block device's page cache does not see direct writes through its partitions.
        match set_direct(&file, true) {
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
            _ => {}
        }
        let mut bytes = IoBuf::zeroed(LABEL_AREA);
        file.read_exact_at(&mut bytes, 0)?;
        Ok(orlop_node::probe(&bytes))
    };
    read().map_err(|error| DriveError::Io(path.into(), error))
}

fn set_direct(file: &File, direct: bool) -> io::Result<()> {
    Ok(rustix::fs::fcntl_setfl(file, if direct { OFlags::DIRECT } else { OFlags::empty() })?)
}

/// Looks before opening, since opening a pipe would block.
fn is_device(path: &str) -> Result<bool, DriveError> {
    match fs::metadata(path).map_err(|error| DriveError::Io(path.into(), error))?.file_type() {
        kind if kind.is_block_device() => Ok(true),
        kind if kind.is_file() => Ok(false),
        _ => Err(DriveError::Kind(path.into())),
    }
}

fn sector(file: &File, device: bool) -> io::Result<u32> {
    if device {
        return Ok(rustix::fs::ioctl_blksszget(file)?);
    }
    // Zero means that the filesystem does not say.
    Ok(match rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)?.stx_dio_offset_align {
        1..=512 => 512,
        0..=4096 => 4096,
        larger => larger,
    })
}
