//! What a partition sees of the catalog, and the rule by which it admits a request.

use std::cmp::Ordering;

use orlop_types::{Codec, HashMap, Layer, Op, Refusal, Request, Striping, VolumeId};

use crate::catalog::Catalog;
use crate::catalogs::Catalogs;

/// For each volume in a snapshot barrier, the lowest generation under which this store still orders writes.
pub type Halted = HashMap<VolumeId, u32>;

#[derive(Clone, Copy)]
pub struct CatalogView<'a> {
    catalogs: &'a Catalogs,
    halted: &'a Halted,
}

impl<'a> CatalogView<'a> {
    pub fn new(catalogs: &'a Catalogs, halted: &'a Halted) -> Self {
        CatalogView { catalogs, halted }
    }

    /// The catalog that is on the drives.
    pub fn stored(&self) -> &'a Catalog {
        self.catalogs.stored()
    }

    /// The catalog with every update so far.
    pub fn latest(&self) -> &'a Catalog {
        self.catalogs.latest()
    }

    /// The room that the latest catalog takes in a checkpoint.
    pub fn encoded_len(&self) -> usize {
        self.catalogs.encoded_len()
    }

    /// Checks a request's attachment, token and range (P4). Returns how to compress a write, and its layer.
    pub fn admit(&self, request: &Request) -> Result<(Codec, Layer), Refusal> {
        let Request { volume: id, attach_epoch, token, .. } = *request;
        if matches!(request.op, Op::Fetch(_)) {
            return Ok((Codec::Raw, Layer::BASE));
        }
        let (stored, attachment) = (self.stored(), (id, attach_epoch));
        // A read needs no token.
        let needed_token = |catalog: &Catalog| match request.op {
            Op::Read => token,
            _ => catalog.token(attachment).map_or(0, |held| held.number),
        };
        // The staged catalog fences already, but admits nothing yet.
        if let Some(staged) = self.catalogs.staged()
            && (staged.attachment(attachment).err() == Some(Refusal::Fenced) || needed_token(staged) > token)
        {
            return Err(Refusal::Fenced);
        }
        let (volume, _) = stored.attachment(attachment)?;
        // Not `Fenced`: a host would send such a command again, and its application would see no error.
        if self.latest().is_revoked(attachment) {
            return Err(Refusal::Invalid);
        }
        if stored.is_set_aside(id) {
            return Err(Refusal::Unsure);
        }
        match token.cmp(&needed_token(stored)) {
            Ordering::Less => return Err(Refusal::Fenced),
            Ordering::Greater => return Err(Refusal::Unsure),
            Ordering::Equal => {}
        }
        let (is_write, generation) = (request.op != Op::Read, self.latest().generation(volume).opened);
        // A gateway that stripes the map in another way would read zeros, and write where no other looks (P2).
        let has_stripe =
            |striping: Striping| striping.has_some(request.shard, request.lineage, request.blocks());
        if request.lineage != stored.lineage(id)
            || (is_write && volume.snapshot)
            || !stored.striping(volume.map).is_none_or(has_stripe)
        {
            return Err(Refusal::Invalid);
        }
        // The gateway has checked the range, so one past the end means that its catalog is newer.
        if request.offset + request.len > volume.size_bytes
            || (is_write && self.halted.get(&id).is_some_and(|&halted| halted > generation))
        {
            return Err(Refusal::Unsure);
        }
        Ok((volume.codec(), Layer::of(request.lineage, id, generation)))
    }
}
