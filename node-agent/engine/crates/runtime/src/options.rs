//! The command-line options that last as long as the process.

#[derive(Clone, Copy)]
pub struct Options {
    pub hardware: orlop_spdk::Hardware,
    /// No core ever sleeps.
    pub polling: bool,
}
