use orlop_base::Place;

/// The ring is an equal extent of each of some drives.
#[derive(Debug, Clone)]
pub struct Layout {
    pub extents: Vec<Place>,
    pub extent_bytes: u64,
    pub max_batch: usize,
    /// Secret to the store, so that neither users' data nor an earlier store's can pass for a batch.
    pub salt: u64,
}

impl Layout {
    pub fn bytes(&self) -> u64 {
        self.extent_bytes * self.extents.len() as u64
    }

    pub fn place(&self, position: u64) -> Place {
        let extent = position % self.bytes() / self.extent_bytes;
        self.extents[extent as usize].plus((position % self.extent_bytes) as usize)
    }

    pub(crate) fn left_in_extent(&self, position: u64) -> u64 {
        self.extent_bytes - position % self.extent_bytes
    }

    /// Where the batch after one that ends at `end` starts. No batch spans extents.
    pub(crate) fn next_start(&self, end: u64) -> u64 {
        let left = self.left_in_extent(end);
        if left < self.max_batch as u64 { end + left } else { end }
    }
}
