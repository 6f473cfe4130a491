//! Gives the drives the metadata of a store whose blocks lie as [`Aged`] says.

use anyhow::Result;
use orlop_store::{Import, Origin, Root, Span, Usage, is_sample, made_up};
use orlop_types::Position;

use crate::aged::Aged;
use crate::drives::Drives;
use crate::payload::{Payloads, content};
use crate::plan::{Plan, STRIPING, VOLUME};

pub fn seed(plan: &Plan, drives: &mut Drives) -> Result<()> {
    let mut payloads = Payloads::new(plan.payload);
    let mut info = |block| payloads.info(content(block, 0));
    let aged = Aged::new(plan, info(0))?;
    let usage = Usage { blocks: plan.blocks, bytes: plan.blocks * plan.payload as u64 };
    let origin = Origin {
        root: Root::default(),
        held: Vec::new(),
        live: aged.live_bytes(),
        next_block: 0,
        stored_blocks: plan.blocks,
        usage: vec![Span::base(VOLUME, usage)],
    };
    let mut import = Import::new(plan.geometry.clone(), origin, plan.budget())?;

    let hashes = (0..plan.blocks).map(|block| (info(block).hash, block));
    let mut samples: Vec<_> = hashes.filter(|(hash, _)| is_sample(*hash)).collect();
    samples.sort_unstable();
    let samples =
        samples.into_iter().map(|(hash, block)| made_up::sample_row(Position::new(VOLUME, block), hash));
    let maps = (0..plan.blocks).map(|block| {
        let (seq, at) = aged.place(block);
        made_up::map_row(Position::new(VOLUME, block), seq, at, info(block))
    });
    for (n, (key, value)) in samples.chain(maps).enumerate() {
        import.push(key, value, &[STRIPING])?;
        if n.is_multiple_of(1024) {
            settle(&mut import, drives)?;
        }
    }
    import.finish(Vec::new())?;
    import.commit();
    settle(&mut import, drives)?;
    drives.lay_over(aged);
    Ok(())
}

fn settle(import: &mut Import, drives: &mut Drives) -> Result<()> {
    loop {
        let (worked, mut ios) = (import.work()?, import.drain_io().collect::<Vec<_>>());
        if !worked && ios.is_empty() {
            return Ok(());
        }
        drives.carry_out(&mut ios)?;
        ios.into_iter().for_each(|io| import.drive_done(io));
    }
}
