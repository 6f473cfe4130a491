//! The capacity drives, as the store's parts share them.

pub(crate) mod cache;
pub(crate) mod packer;
pub(crate) mod read_cache;
pub(crate) mod reader;
pub(crate) mod segments;
pub(crate) mod writer;

/// Each of the three guards its own state.
pub(crate) struct Pool {
    pub segments: segments::Segments,
    pub reader: reader::Reader,
    pub writer: writer::Writer,
}
