//! The catalog as protobuf: on the agent's socket, in a checkpoint, and in messages to peers.
//!
//! All three use the `Catalog` message of `engine.proto`. No other file of this crate knows that type.

use std::rc::Rc;
use std::time::Duration;

use orlop_proto as pb;
use orlop_types::{Malformed, ShardId, StoreId, VolumeId};
use prost::Message as _;

use crate::catalog::Catalog;
use crate::model::{
    Attachment, Compression, Entries, Generation, MapId, MapVersion, Notice, OlderCopy, Origin, Peer, Plan,
    Revocation, Rollback, ShardCopies, Token, Update, Volume,
};

/// A message to a peer takes no more entries once it is this long, which keeps it within a frame.
const FULL_MESSAGE: usize = 128 << 10;

/// What a peer's catalog message holds.
pub enum Gossip {
    Update(Update),
    Notice(Notice),
}

impl Gossip {
    pub fn decode(bytes: &[u8]) -> Result<Gossip, Malformed> {
        let mut catalog = pb::Catalog::decode(bytes).map_err(|_| Malformed("catalog"))?;
        Ok(match catalog.notice.take() {
            Some(notice) => Gossip::Notice(notice.convert()),
            None => Gossip::Update(catalog.into()),
        })
    }

    /// The bodies of the messages to send, in order. An empty update takes none.
    pub fn encode(self) -> Vec<Vec<u8>> {
        match self {
            Gossip::Update(update) => encode_update(update),
            Gossip::Notice(notice) => {
                vec![pb::Catalog { notice: Some(notice.convert()), ..Default::default() }.encode_to_vec()]
            }
        }
    }
}

/// The peer merges each message by itself. So every entry comes after those that it refers to, and a group's
/// snapshots stay in one message.
fn encode_update(update: Update) -> Vec<Vec<u8>> {
    let Update { plans, maps, mut volumes, tokens, generations, revocations, deletes, mut live, peers: _ } =
        update;
    let empty = pb::Catalog::default;
    volumes.sort_by_key(Volume::ancestors_first);
    let groups = volumes.chunk_by(|a, b| a.group != 0 && a.group == b.group);
    let generations = Some(generations).filter(|all| !all.is_empty());
    let revocations = Some(revocations).filter(|all| !all.is_empty());
    let parts = (plans.into_iter().map(|plan| pb::Catalog { plans: vec![plan.convert()], ..empty() }))
        .chain(maps.into_iter().map(|map| pb::Catalog { maps: vec![map.convert()], ..empty() }))
        .chain(groups.map(|group| pb::Catalog { volumes: group.to_vec().convert(), ..empty() }))
        .chain(generations.map(|all| pb::Catalog { generations: all.convert(), ..empty() }))
        .chain(revocations.map(|all| pb::Catalog { revocations: all.convert(), ..empty() }))
        .chain(tokens.into_iter().map(|token| pb::Catalog { tokens: vec![token.convert()], ..empty() }));
    let mut messages: Vec<Vec<u8>> = Vec::new();
    // Protobuf messages that are joined end to end decode as one.
    for part in parts.map(|part| part.encode_to_vec()) {
        match messages.last_mut().filter(|last| last.len() < FULL_MESSAGE) {
            Some(last) => last.extend(part),
            None => messages.push(part),
        }
    }
    for message in &mut messages {
        let (whole, live) = (live.is_some(), live.take().unwrap_or_default().convert());
        let trailer = pb::Catalog { deletes: Some(deletes.unwrap_or(0)), whole, live, ..empty() };
        message.extend(trailer.encode_to_vec());
    }
    messages
}

pub(crate) fn decode_entries(bytes: &[u8]) -> Result<Entries, Malformed> {
    Ok(pb::Catalog::decode(bytes).map_err(|_| Malformed("checkpoint"))?.convert())
}

pub(crate) fn encode_entries(entries: &Entries) -> Vec<u8> {
    Convert::<pb::Catalog>::convert(entries.clone()).encode_to_vec()
}

