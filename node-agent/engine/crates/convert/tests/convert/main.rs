//! Converts drives that format 1's code wrote, with the whole engine on the simulator's drives.

mod image;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use orlop_node::{BLOCK, Budget, HostIo, HostOp, LABEL_AREA, StoreId, pb, probe};
use orlop_sim::{Api, Cluster, Drive, SECOND, Shape};
use orlop_types::{PAGE, checksum, is_zero};

use image::{BLOCKS, COMMANDS, KIB, SNAPSHOT, VOLUMES};

/// The drives, one after another.
static IMAGE: LazyLock<Vec<u8>> =
    LazyLock::new(|| zstd::decode_all(&include_bytes!("format-1.zst")[..]).unwrap());

static CONTENTS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let mut stamps = [(); 3].map(|()| vec![0; BLOCKS as usize]);
    for number in 0..COMMANDS {
        if number == SNAPSHOT {
            stamps = [(); 3].map(|()| stamps[0].clone());
        }
        let (volume, blocks, stamp) = image::command(number);
        blocks.for_each(|block| stamps[volume][block as usize] = stamp(block));
    }
    stamps.map(|stamps| stamps.into_iter().flat_map(image::block).collect())
});

/// A node that is not started yet.
fn old_node(seed: u64) -> Cluster {
    with_old_drives(Cluster::new(seed, image::shape()))
}

fn with_old_drives(mut node: Cluster) -> Cluster {
    let mut rest = &IMAGE[..];
    for (_, Drive { medium, .. }) in &mut node.machines[0].drives {
        let bytes = rest.split_off(..medium.len()).unwrap();
        medium.copy_from_slice(bytes);
    }
    node
}

fn medium(node: &mut Cluster, drive: usize) -> &mut Vec<u8> {
    &mut node.machines[0].drives[drive].1.medium
}

/// What the first copy of each label gives, which is what an engine goes by.
fn versions(node: &Cluster) -> Vec<u32> {
    let labels = node.machines[0].drives.iter().filter_map(|(_, drive)| probe(&drive.medium));
    labels.map(|label| label.format_version).collect()
}

fn roots(node: &Cluster) -> Vec<Vec<u8>> {
    node.machines[0].drives.iter().map(|(_, drive)| drive.medium[PAGE..3 * PAGE].to_vec()).collect()
}

/// Starts the node, and kills it once it has made this many drive requests. Returns false if it serves by then.
fn is_killed_at(node: &mut Cluster, request: u64) -> bool {
    let requests =
        |node: &Cluster| node.machines[0].drives.iter().map(|(_, drive)| drive.requests).sum::<u64>();
    let (last, old_roots) = (requests(node) + request, roots(node));
    node.start(0);
    while requests(node) < last && !node.machines[0].serves() {
        node.check_engines().unwrap();
        node.step(node.now + SECOND);
    }
    let has_served = node.machines[0].serves();
    node.crash(0);
    if roots(node) != old_roots {
        assert!(
            versions(node).iter().all(|&version| version == 2),
            "format 1's engine would take a new root"
        );
    }
    !has_served
}

/// Gives `check` a node that was killed at each drive request in turn, with unflushed writes dropped, torn or kept.
fn kill_at_every_request(make: impl Fn(u64) -> Cluster, mut check: impl FnMut(&mut Cluster)) {
    let (mut labels, mut has_torn) = (Vec::new(), false);
    for request in 1.. {
        let mut node = make(request);
        if !is_killed_at(&mut node, request) {
            break;
        }
        println!("killed at request {request}");
        labels.push(versions(&node));
        has_torn |= node.coverage.0.contains_key("unflushed writes torn");
        check(&mut node);
    }
    assert!(has_torn && labels[0].contains(&1) && !labels.last().unwrap().contains(&1), "{labels:?}");
}

fn verify_volumes(cluster: &mut Cluster, node: usize) {
    for (volume, want) in VOLUMES.into_iter().zip(&*CONTENTS) {
        let op = HostOp::Read { len: BLOCKS as u32 * BLOCK as u32 };
        assert!(cluster.submit(node, HostIo { tag: 0, volume, attach_epoch: 1, offset: 0, op }));
        cluster.run_until("the read ended", |cluster| !cluster.done.is_empty()).unwrap();
        assert!(cluster.done.remove(0).1.unwrap() == *want, "volume {volume} has changed");
    }
}

