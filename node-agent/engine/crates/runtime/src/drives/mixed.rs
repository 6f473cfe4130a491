//! All of an engine's drives, whether the kernel's driver has them or SPDK's.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use orlop_node::{DriveIo, LABEL_AREA};
use orlop_proto as pb;
use orlop_spdk::{Nvme, NvmeOp};

use super::vfio::Controller;
use super::{Drive, DriveError, Drives, Table};
use crate::options::Options;
use crate::poller::{Poller, Source};

const HEALTH_TICKS: u32 = 50;

pub type Taken = (Drive, Option<Nvme>);

/// Takes a drive for this process alone. It blocks.
pub fn take(spec: &pb::DriveSpec, options: Options) -> Result<Taken, DriveError> {
    let Some((kind @ ("vfio" | "vmd"), name)) = spec.path.split_once(':') else {
        return Ok((Drive::open(spec)?, None));
    };
    let refused = |why: String| DriveError::Vfio(spec.path.clone(), why);
    let (address, serial) =
        name.split_once('/').ok_or_else(|| refused("its name has no serial number".into()))?;
    if !options.hardware.drives {
        return Err(refused("the engine runs without --vfio".into()));
    }
    let mut nvme = Nvme::attach(address, kind == "vmd", serial, !options.polling).map_err(refused)?;
    // What a killed predecessor wrote may be only in the drive's cache, and recovery will rely on it.
    let is_flushed = carry_out(&mut nvme, NvmeOp::Flush).is_some();
    match nvme.sector() {
        _ if !is_flushed => Err(refused("it failed a flush".into())),
        sector @ (512 | 4096) => {
            let has_discard = Arc::new(nvme.can_discard().into());
            let (spec, lacks_space) = (spec.clone(), Default::default());
            Ok((
                Drive {
                    file: None,
                    spec,
                    size: nvme.size(),
                    sector,
                    has_nowait: false,
                    has_discard,
                    lacks_space,
                },
                Some(nvme),
            ))
        }
        sector => Err(DriveError::Sector(spec.path.clone(), sector)),
    }
}

/// A controller takes seconds to shut down, which the reactor must not wait for.
pub fn let_go(nvme: Nvme) {
    // If no thread can start, it is dropped here.
    let _ = crate::blocking::spawn("detach", move || drop(nvme));
}

/// Whether a drive can be read and has no Orlop label. It blocks.
pub fn is_unlabelled((drive, nvme): &mut Taken) -> bool {
    let Some(nvme) = nvme else { return matches!(super::probe(&drive.spec.path), Ok(None)) };
    carry_out(nvme, NvmeOp::Read { offset: 0, len: LABEL_AREA })
        .is_some_and(|bytes| orlop_node::probe(&bytes[..LABEL_AREA]).is_none())
}

/// Waits for one command, and returns its slot's bytes if it succeeds.
fn carry_out(nvme: &mut Nvme, op: NvmeOp) -> Option<Vec<u8>> {
    let mut result = None;
    nvme.submit(op);
    while nvme.under_way() > 0 && nvme.check(false) {
        std::thread::sleep(Duration::from_millis(1));
        nvme.reap(|_, bytes| result = bytes.map(<[u8]>::to_vec));
    }
    result
}

pub struct Mixed {
    kernel: Box<dyn Drives>,
    table: Table,
    controllers: BTreeMap<usize, Controller>,
    /// The indexes of the drives that are not released.
    held: Vec<usize>,
    poller: Rc<Poller>,
    ticks: u32,
}

impl Mixed {
    pub fn new(kernel: Box<dyn Drives>, table: Table, poller: Rc<Poller>) -> Mixed {
        Mixed { kernel, table, controllers: BTreeMap::new(), held: Vec::new(), poller, ticks: 0 }
    }

    /// For each drive of the table.
    pub fn hold(&mut self, index: usize, nvme: Option<Nvme>) {
        self.held.push(index);
        if let Some(nvme) = nvme {
            nvme.bell()
                .iter()
                .for_each(|bell| self.poller.add(bell, Source::Drives).expect("it is an eventfd"));
            self.controllers.insert(index, Controller::new(nvme));
        }
    }

    /// Other cores reach only the kernel's drives.
    pub fn is_shared(&self, index: usize) -> bool {
        !self.controllers.contains_key(&index)
    }

    /// Whether something is under way that no event will tell of.
    pub fn needs_polling(&self) -> bool {
        self.controllers
            .values()
            .any(|one| !one.idle() && one.nvme.as_ref().is_none_or(|nvme| nvme.bell().is_none()))
    }

    pub fn smart_log(&self, index: usize) -> Option<&[u8]> {
        self.controllers.get(&index)?.nvme.as_ref()?.smart_log()
    }

    /// Lets go of the drives that are not in use, and of those that have failed. The kernel can take a
    /// drive from SPDK, or remove it, only after that. Returns the sizes that it has just learnt, with 0 for
    /// a drive that is gone, which no I/O may show.
    pub fn tick(&mut self, uses: impl Fn(usize) -> bool, has_stopped: bool) -> Vec<(usize, u64)> {
        self.ticks = (self.ticks + 1) % HEALTH_TICKS;
        let mut sizes = Vec::new();
        self.held.retain(|&index| {
            let Some(controller) = self.controllers.get_mut(&index) else {
                if self.ticks == 1 {
                    sizes.extend(self.table[index].present_size().map(|size| (index, size)));
                }
                return uses(index) || self.table[index].release().is_err();
            };
            let has_failed = !controller.nvme.as_mut().is_some_and(|nvme| nvme.check(self.ticks == 1));
            let Some(nvme) = controller.nvme.take_if(|_| has_failed || has_stopped || !uses(index)) else {
                return true;
            };
            if has_failed {
                sizes.push((index, 0));
            }
            nvme.bell().iter().for_each(|bell| self.poller.remove(bell));
            let_go(nvme);
            false
        });
        sizes
    }

    /// Appends what SPDK's drives have completed.
    pub fn poll(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.controllers.values_mut().filter(|one| !one.idle()).for_each(|one| one.reap(done));
    }
}

impl Drives for Mixed {
    fn queue(&mut self, io: DriveIo) {
        match self.controllers.get_mut(&io.drive) {
            Some(controller) if !io.op.is_discard() || self.table[io.drive].can_discard() => {
                controller.queue(io)
            }
            // It also ends the discards that a controller cannot do.
            _ => self.kernel.queue(io),
        }
    }

    fn submit(&mut self) -> bool {
        self.controllers.values_mut().for_each(Controller::submit);
        self.kernel.submit()
    }

    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        for bell in self.controllers.values().filter_map(|one| one.nvme.as_ref()?.bell()) {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        self.poll(done);
        self.kernel.reap(done);
    }

    fn peek(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.kernel.peek(done);
    }

    fn idle(&self) -> bool {
        self.kernel.idle() && self.controllers.values().all(Controller::idle)
    }
}
