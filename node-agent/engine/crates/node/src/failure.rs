//! Why a store does not open or has stopped, and what would get past that.

use orlop_partition::RecoveryError;
use orlop_proto as pb;
use orlop_store::StoreError;
use orlop_types::Malformed;

use crate::config::MAX_DRIVES;
use crate::drives::label::FORMAT_VERSION;

#[derive(Default)]
pub(crate) struct Failure {
    pub message: String,
    pub salvage: pb::Salvage,
    /// The path of the drive that gave an error, if one did.
    pub drive: String,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let salvage = match error {
            StoreError::DamagedMetadata => pb::Salvage::StartAfresh,
            StoreError::NoRoom | StoreError::NoMemory(_) | StoreError::UnreadableLog => pb::Salvage::None,
        };
        let message =
            format!("The store has stopped, because {error}. Other nodes' copies are not affected.");
        Failure { message, salvage, ..Failure::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(
        "A node can have from 1 to {MAX_DRIVES} drives, and this one has {0}. Change the drive selectors."
    )]
    DriveCount(usize),
    #[error("The node has no capacity drive. Select at least one.")]
    NoCapacityDrive,
    #[error("{path} has {size} bytes, and a drive must have from {least} to {most}. Select another drive.")]
    BadSize { path: String, size: u64, least: u64, most: u64 },
    #[error("{path} is not known to be blank, so it was not formatted. Wipe it, or select another drive.")]
    NotBlank { path: String },
    #[error("{path} cannot be read. Check the drive.")]
    Unreadable { path: String },
    #[error("{path} has a damaged Orlop label. Check the drive; nothing was changed.")]
    DamagedLabel { path: String },
    #[error(
        "{path} has drive format {version}, and this engine knows up to {FORMAT_VERSION}. Run the Orlop that wrote it."
    )]
    OtherFormat { path: String, version: u32 },
    #[error("{path} holds data of Orlop cluster {cluster}. Wipe it, or select another drive.")]
    OtherCluster { path: String, cluster: String },
    #[error("{path} holds data of node {node:?}. If it was moved, put it back. If it is a clone, wipe it.")]
    OtherNode { path: String, node: String },
    #[error("{first} and {second} are not two drives of one store. Remove the one that does not belong.")]
    Mixed { first: String, second: String },
    #[error(
        "The node's store has {needed} drives, and only {found} of them were found. Bring the others back."
    )]
    MissingDrives { found: usize, needed: usize, can_go_on: bool },
    #[error("{path} has shrunk below the {needed} bytes that it was formatted with. Restore its size.")]
    Shrunk { path: String, needed: u64 },
    #[error(
        "The store does not open, because no drive has a whole checkpoint. Nothing was changed; check the drives."
    )]
    NoRoot,
    #[error("The store does not open, because {0}. Nothing was changed; check the drives.")]
    Damaged(String),
    #[error("The store does not open, because {0}. Nothing was changed; {remedy}.", remedy = remedy(*.0))]
    TooSmall(StoreError),
    #[error(
        "The store cannot be converted to drive format {FORMAT_VERSION}, because {cause}. Its drives keep the old \
         format, which the last release opens. To convert them, {remedy}.",
        cause = obstacle(*.0),
        remedy = remedy(*.0)
    )]
    NotConverted(StoreError),
}

/// A conversion stops as soon as it is short, so it does not know by how much.
fn obstacle(error: StoreError) -> String {
    match error {
        StoreError::NoRoom => "the capacity drives have no room for the new metadata beside the old".into(),
        StoreError::NoMemory(_) => "its new directory does not fit in the engine's memory".into(),
        StoreError::DamagedMetadata | StoreError::UnreadableLog => error.to_string(),
    }
}

fn remedy(error: StoreError) -> &'static str {
    match error {
        StoreError::NoRoom => "add a capacity drive to the node",
        StoreError::NoMemory(_) => "raise the StorageCluster's spec.memory",
        StoreError::DamagedMetadata | StoreError::UnreadableLog => {
            "check the drives, or wipe them if other nodes have every copy"
        }
    }
}

/// A store that is only short of room or memory must not count as damaged, or the agent would discard it.
impl From<StoreError> for OpenError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NoRoom | StoreError::NoMemory(_) => OpenError::TooSmall(error),
            StoreError::DamagedMetadata | StoreError::UnreadableLog => OpenError::Damaged(error.to_string()),
        }
    }
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        let mut failure = Failure { message: error.to_string(), ..Failure::default() };
        match error {
            OpenError::Unreadable { path } => failure.drive = path,
            OpenError::MissingDrives { can_go_on: true, .. } => {
                failure.salvage = pb::Salvage::WithoutMissingDrives
            }
            // One that is not converted is never given up, since the last release may still serve it.
            OpenError::MissingDrives { .. } | OpenError::NoRoot | OpenError::Damaged(_) => {
                failure.salvage = pb::Salvage::StartAfresh;
            }
            _ => {}
        }
        failure
    }
}

macro_rules! damage_from {
    ($($error:ty),*) => {$(
        impl From<$error> for OpenError {
            fn from(error: $error) -> Self {
                OpenError::Damaged(error.to_string())
            }
        }
    )*};
}
damage_from!(Malformed, orlop_wal::ReplayError, RecoveryError);