/// What a volume adds to [`encode_entries`].
pub(crate) fn volume_len(volume: &Volume) -> usize {
    pb::Catalog { volumes: vec![volume.clone().convert()], ..Default::default() }.encoded_len()
}

/// The length of all the rest.
pub(crate) fn len_without_volumes(entries: &Entries) -> usize {
    Convert::<pb::Catalog>::convert(Entries { volumes: Vec::new(), ..entries.clone() }).encoded_len()
}

pub(crate) fn encode_map(map: &MapVersion) -> Vec<u8> {
    pb::ShardMap::from(map.clone()).encode_to_vec()
}

/// The lists that each engine keeps for itself are ignored.
impl From<pb::Catalog> for Update {
    fn from(catalog: pb::Catalog) -> Self {
        let pb::Catalog {
            peers,
            plans,
            maps,
            volumes,
            tokens,
            generations,
            revocations,
            deletes,
            whole,
            live,
            ..
        } = catalog;
        Update {
            peers: peers.convert(),
            plans: plans.convert(),
            maps: maps.convert(),
            volumes: volumes.convert(),
            tokens: tokens.convert(),
            generations: generations.convert(),
            revocations: revocations.convert(),
            deletes,
            live: whole.then(|| live.convert()),
        }
    }
}

/// For the agent, which never hears of the pinned volumes' map.
impl From<&Catalog> for pb::Catalog {
    fn from(catalog: &Catalog) -> Self {
        let mut entries = catalog.entries().clone();
        entries.maps.retain(|map| map.id != MapId::PINNED);
        entries.plans.retain(|plan| plan.map != MapId::PINNED);
        entries.convert()
    }
}

impl From<pb::ShardMap> for MapVersion {
    fn from(map: pb::ShardMap) -> Self {
        map.convert()
    }
}

impl From<MapVersion> for pb::ShardMap {
    fn from(map: MapVersion) -> Self {
        map.convert()
    }
}

