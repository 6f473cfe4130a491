//! Reads the manifest, and then passes the merged rows to the import.

use std::mem::take;
use std::task::Poll;

use orlop_catalog::{Catalog, Catalogs};
use orlop_partition::SavedState;
use orlop_store::{Budget, Geometry, Import, ManifestReader, Origin, Root, StoreError};
use orlop_types::{DriveAddress, DriveIo, Owner, PAGE, Striping, VolumeId};
use prost::Message;

use crate::manifest::{Manifest, Run};
use crate::merge::Merge;

/// The first table. Its rows give each data segment's live bytes.
const SEGMENTS: u64 = 1;

/// Its user calls [`Converter::work`] at the start, after each request that ends, and after [`Converter::commit`].
pub struct Converter {
    geometry: Geometry,
    budget: Budget,
    root: Root,
    /// What has not been handed on yet.
    manifest: Manifest,
    held: Vec<DriveAddress>,
    live: Vec<(DriveAddress, u32)>,
    /// The manifest's, and the table of the last row with what [`stripings`] gives for it.
    catalogs: Option<Catalogs>,
    table: (u64, Vec<Striping>),
    source: Source,
    /// It starts after the first table, since it must know which segments are free.
    import: Option<Import>,
}

enum Source {
    Manifest { reader: ManifestReader, is_reading: bool },
    Rows(Merge),
    Ended,
}

/// Rows can come before the catalog that says which map they are on. They then count on every map: a sum that is too
/// large only has a resync look at that region, but one that is too small could have it passed over.
fn stripings(lineage: VolumeId, catalog: &Catalog) -> Vec<Striping> {
    let all = || catalog.shared_maps().filter_map(|map| catalog.striping(map.id)).collect();
    catalog.striping_of(lineage).map_or_else(all, |striping| vec![striping])
}

impl Converter {
    /// `root` is the newest one, and of format 1.
    pub fn new(geometry: Geometry, root: Root, budget: Budget) -> Result<Self, StoreError> {
        let reader = ManifestReader::new(&geometry, root.clone())?;
        if reader.next_read().is_none() {
            return Err(StoreError::DamagedMetadata);
        }
        let (manifest, held, live, catalogs, table, import) = Default::default();
        let source = Source::Manifest { reader, is_reading: false };
        Ok(Converter { geometry, budget, root, manifest, held, live, catalogs, table, source, import })
    }

    /// Goes on until it has to wait, and adds its requests to `ios`. What has been read ahead bounds the time.
    pub fn work(&mut self, ios: &mut Vec<DriveIo>) -> Result<(), StoreError> {
        while self.pass_rows()? | self.import.as_mut().map_or(Ok(false), Import::work)? {}
        ios.extend(self.import.iter_mut().flat_map(Import::drain_io));
        match &mut self.source {
            Source::Manifest { reader, is_reading: is_reading @ false } => {
                ios.extend(reader.next_read());
                *is_reading = true;
            }
            Source::Rows(merge) => merge.start_reads(ios)?,
            Source::Manifest { .. } | Source::Ended => {}
        }
        Ok(())
    }

    /// A failed write is the user's to deal with: the conversion cannot go on after one.
    pub fn drive_done(&mut self, io: DriveIo, ok: bool) -> Result<(), StoreError> {
        if Owner::of(io.tag) != Owner::Opener {
            self.import.as_mut().expect("only it writes").drive_done(io);
            return Ok(());
        }
        self.source = match std::mem::replace(&mut self.source, Source::Ended) {
            Source::Manifest { mut reader, .. } => {
                reader.feed(io.into_data(ok).as_deref())?;
                match reader.next_read() {
                    Some(_) => Source::Manifest { reader, is_reading: false },
                    None => Source::Rows(self.open_runs(&reader.into_bytes())?),
                }
            }
            Source::Rows(mut merge) => {
                merge.read_done(io, ok);
                Source::Rows(merge)
            }
            Source::Ended => unreachable!("the last row came from the last read"),
        };
        Ok(())
    }

    /// Whether only the root is left to write. Nothing fails for room, memory or damage after this.
    pub fn is_written(&self) -> bool {
        self.import.as_ref().is_some_and(Import::is_written)
    }

    /// Lets the root be written, which cannot be undone.
    pub fn commit(&mut self) {
        assert!(self.is_written());
        self.import.iter_mut().for_each(Import::commit);
    }

    /// Format 2's, once it is durable.
    pub fn new_root(&self) -> Option<&Root> {
        self.import.as_ref().filter(|import| import.is_done()).map(Import::root)
    }

    fn open_runs(&mut self, manifest: &[u8]) -> Result<Merge, StoreError> {
        self.manifest = Manifest::decode(manifest).map_err(|_| StoreError::DamagedMetadata)?;
        let catalogs =
            SavedState::parse(&self.manifest.host).and_then(|saved| Catalogs::load(saved.catalog()));
        self.catalogs = Some(catalogs.map_err(|_| StoreError::DamagedMetadata)?);
        let runs = take(&mut self.manifest.runs);
        self.held = runs.iter().flat_map(Run::addresses).collect();
        let fits = runs.iter().all(|run| run.pages_per_segment == self.geometry.segment_bytes / PAGE as u32)
            && self.held.iter().all(|&at| self.geometry.is_segment(at));
        fits.then(|| Merge::new(runs)).ok_or(StoreError::DamagedMetadata)
    }

    /// Returns whether there were any.
    fn pass_rows(&mut self) -> Result<bool, StoreError> {
        let mut any = false;
        while !self.import.as_ref().is_some_and(Import::is_busy)
            && let Source::Rows(merge) = &mut self.source
            && let Poll::Ready(row) = merge.next_row()?
        {
            any = true;
            match row {
                Some(([SEGMENTS, at, _], [live, ..])) => self.live.push((DriveAddress(at), live as u32)),
                Some(([table, ..], _)) if table < SEGMENTS => return Err(StoreError::DamagedMetadata),
                Some((key, value)) => self.push(key, value)?,
                None => {
                    self.source = Source::Ended;
                    let host = take(&mut self.manifest.host);
                    self.import()?.finish(host)?;
                }
            }
        }
        Ok(any)
    }

    fn push(
        &mut self,
        key @ [table, ..]: [u64; 3],
        [first, second, third]: [u64; 3],
    ) -> Result<(), StoreError> {
        if self.table.0 != table {
            let catalog = self.catalogs.as_ref().expect("the manifest comes before the rows").stored();
            self.table = (table, stripings(VolumeId(table), catalog));
        }
        let stripings = take(&mut self.table.1);
        let outcome = self.import()?.push(key, [first, second, third, 0], &stripings);
        self.table.1 = stripings;
        outcome
    }

    fn import(&mut self) -> Result<&mut Import, StoreError> {
        if self.import.is_none() {
            let origin = Origin {
                root: self.root.clone(),
                held: take(&mut self.held),
                live: take(&mut self.live),
                next_block: self.manifest.next_block,
                stored_blocks: self.manifest.stored_blocks,
                usage: take(&mut self.manifest.usage),
            };
            self.import = Some(Import::new(self.geometry.clone(), origin, self.budget)?);
        }
        Ok(self.import.as_mut().expect("it was just made"))
    }
}
