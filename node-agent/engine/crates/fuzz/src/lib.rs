//! What `make fuzz` gives its inputs to.

pub mod drives;
pub mod peers;