/// Like `Into`, but it can be implemented for lists and for other crates' ids.
trait Convert<T> {
    fn convert(self) -> T;
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(self) -> Vec<B> {
        self.into_iter().map(Convert::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(self) -> Option<B> {
        self.map(Convert::convert)
    }
}

macro_rules! values {
    ($($from:ty => $to:ty: $convert:expr;)*) => {$(
        impl Convert<$to> for $from {
            fn convert(self) -> $to {
                let convert: fn($from) -> $to = $convert;
                convert(self)
            }
        }
    )*};
}

values! {
    bool => bool: |same| same;
    u32 => u32: |same| same;
    u64 => u64: |same| same;
    String => String: |same| same;
    u64 => StoreId: StoreId;
    StoreId => u64: |id| id.0;
    u64 => VolumeId: VolumeId;
    VolumeId => u64: |id| id.0;
    u32 => MapId: MapId;
    MapId => u32: |id| id.0;
    u32 => ShardId: ShardId;
    ShardId => u32: |id| id.0;
    u32 => Duration: |ms| Duration::from_millis(ms.into());
    Duration => u32: |time| time.as_millis() as u32;
    pb::Homes => Vec<StoreId>: |homes| homes.stores.convert();
    Vec<StoreId> => pb::Homes: |stores| pb::Homes { stores: stores.convert() };
    pb::Volume => Rc<Volume>: |volume| Rc::new(volume.convert());
    Rc<Volume> => pb::Volume: |volume| Rc::unwrap_or_clone(volume).convert();
    i32 => Compression: |number| match pb::Compression::try_from(number) {
        Ok(pb::Compression::Fast) => Compression::Fast,
        Ok(pb::Compression::None) => Compression::None,
        Ok(pb::Compression::Dense) => Compression::Dense,
        Err(_) => Compression::Unknown(number),
    };
    Compression => i32: |compression| match compression {
        Compression::Fast => pb::Compression::Fast.into(),
        Compression::None => pb::Compression::None.into(),
        Compression::Dense => pb::Compression::Dense.into(),
        Compression::Unknown(number) => number,
    };
}

/// Converts both ways between a struct and its message. Fields whose names differ come after `renamed`, and
/// the message's fields that the struct lacks after `without`. Leaving a field out does not compile.
macro_rules! messages {
    ($(
        $ours:ident = $theirs:ident { $($field:ident),* }
        $(renamed { $($our_field:ident = $their_field:ident),* })?
        $(without { $($absent:ident),* })?;
    )*) => {$(
        impl Convert<$ours> for pb::$theirs {
            fn convert(self) -> $ours {
                $ours { $($field: self.$field.convert(),)* $($($our_field: self.$their_field.convert(),)*)? }
            }
        }

        impl Convert<pb::$theirs> for $ours {
            fn convert(self) -> pb::$theirs {
                pb::$theirs {
                    $($field: self.$field.convert(),)*
                    $($($their_field: self.$our_field.convert(),)*)?
                    $($($absent: Default::default(),)*)?
                }
            }
        }
    )*};
}

messages! {
    Entries = Catalog {
        peers, plans, maps, volumes, tokens, generations, revocations, deletes, replaced, late, held, set_aside
    } without { notice, whole, live };
    Peer = Peer { store, node, address, second_address, hand_over };
    Plan = Plan { map, version, min_copies, abandoned, rollback, aligned }
        renamed { placement = shards, failure_timeout = failure_timeout_ms };
    Rollback = Rollback { epochs, survivors };
    MapVersion = ShardMap { id, version, shards, active } renamed { stamps = lineage };
    ShardCopies = Shard { epoch, primary, in_sync };
    Volume = Volume {
        id, revision, name, uuid, size_bytes, sector_size, map, compression, claim_namespace, claim_name,
        claim_block, attach_epoch, attachments, deleted, origin, origin_name, snapshot, group, group_size,
        no_dedupe, iops_limit, bandwidth_limit, taken, reserve
    };
    Origin = Origin { volume, generation } renamed { barrier = cut };
    Attachment = Attachment {
        epoch, nqn, host_nqn, gateways, any_path, read_only, authenticate, tls, host_addresses, shared
    };
    Revocation = Revocation { volume, attach_epoch };
    Token = Token { volume, attach_epoch, number, store, released };
    Generation = Generation { volume, raised, opened, settled };
    Notice = Notice { unknown, stalled_percent, older_copies, protocol };
    OlderCopy = OlderCopy { shard, epoch, rank };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_change_their_form_come_back_as_the_same_bytes() {
        let plan = pb::Plan {
            map: 70_000,
            shards: vec![pb::Homes { stores: vec![7, 5] }, pb::Homes::default()],
            failure_timeout_ms: u32::MAX,
            rollback: Some(pb::Rollback::default()),
            ..Default::default()
        };
        let volumes = (-1..5).map(|compression| pb::Volume { compression, ..Default::default() }).collect();
        let bytes = pb::Catalog { plans: vec![plan], volumes, ..Default::default() }.encode_to_vec();
        assert_eq!(encode_entries(&decode_entries(&bytes).unwrap()), bytes);
    }

    #[test]
    fn a_long_update_is_split_between_groups_and_never_within_one() {
        let snapshot =
            |id| pb::Volume { id, group: 1 + id % 30, name: "n".repeat(200), ..Default::default() };
        let update = pb::Catalog { volumes: (0..3000).map(snapshot).collect(), ..Default::default() };
        let (messages, mut groups) = (Gossip::Update(update.into()).encode(), Vec::new());
        assert!(messages.len() > 1 && messages.iter().all(|bytes| bytes.len() < 2 * FULL_MESSAGE));
        for bytes in messages {
            let Ok(Gossip::Update(part)) = Gossip::decode(&bytes) else { panic!("it is no update") };
            groups.extend(part.volumes.chunk_by(|a, b| a.group == b.group).map(<[Volume]>::len));
        }
        assert_eq!(groups, [100; 30]);
    }
}
