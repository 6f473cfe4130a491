//! The failures after which a store cannot go on.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store's metadata is damaged on every drive that holds it")]
    DamagedMetadata,
    #[error("the capacity drives have no room for a checkpoint")]
    NoRoom,
    #[error("the write log's drive cannot be read")]
    UnreadableLog,
}
