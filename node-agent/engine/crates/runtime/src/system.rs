//! The kernel's clock and random bytes.

use std::time::Duration;

/// Goes on while the machine is suspended, so that no lease outlives that.
pub fn now() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let filled = rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    });
    assert_eq!(filled, Ok(N), "the kernel gave no random bytes");
    bytes
}
