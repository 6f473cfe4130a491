//! A drive under SPDK's NVMe driver. Data passes through slots, one for each command.

use std::os::fd::BorrowedFd;

use crate::{BUS, c_text, sys};

pub const NVME_SLOTS: usize = sys::ORLOP_NVME_SLOTS as usize;
pub const NVME_SLOT_BYTES: usize = sys::ORLOP_NVME_SLOT_BYTES as usize;

pub enum NvmeOp<'a> {
    Read { offset: u64, len: usize },
    Write { offset: u64, data: &'a [u8], durable: bool },
    Flush,
    Discard { offset: u64, len: u64 },
}

/// Dropping it blocks until the controller has shut down.
pub struct Nvme {
    raw: *mut sys::orlop_nvme,
    facts: sys::orlop_nvme_facts,
    /// A bit for each slot that the drive has.
    busy: u64,
}

// SAFETY: SPDK lets any thread use a controller and its queue, one at a time.
unsafe impl Send for Nvme {}

impl Nvme {
    /// It blocks, and needs [`crate::Hardware::drives`]. An error is the rest of a sentence.
    pub fn attach(address: &str, vmd: bool, serial: &str, interrupts: bool) -> Result<Nvme, String> {
        let (address, serial) = (c_text(address)?, c_text(serial)?);
        let mut facts = sys::orlop_nvme_facts {
            size: 0,
            sector: 0,
            can_discard: false,
            fd: -1,
            slots: std::ptr::null_mut(),
        };
        // SAFETY: the strings and `facts` outlive the call, which keeps none of them.
        let raw = crate::attach(|why| unsafe {
            sys::orlop_nvme_attach(address.as_ptr(), vmd, serial.as_ptr(), interrupts, &raw mut facts, why)
        })?;
        Ok(Nvme { raw, facts, busy: 0 })
    }

    pub fn size(&self) -> u64 {
        self.facts.size
    }

    pub fn sector(&self) -> u32 {
        self.facts.sector
    }

    pub fn can_discard(&self) -> bool {
        self.facts.can_discard
    }

    /// An eventfd that counts completions. Without one, the drive has to be polled.
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: SPDK keeps it open until the drive is detached.
        (self.facts.fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(self.facts.fd) })
    }

    pub fn under_way(&self) -> usize {
        self.busy.count_ones() as usize
    }

    fn slot(&mut self, slot: usize) -> &mut [u8] {
        assert!(slot < NVME_SLOTS && self.busy >> slot & 1 == 0);
        // SAFETY: the slot is inside the drive's memory, and the drive is not using it.
        unsafe {
            std::slice::from_raw_parts_mut(self.facts.slots.add(slot * NVME_SLOT_BYTES), NVME_SLOT_BYTES)
        }
    }

    /// Returns its slot. One must be free.
    pub fn submit(&mut self, op: NvmeOp) -> usize {
        let slot = self.busy.trailing_ones() as usize;
        let memory = self.slot(slot);
        let (op, offset, len) = match op {
            NvmeOp::Read { offset, len } => (sys::ORLOP_NVME_READ, offset, memory[..len].len()),
            NvmeOp::Write { offset, data, durable } => {
                memory[..data.len()].copy_from_slice(data);
                (
                    if durable { sys::ORLOP_NVME_WRITE_DURABLY } else { sys::ORLOP_NVME_WRITE },
                    offset,
                    data.len(),
                )
            }
            NvmeOp::Flush => (sys::ORLOP_NVME_FLUSH, 0, 0),
            NvmeOp::Discard { offset, len } => (sys::ORLOP_NVME_DISCARD, offset, len as usize),
        };
        self.busy |= 1 << slot;
        // SAFETY: the slot was free, and the length of any data is within it.
        unsafe { sys::orlop_nvme_submit(self.raw, slot as u16, op, offset, len as u64) };
        slot
    }

    /// Gives each command that has ended: its slot, and that slot's bytes if it succeeded.
    pub fn reap(&mut self, mut each: impl FnMut(usize, Option<&[u8]>)) {
        let mut ends = [sys::orlop_nvme_end { slot: 0, ok: false }; NVME_SLOTS];
        // SAFETY: there is room for every slot.
        let count = unsafe { sys::orlop_nvme_reap(self.raw, ends.as_mut_ptr()) };
        for end in &ends[..count as usize] {
            self.busy &= !(1 << end.slot);
            each(end.slot.into(), end.ok.then_some(self.slot(end.slot.into())));
        }
    }

    /// Returns false once the drive is gone or hangs. Its commands may then never end.
    pub fn check(&mut self, ask_health: bool) -> bool {
        // SAFETY: the drive is attached.
        unsafe { sys::orlop_nvme_check(self.raw, ask_health) }
    }

    pub fn smart_log(&self) -> Option<&[u8]> {
        // SAFETY: it is null or a whole log, which only `check` changes.
        let log = unsafe {
            sys::orlop_nvme_smart_log(self.raw).cast::<[u8; sys::ORLOP_SMART_BYTES as usize]>().as_ref()
        };
        log.map(|log| &log[..])
    }
}

impl Drop for Nvme {
    fn drop(&mut self) {
        let _alone = BUS.lock();
        // SAFETY: the drive is attached, and nothing uses it after this.
        unsafe { sys::orlop_nvme_detach(self.raw) }
    }
}