fn verify(node: &mut Cluster) {
    node.start_all().unwrap();
    let catalog = node.engine(0).unwrap().catalog();
    node.engine(0).unwrap().apply(catalog).unwrap();
    verify_volumes(node, 0);
    for (_, drive) in &node.machines[0].drives {
        assert_eq!(probe(&drive.medium).unwrap().format_version, 2);
    }
}

/// Returns the status of a node that does not open, or `None` if it does.
fn refusal(node: &mut Cluster) -> Option<pb::Status> {
    let old_roots = roots(node);
    node.start_all().err()?;
    let status = node.machines[0].failure().unwrap();
    node.crash(0);
    assert!(
        roots(node) == old_roots && versions(node).iter().all(|&version| version == 1),
        "{}",
        status.error
    );
    Some(status)
}

#[test]
fn a_kill_at_any_request_loses_nothing() {
    kill_at_every_request(old_node, |node| {
        // The next try meets what the first has left, and is cut short too.
        let request = 1 + checksum(0, &node.now.to_le_bytes()) % 100;
        is_killed_at(node, request);
        verify(node);
    });
}

#[test]
fn nor_does_it_while_a_drive_is_added() {
    let with_a_blank_drive = |seed| {
        let mut node = old_node(seed);
        node.machines[0].drives.push((pb::Role::Capacity, Drive::new(1024 * KIB, 512, None)));
        node
    };
    kill_at_every_request(with_a_blank_drive, |node| {
        verify(node);
        assert!(node.status(0).unwrap().drives.iter().all(|drive| drive.in_use));
    });
}

