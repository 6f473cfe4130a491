//! Merges all runs into the rows that count: each key's newest, unless that deletes it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::task::{Poll, ready};

use orlop_store::StoreError;
use orlop_types::{DriveIo, Owner};

use crate::manifest::Run;
use crate::page::{Key, Row};
use crate::run::RunReader;

const DELETED: [u64; 3] = [0; 3];

pub(crate) struct Merge {
    /// Newest first.
    runs: Vec<RunReader>,
    /// How many of them have given their first row.
    started: usize,
    /// Each run's current key, the run's index, and the value. So of equal keys, the newest comes first.
    heads: BinaryHeap<Reverse<(Key, usize, [u64; 3])>>,
    /// Heads with this key have been dealt with.
    last: Option<Key>,
}

impl Merge {
    pub fn new(runs: Vec<Run>) -> Self {
        let runs = runs.into_iter().map(RunReader::new).collect();
        Merge { runs, started: 0, heads: BinaryHeap::new(), last: None }
    }

    /// Keys rise. It is pending while a run waits for its drive, and `None` at the end.
    pub fn next_row(&mut self) -> Poll<Result<Option<Row>, StoreError>> {
        while let Some(run) = self.runs.get_mut(self.started) {
            self.heads.extend(ready!(run.next_row()).map(|(key, value)| Reverse((key, self.started, value))));
            self.started += 1;
        }
        while let Some(mut head) = self.heads.peek_mut() {
            let Reverse((key, run, value)) = *head;
            if self.last.replace(key) != Some(key) && value != DELETED {
                return Poll::Ready(Ok(Some((key, value))));
            }
            match ready!(self.runs[run].next_row()) {
                Some((next, value)) if next > key => *head = Reverse((next, run, value)),
                Some(_) => return Poll::Ready(Err(StoreError::DamagedMetadata)),
                None => _ = PeekMut::pop(head),
            }
        }
        Poll::Ready(Ok(None))
    }

    pub fn start_reads(&mut self, reads: &mut Vec<DriveIo>) -> Result<(), StoreError> {
        for (index, run) in (0..).zip(&mut self.runs) {
            reads.extend(run.next_read()?.map(|(at, len)| DriveIo::read(Owner::Opener.tag(index), at, len)));
        }
        Ok(())
    }

    pub fn read_done(&mut self, io: DriveIo, ok: bool) {
        let index = (io.tag - Owner::Opener.tag(0)) as usize;
        self.runs[index].feed(io.into_data(ok).as_deref());
    }
}
