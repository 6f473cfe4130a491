#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("The engine's store is not open.")]
    NotServing,
    #[error("Shard map {id} was refused: {why}.")]
    Map { id: u32, why: &'static str },
    #[error("Volume {name:?} was refused: {why}.")]
    Volume { name: String, why: &'static str },
}

pub(super) const NOT_HELD: &str = "the drives do not hold it. It was lost in a rollback, or deleted before etcd was restored, so delete it again";

pub(super) fn require(holds: bool, why: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(why) }
}
