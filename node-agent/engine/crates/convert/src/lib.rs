//! Converts a store from drive format 1 to 2. No other crate reads format 1's metadata.
//!
//! Format 1 keeps all rows in the sorted runs of a merge tree. One pass merges the runs, and gives the rows to
//! [`orlop_store::Import`]. Data segments and the write log stay as they are.
//!
//! - Only free segments are written, and last a root. Until then, a kill or a failure leaves format 1's store whole.
//! - Every page is checked against the checksum in its parent, and comes from the mirror if that fails.
//! - Reading takes about half a MiB of RAM for each run, however large the store is.
#![forbid(unsafe_code)]

mod converter;
mod manifest;
mod merge;
mod page;
mod run;

pub use converter::Converter;