/// Resync goes by the sums, so this needs those that the conversion has made.
#[test]
fn the_converted_shards_move_whole_to_a_new_node() {
    let mut cluster = with_old_drives(Cluster::new(0, Shape { nodes: 2, ..image::shape() }));
    cluster.start_all().unwrap();
    let mut catalog = cluster.engine(0).unwrap().catalog();
    catalog.peers = cluster.catalog(1, 3).peers;
    catalog.volumes.retain(|volume| volume.map == 1);
    let new = catalog.peers[1].store;
    cluster.api.insert(Api::new(catalog)).replan(&[new]);
    cluster.run_until("the shards moved", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
    cluster.run_for(5 * SECOND);
    assert_eq!(cluster.status(0).unwrap().pool.unwrap().stored_bytes, 0);
    verify_volumes(&mut cluster, 1);
}

fn allow_a_missing_drive(node: &mut Cluster) {
    let machine = &mut node.machines[0];
    machine.store = probe(&machine.drives[0].1.medium).map(|label| StoreId(label.store));
    machine.salvage = pb::Salvage::WithoutMissingDrives;
}

fn without_a_drive(seed: u64) -> Cluster {
    let mut node = old_node(seed);
    node.machines[0].drives.remove(1 + seed as usize % 2);
    allow_a_missing_drive(&mut node);
    node
}

#[test]
fn a_copy_that_has_lost_a_drive_never_counts_as_whole() {
    let writable = |node: &mut Cluster| {
        node.start_all().unwrap();
        let catalog = node.engine(0).unwrap().catalog();
        node.engine(0).unwrap().apply(catalog).unwrap();
        node.run_for(SECOND);
        node.status(0).unwrap().maps.iter().find(|map| map.id == 1).unwrap().writable
    };
    assert_eq!(writable(&mut old_node(0)), 3);
    kill_at_every_request(without_a_drive, |node| {
        allow_a_missing_drive(node);
        assert_eq!(writable(node), 0);
    });
}

#[test]
fn a_missing_drive_that_is_back_after_the_kill_is_taken_in() {
    kill_at_every_request(without_a_drive, |node| {
        let drives = &mut node.machines[0].drives;
        let is_missing = |(_, old): &(_, Drive)| {
            drives.iter().all(|(_, drive)| drive.medium[24..PAGE] != old.medium[24..PAGE])
        };
        let missing = old_node(0).machines.remove(0).drives.into_iter().find(is_missing);
        drives.push(missing.unwrap());
        verify(node);
    });
}

#[test]
fn one_whole_copy_of_each_label_is_enough() {
    for copy in [0, LABEL_AREA - PAGE] {
        let with_damaged_labels = |seed| {
            let mut node = old_node(seed);
            (0..3).for_each(|drive| medium(&mut node, drive)[copy + 30] ^= 1);
            node
        };
        kill_at_every_request(with_damaged_labels, |node| node.start_all().unwrap());
    }
}

/// The offsets of each page that both capacity drives have, which only metadata does. Some are no longer in use.
fn mirrored_pages() -> Vec<[usize; 2]> {
    let node = old_node(0);
    let [first, second] = [1, 2].map(|drive| {
        let pages = node.machines[0].drives[drive].1.medium.chunks(PAGE).zip((0..).step_by(PAGE));
        pages.skip(LABEL_AREA / PAGE).filter(|(page, _)| !is_zero(page)).collect::<BTreeMap<_, _>>()
    });
    first.into_iter().filter_map(|(page, offset)| Some([offset, *second.get(page)?])).collect()
}

#[test]
fn a_damaged_page_comes_from_its_mirror() {
    for seed in 0..8 {
        let mut node = old_node(seed);
        for offsets in mirrored_pages() {
            // The manifest has one checksum, so it needs a copy that is whole.
            let is_manifest = medium(&mut node, 1)[offsets[0]] == 10;
            let random = checksum(seed, &offsets[0].to_le_bytes());
            let copy = if is_manifest { seed } else { random } as usize % 2;
            medium(&mut node, 1 + copy)[offsets[copy] + 70] ^= 1;
        }
        verify(&mut node);
    }
}

#[test]
fn a_page_that_is_damaged_on_both_drives_stops_the_conversion_harmlessly() {
    let mut refusals = 0;
    for (seed, offsets) in (0..).zip(mirrored_pages()).step_by(5) {
        let mut node = old_node(seed);
        let flip =
            |node: &mut Cluster| (0..2).for_each(|copy| medium(node, 1 + copy)[offsets[copy] + 70] ^= 1);
        flip(&mut node);
        if let Some(status) = refusal(&mut node) {
            assert!(status.error.contains("damaged"), "{}", status.error);
            if status.error.contains("cannot be converted") {
                assert_eq!(status.salvage(), pb::Salvage::None);
                refusals += 1;
            }
            flip(&mut node);
        }
        verify(&mut node);
    }
    assert!(refusals > 0);
}

/// Makes the labels give each capacity drive only its first segments.
fn shrink(node: &mut Cluster, segments: u8) {
    /// The label's field for them, with 190.
    const FIELD: [u8; 3] = [12 << 3, 190, 1];
    for (drive, copy) in [1, 2].into_iter().flat_map(|drive| [(drive, 0), (drive, LABEL_AREA - PAGE)]) {
        let (header, rest) = medium(node, drive)[copy..].split_at_mut(24);
        let body = &mut rest[..header[20].into()];
        let at = body.windows(3).rposition(|bytes| bytes == FIELD).unwrap();
        body[at + 1..at + 3].copy_from_slice(&[segments | 0x80, segments >> 7]);
        header[12..20].copy_from_slice(&checksum(1, body).to_le_bytes());
    }
}

#[test]
fn too_little_room_stops_the_conversion_until_a_drive_is_added() {
    // The fewest that hold all of the old store.
    let (mut node, status) = (1..190)
        .map(|segments| {
            let mut node = old_node(0);
            shrink(&mut node, segments);
            let status = refusal(&mut node).expect("it had room");
            (node, status)
        })
        .find(|(_, status)| !status.error.contains("damaged"))
        .unwrap();
    assert!(
        status.error.contains("add a capacity drive") && status.salvage() == pb::Salvage::None,
        "{status:?}"
    );
    node.machines[0].drives.push((pb::Role::Capacity, Drive::new(3072 * KIB, 512, None)));
    verify(&mut node);
}

#[test]
fn too_little_memory_stops_the_conversion_harmlessly() {
    let mut node = old_node(0);
    let enough = std::mem::replace(&mut node.shape.tuning.store.map, KIB);
    let status = refusal(&mut node).unwrap();
    assert!(status.error.contains("spec.memory") && status.salvage() == pb::Salvage::None, "{status:?}");
    node.shape.tuning.store.map = enough;
    verify(&mut node);

    // A store that is converted is not given up for it either.
    node.crash(0);
    node.shape.tuning.store = Budget { map: 0, block_cache: 0, page_cache: 0, ..node.shape.tuning.store };
    assert!(node.start_all().unwrap_err().contains("spec.memory"));
    assert_eq!(node.status(0).unwrap().salvage(), pb::Salvage::None);
}

#[test]
fn a_failure_after_a_kill_gives_the_labels_their_old_version_back() {
    let mut relabelled = 0;
    kill_at_every_request(old_node, |node| {
        if roots(node) == roots(&old_node(0)) && versions(node).contains(&2) {
            node.shape.tuning.store.map = KIB;
            assert!(refusal(node).is_some());
            relabelled += 1;
        }
    });
    assert!(relabelled > 0);
}
