//! The things that a catalog lists. `engine.proto` describes each field as the agent sees it.

use std::rc::Rc;
use std::time::Duration;

use orlop_types::{Codec, PINNED_MAP, ShardId, StoreId, VolumeId};

/// Names a shard map. An update may hold any number here, but only a map under 65536 is accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MapId(pub u32);

impl MapId {
    /// The map of this store's pinned volumes.
    pub const PINNED: MapId = MapId(PINNED_MAP as u32);

    /// The form that shard ids and replication use, for a map that was accepted.
    pub fn short(self) -> u16 {
        self.0 as u16
    }
}

impl From<u16> for MapId {
    fn from(id: u16) -> Self {
        MapId(id.into())
    }
}

/// A store of the cluster. This node's own is listed too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    pub store: StoreId,
    pub node: String,
    pub address: String,
    pub second_address: String,
    /// The operator wants this store to have itself evicted.
    pub hand_over: bool,
}

/// One version of a shard map: which stores are active, and which copies of each shard are in sync.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapVersion {
    pub id: MapId,
    pub version: u64,
    pub shards: Vec<ShardCopies>,
    /// The stores that are not evicted.
    pub active: Vec<StoreId>,
    /// A checksum of this version, and then of each earlier one. Version 1 has none.
    pub stamps: Vec<u64>,
}

impl MapVersion {
    /// Tells two maps of the same version apart.
    pub fn stamp(&self) -> u64 {
        self.stamps.first().copied().unwrap_or(0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardCopies {
    pub epoch: u32,
    pub primary: StoreId,
    /// The primary is among them.
    pub in_sync: Vec<StoreId>,
}

/// Where the operator wants a map's copies. Engines get there by resync and by proposing map versions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub map: MapId,
    pub version: u64,
    /// For each shard, the stores that should hold it. The first should be its primary.
    pub placement: Vec<Vec<StoreId>>,
    pub min_copies: u32,
    pub failure_timeout: Duration,
    /// An administrator accepts the loss of what only these stores hold.
    pub abandoned: Vec<StoreId>,
    pub rollback: Option<Rollback>,
    /// See [`orlop_types::Striping`].
    pub aligned: bool,
}

/// An administrator's order that some shards go on from a copy that is not in sync.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rollback {
    /// For each shard, the epoch in which its copies were lost, or 0.
    pub epochs: Vec<u32>,
    /// The stores that compare their copies.
    pub survivors: Vec<StoreId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Fast,
    None,
    Dense,
    /// A number from a newer agent or peer. The merge refuses such a volume.
    Unknown(i32),
}

/// A volume or a snapshot. A deleted one stays for a while as a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    /// Rises with each change.
    pub revision: u64,
    pub name: String,
    pub uuid: String,
    pub size_bytes: u64,
    pub sector_size: u32,
    pub map: MapId,
    pub compression: Compression,
    pub claim_namespace: String,
    pub claim_name: String,
    pub claim_block: bool,
    /// The highest epoch that any attachment has had. An epoch up to this that is not listed is fenced.
    pub attach_epoch: u64,
    pub attachments: Vec<Attachment>,
    /// The order to free its data. It cannot be taken back.
    pub deleted: bool,
    pub origin: Option<Origin>,
    pub origin_name: String,
    pub snapshot: bool,
    /// Snapshots with the same group, other than 0, are taken at one instant.
    pub group: u64,
    pub group_size: u32,
    pub no_dedupe: bool,
    pub iops_limit: u64,
    pub bandwidth_limit: u64,
    /// The agent says that every store once had this snapshot or clone in time. It is never stored.
    pub taken: bool,
    /// Each copy keeps enough room to fill the volume.
    pub reserve: bool,
}

impl Volume {
    pub fn codec(&self) -> Codec {
        match self.compression {
            Compression::None => Codec::Raw,
            Compression::Fast | Compression::Unknown(_) => Codec::Lz4,
            Compression::Dense => Codec::Zstd,
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.map == MapId::PINNED
    }

    pub(crate) fn attachment(&self, epoch: u64) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.epoch == epoch)
    }

    pub(crate) fn first_generation(&self) -> u32 {
        self.origin.map_or(0, |origin| origin.generation.saturating_add(1))
    }

    /// Its generations until the first snapshot or clone is taken of it.
    pub(crate) fn initial_generation(&self) -> Generation {
        let first = self.first_generation();
        Generation { volume: self.id, raised: first, opened: first, settled: first }
    }

    /// A sort key that puts each volume after its origin, and a group's snapshots next to each other.
    pub(crate) fn ancestors_first(&self) -> (bool, u64, u32) {
        (self.snapshot, self.group, self.first_generation())
    }

    /// Keeps only what descendants need to find their lineage, and what tells this volume from another.
    pub(crate) fn tombstone(&self, revision: u64) -> Volume {
        Volume {
            id: self.id,
            revision,
            name: String::new(),
            uuid: self.uuid.clone(),
            size_bytes: 0,
            sector_size: 0,
            map: self.map,
            compression: Compression::Fast,
            claim_namespace: String::new(),
            claim_name: String::new(),
            claim_block: false,
            attach_epoch: 0,
            attachments: Vec::new(),
            deleted: true,
            origin: self.origin,
            origin_name: String::new(),
            snapshot: self.snapshot,
            group: 0,
            group_size: 0,
            no_dedupe: false,
            iops_limit: 0,
            bandwidth_limit: 0,
            taken: false,
            reserve: false,
        }
    }
}

