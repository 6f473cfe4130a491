//! Switches for tests, which `ORLOP_TEST_*` variables set. Some lose data on purpose, so only a build with the
//! feature `test-hooks` has them. Any other gets `no_hooks.rs` in this module's place.

mod accelerator;
mod backend;
mod forgetful;
mod load;
mod slow;

pub use accelerator::{AcceleratorFaults, accelerator};
pub use backend::Backend;
pub use load::Load;

pub fn start() -> Result<Backend, String> {
    // The tests' profile unwinds, so a panic would end only its thread. In a release it ends the process.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    Backend::from_environment()
}

#[cfg(test)]
mod tests;
