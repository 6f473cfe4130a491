//! Opens a small store whose drives the input has changed: labels, roots, the manifest, pages and the log.

use orlop_node::{Action, Config, DriveInfo, DriveOp, Engine, HostIo, HostOp, Tuning, pb};
use orlop_sim::{Cluster, SECOND, Shape, node_name};
use orlop_types::{BLOCK, PAGE};

const KIB: usize = 1 << 10;
const VOLUME: u64 = 1000;

pub struct Store {
    config: Config,
    media: Vec<Vec<u8>>,
    /// The pages that opening reads and that hold something: the drive, the offset, and the bytes in use.
    pages: Vec<(usize, usize, usize)>,
}

impl Store {
    /// It has a checkpoint, and more writes in its log.
    pub fn written() -> Store {
        let tuning = Tuning {
            piece: 16 * KIB,
            max_batch: 32 * KIB,
            least_segment: 32 * KIB,
            least_drive: 0,
            ..Tuning::for_memory(4096 * KIB)
        };
        let (cache, capacity) = (vec![256 * KIB], vec![2048 * KIB; 2]);
        let shape = Shape {
            nodes: 1,
            cache,
            capacity,
            rotating: false,
            tuning,
            drive_delay: 50,
            link_delay: 50,
            sabotage: None,
        };
        let mut cluster = Cluster::new(1, shape);
        fill(&mut cluster).expect("the store is sound");

        let drives = &cluster.machines[0].drives;
        let infos = drives.iter().enumerate().map(|(n, (role, drive))| DriveInfo {
            path: n.to_string(),
            size: drive.medium.len() as u64,
            sector: drive.sector,
            role: *role,
            blank: false,
            rotational: false,
        });
        let config = Config {
            cluster: "simulated".into(),
            node: node_name(0),
            drives: infos.collect(),
            seed: 1,
            tuning,
            salvage: None,
        };
        let media = drives.iter().map(|(_, drive)| drive.medium.clone()).collect();
        let (mut store, mut pages) = (Store { config, media, pages: Vec::new() }, Vec::new());
        let state = store.open_with(|drive, offset, bytes| {
            for (n, page) in bytes.chunks(PAGE).enumerate() {
                pages.extend(
                    page.iter().rposition(|&byte| byte != 0).map(|last| (drive, offset + n * PAGE, last + 1)),
                );
            }
        });
        assert_eq!(state, pb::State::Serving);
        pages.sort();
        pages.dedup();
        store.pages = pages;
        store
    }

    /// Each four bytes of the input are a page, an offset in it, and the byte to put there.
    pub fn open(&self, input: &[u8]) -> pb::State {
        self.open_with(|drive, offset, bytes| {
            for &[page, low, high, value] in input.as_chunks().0 {
                let (on, start, used) = self.pages[usize::from(page) % self.pages.len()];
                let at = start + usize::from(u16::from_le_bytes([low, high])) % (used + 8).min(PAGE);
                if on == drive && (offset..offset + bytes.len()).contains(&at) {
                    bytes[at - offset] = value;
                }
            }
        })
    }

    fn open_with(&self, mut on_read: impl FnMut(usize, usize, &mut [u8])) -> pb::State {
        let (mut engine, mut actions) = (Engine::open(self.config.clone()), Vec::new());
        while engine.state() == pb::State::Opening {
            engine.poll(&mut actions);
            for action in actions.drain(..) {
                let Action::Drive(mut io) = action else { continue };
                let mut ok = true;
                if let DriveOp::Read { offset, buf } = &mut io.op {
                    match self.media[io.drive].get(*offset as usize..).and_then(|rest| rest.get(..buf.size()))
                    {
                        Some(bytes) => {
                            buf.copy_from_slice(bytes);
                            on_read(io.drive, *offset as usize, buf);
                        }
                        None => ok = false,
                    }
                }
                engine.drive_done(io, ok);
            }
        }
        engine.state()
    }
}

fn fill(cluster: &mut Cluster) -> Result<(), String> {
    cluster.start_all()?;
    let volume = pb::Volume {
        id: VOLUME,
        revision: 1,
        name: "data".into(),
        uuid: "0e4f7a52".into(),
        size_bytes: 1 << 30,
        sector_size: 512,
        map: 1,
        attach_epoch: 1,
        attachments: vec![pb::Attachment { epoch: 1, any_path: true, ..Default::default() }],
        ..Default::default()
    };
    let catalog = pb::Catalog { volumes: vec![volume], ..cluster.catalog(1, 3) };
    cluster.engine(0).expect("it was started").apply(catalog).map_err(|error| error.to_string())?;
    cluster.run_for(SECOND);
    for n in 0..12 {
        if n == 8 {
            cluster.engine(0).expect("it runs").destage();
            cluster.run_for(10 * SECOND);
        }
        let op = if n % 4 == 3 {
            HostOp::Zero { len: 1 << 20 }
        } else {
            HostOp::Write { data: vec![n as u8 + 1; BLOCK] }
        };
        cluster.submit(0, HostIo { tag: n, volume: VOLUME, attach_epoch: 1, offset: n << 20, op });
        cluster.run_until("the write ended", |cluster| !cluster.done.is_empty())?;
        cluster.done.remove(0).1.map_err(|error| format!("{error:?}"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_input_reaches_the_drives() {
        let store = Store::written();
        assert_eq!(store.open(&[]), pb::State::Serving);
        let first_bytes: Vec<u8> = (0..=255).flat_map(|page| [page, 0, 0, 0]).collect();
        assert_eq!(store.open(&first_bytes), pb::State::Failed);
    }
}
