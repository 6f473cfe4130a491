//! Makes DPDK's software device the accelerator, sound or faulty.

use orlop_proto as pb;
use orlop_spdk::{Accelerator, Reactor};

const VARIABLE: &str = "ORLOP_TEST_CARD";

/// The accelerator to attach without the agent's order.
pub fn accelerator() -> Option<pb::Card> {
    std::env::var_os(VARIABLE)
        .map(|_| pb::Card { address: "software".into(), kind: pb::CardKind::Software.into() })
}

/// A faulty accelerator fails some blocks and spoils others, and later fails all.
#[derive(Default)]
pub struct AcceleratorFaults {
    /// How many blocks it has been given, if it is faulty.
    blocks: Option<u64>,
}

impl AcceleratorFaults {
    pub fn from_environment() -> AcceleratorFaults {
        AcceleratorFaults {
            blocks: std::env::var(VARIABLE).is_ok_and(|value| value == "faulty").then_some(0),
        }
    }

    pub fn submit(&mut self, accelerator: &mut Accelerator, reactor: Reactor, block: &[u8]) -> usize {
        let count = self.blocks.as_mut().map_or(0, |count| std::mem::replace(count, *count + 1));
        let spoilt = (count % 11 == 10).then(|| [&[!block[0]], &block[1..]].concat());
        accelerator.submit(reactor, spoilt.as_deref().unwrap_or(block), count % 7 == 6 || count > 20_000)
    }
}
