//! An accelerator that deflates blocks. They pass through slots.

use crate::{Reactor, c_text, sys};

/// So many may be attached in the life of a process.
pub const MAX_ACCELERATORS: usize = sys::ORLOP_MAX_CARDS as usize;
pub const ACCELERATOR_SLOTS: usize = sys::ORLOP_CARD_SLOTS as usize;
const INPUT_BYTES: usize = sys::ORLOP_CARD_INPUT_BYTES as usize;
const OUTPUT_BYTES: u32 = sys::ORLOP_CARD_OUTPUT_BYTES;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum AcceleratorKind {
    Qat = sys::ORLOP_CARD_QAT,
    Iaa = sys::ORLOP_CARD_IAA,
    Mlx5 = sys::ORLOP_CARD_MLX5,
    Software = sys::ORLOP_CARD_SOFTWARE,
}

/// It stays attached when it is dropped, so one that hangs can still write to its slots.
pub struct Accelerator {
    raw: *mut sys::orlop_card,
    /// A bit for each slot that the accelerator has.
    busy: u32,
}

// SAFETY: it is attached on any thread, and all calls on it need the reactor.
unsafe impl Send for Accelerator {}

impl Accelerator {
    /// It blocks, and needs [`crate::Hardware::accelerators`]. An error is the rest of a sentence.
    pub fn attach(address: &str, kind: AcceleratorKind) -> Result<Accelerator, String> {
        let address = c_text(address)?;
        // SAFETY: the string outlives the call, which does not keep it.
        let raw = crate::attach(|why| unsafe { sys::orlop_card_attach(address.as_ptr(), kind as u32, why) })?;
        Ok(Accelerator { raw, busy: 0 })
    }

    pub fn under_way(&self) -> usize {
        self.busy.count_ones() as usize
    }

    /// Returns its slot. One must be free. With `starve` the accelerator gets no room for its output, which is for tests.
    pub fn submit(&mut self, _: Reactor, block: &[u8], starve: bool) -> usize {
        let number = self.busy.trailing_ones() as usize;
        assert!(number < ACCELERATOR_SLOTS && block.len() == INPUT_BYTES);
        self.busy |= 1 << number;
        // SAFETY: this is the reactor, the slot exists and was free, and its input takes one block.
        unsafe {
            let slot = sys::orlop_card_slots(self.raw).add(number);
            (*slot).input.copy_from_nonoverlapping(block.as_ptr(), INPUT_BYTES);
            sys::orlop_card_submit(self.raw, slot, if starve { 1 } else { OUTPUT_BYTES });
        }
        number
    }

    /// Gives each slot that has ended, with its output if it succeeded.
    pub fn reap(&mut self, _: Reactor, mut each: impl FnMut(usize, Option<&[u8]>)) {
        // SAFETY: this is the reactor.
        unsafe { sys::orlop_card_poll(self.raw) };
        for number in 0..ACCELERATOR_SLOTS {
            // SAFETY: the slot exists, and only calls on this accelerator change it.
            let slot = unsafe { *sys::orlop_card_slots(self.raw).add(number) };
            if self.busy >> number & 1 == 1 && slot.status != -(crate::export::EINPROGRESS) {
                self.busy &= !(1 << number);
                let is_whole = slot.status == 0 && slot.len <= OUTPUT_BYTES;
                // SAFETY: the accelerator is done with the output, and the length is within it.
                each(
                    number,
                    is_whole.then(|| unsafe { std::slice::from_raw_parts(slot.output, slot.len as usize) }),
                );
            }
        }
    }
}
