//! The failures after which a store cannot go on.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store's metadata is damaged on every drive that holds it")]
    DamagedMetadata,
    #[error("the capacity drives have no room for a checkpoint")]
    NoRoom,
    #[error("the store's directory and its recent changes need {} MiB more memory than it is given", .0.div_ceil(1 << 20))]
    NoMemory(usize),
    #[error("the write log's drive cannot be read")]
    UnreadableLog,
}