/// What a snapshot or a clone starts with: another volume's writes, up to and including a generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub volume: VolumeId,
    pub generation: u32,
    /// A snapshot barrier is to end that generation now. Otherwise an earlier snapshot has ended it.
    pub barrier: bool,
}

/// A volume, and the epoch of one of its attachments.
pub type AttachmentId = (VolumeId, u64);

/// One host's access to a volume.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub epoch: u64,
    pub nqn: String,
    pub host_nqn: String,
    /// The names of the nodes that export it.
    pub gateways: Vec<String>,
    /// Every path serves I/O. Otherwise only the controller that has the token does.
    pub any_path: bool,
    pub read_only: bool,
    pub authenticate: bool,
    pub tls: bool,
    pub host_addresses: Vec<String>,
    /// Other hosts may be attached beside this one, now or later.
    pub shared: bool,
}

/// A rollback has changed a volume's blocks under its hosts, so their I/O fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revocation {
    pub volume: VolumeId,
    /// The last attachment that it covers.
    pub attach_epoch: u64,
}

/// Names the one NVMe controller that may write through an attachment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub volume: VolumeId,
    pub attach_epoch: u64,
    /// Rises with each holder.
    pub number: u64,
    /// The gateway that claimed it.
    pub store: StoreId,
    /// That controller is gone.
    pub released: bool,
}

impl Token {
    pub fn attachment(&self) -> AttachmentId {
        (self.volume, self.attach_epoch)
    }
}

/// How far a volume's snapshot barriers have come. `settled` and `opened` each follow `raised`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Generation {
    pub volume: VolumeId,
    /// The generation that begins after the latest barrier. Peers are told only this one.
    pub raised: u32,
    /// Writes go to this generation. No store orders writes under an earlier one any more.
    pub opened: u32,
    /// This store knows every snapshot and clone that was taken before this generation began.
    pub settled: u32,
}

/// All that a catalog holds, in the order in which it is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Entries {
    pub peers: Vec<Peer>,
    pub plans: Vec<Plan>,
    pub maps: Vec<MapVersion>,
    /// Successive catalogs share the volumes that have not changed.
    pub volumes: Vec<Rc<Volume>>,
    pub tokens: Vec<Token>,
    /// Sorted by volume. A volume of which nothing was ever taken has none.
    pub generations: Vec<Generation>,
    /// Sorted by volume.
    pub revocations: Vec<Revocation>,
    /// Roughly how many deletes the cluster had seen when this catalog was current.
    pub deletes: Option<u64>,
    /// Stores that a map still names, although their node has another store now.
    pub replaced: Vec<StoreId>,
    /// Snapshots and clones that arrived after the generation that they name had ended.
    pub late: Vec<VolumeId>,
    /// Deleted volumes whose blocks stay until every active store agrees on which volumes are left.
    pub held: Vec<VolumeId>,
    /// Volumes that this store had when it returned from an eviction, and that the others did not know.
    pub set_aside: Vec<VolumeId>,
}

impl Entries {
    pub fn map(&self, id: MapId) -> Option<&MapVersion> {
        self.maps.iter().find(|map| map.id == id)
    }

    pub fn plan(&self, id: MapId) -> Option<&Plan> {
        self.plans.iter().find(|plan| plan.map == id)
    }

    pub fn shared_maps(&self) -> impl Iterator<Item = &MapVersion> {
        self.maps.iter().filter(|map| map.id != MapId::PINNED)
    }
}

/// Things to merge into a catalog.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Update {
    /// Only the agent sets these.
    pub peers: Vec<Peer>,
    pub plans: Vec<Plan>,
    pub maps: Vec<MapVersion>,
    pub volumes: Vec<Volume>,
    /// Only engines set this and the rest.
    pub tokens: Vec<Token>,
    pub generations: Vec<Generation>,
    pub revocations: Vec<Revocation>,
    /// Roughly how many deletes the sender knows of. Engines of 0.1.0 do not count them.
    pub deletes: Option<u64>,
    /// At the start of a link: all of the sender's volumes that are not deleted. Their entries may take many more
    /// messages, which may never come.
    pub live: Option<Vec<VolumeId>>,
}

/// What an engine tells its peers beside its catalog. It is never stored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notice {
    /// The receiver told of these volumes while it was evicted, and the sender does not know them.
    pub unknown: Vec<VolumeId>,
    /// For how much of the last seconds the sender's process was kept from running.
    pub stalled_percent: Option<u32>,
    pub older_copies: Vec<OlderCopy>,
    /// At the start of a link: the sender's [`orlop_types::PEER_PROTOCOL`].
    pub protocol: Option<u32>,
}

/// What the sender has of a shard that a [`Rollback`] names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OlderCopy {
    pub shard: ShardId,
    pub epoch: u32,
    /// The better of two copies has the higher rank.
    pub rank: Vec<u64>,
}
