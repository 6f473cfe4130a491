//! Keeps one NVMe subsystem for each attachment that has this node as a gateway.

use std::collections::{BTreeMap, BTreeSet};

use orlop_proto as pb;
use orlop_spdk::{Export, ExportSpec, ExportState, Owner, Reactor};
use uuid::Uuid;

/// Gateways must not share controller ids, and NVMe has 65,519.
const IDS_PER_GATEWAY: u16 = 255;
const MAX_GATEWAYS: usize = 256;
const RETRY_TICKS: u32 = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExportError {
    #[error("Volume {0:?}: {1:?} is not a UUID. Give one that is not all zeros.")]
    Uuid(String, String),
    #[error("Volume {0:?}: {1:?} is not an NQN. Give up to 223 bytes, as in nqn.2026-12.io.example:name.")]
    Nqn(String, String),
    #[error("Volume {0:?}: an attachment has more than {MAX_GATEWAYS} gateways. List fewer.")]
    Gateways(String),
}

/// Takes out the volumes that could be stored but never exported, and reports the first.
pub fn screen(volumes: &mut Vec<pb::Volume>) -> Result<(), ExportError> {
    let mut first = None;
    volumes.retain(|volume| {
        let check = |one: &pb::Attachment| spec(volume, one, one.gateways.len().saturating_sub(1)).err();
        let error = volume.attachments.iter().find_map(check).filter(|_| !volume.deleted);
        error.map(|error| first.get_or_insert(error)).is_none()
    });
    first.map_or(Ok(()), Err)
}

fn spec(
    volume: &pb::Volume,
    attachment: &pb::Attachment,
    position: usize,
) -> Result<ExportSpec, ExportError> {
    let uuid = (Uuid::try_parse(&volume.uuid).ok().filter(|uuid| !uuid.is_nil()))
        .ok_or_else(|| ExportError::Uuid(volume.name.clone(), volume.uuid.clone()))?;
    for nqn in [&attachment.nqn, &attachment.host_nqn] {
        if !nqn.starts_with("nqn.") || !nqn.contains(':') || nqn.contains('\0') || nqn.len() > 223 {
            return Err(ExportError::Nqn(volume.name.clone(), nqn.clone()));
        }
    }
    if position >= MAX_GATEWAYS {
        return Err(ExportError::Gateways(volume.name.clone()));
    }
    let before = position as u16 * IDS_PER_GATEWAY;
    Ok(ExportSpec {
        owner: Owner { volume: volume.id, epoch: attachment.epoch },
        nqn: attachment.nqn.clone(),
        host_nqn: attachment.host_nqn.clone(),
        serial: format!("{:016x}", volume.id),
        uuid: uuid.into_bytes(),
        size: volume.size_bytes,
        sector: volume.sector_size,
        controller_ids: before + 1..=before + IDS_PER_GATEWAY,
        tokens: !attachment.any_path,
        authenticate: attachment.authenticate,
        tls: attachment.tls,
    })
}

/// By NQN.
fn wanted(node: &str, volumes: &[pb::Volume]) -> BTreeMap<String, ExportSpec> {
    let attachments =
        volumes.iter().flat_map(|volume| volume.attachments.iter().map(move |one| (volume, one)));
    attachments
        .filter_map(|(volume, attachment)| {
            let position = attachment.gateways.iter().position(|gateway| gateway == node)?;
            let spec = spec(volume, attachment, position).inspect_err(|error| log!("{error}")).ok()?;
            Some((spec.nqn.clone(), spec))
        })
        .collect()
}

pub struct Exports {
    reactor: Reactor,
    node: String,
    wanted: BTreeMap<String, ExportSpec>,
    running: BTreeMap<String, (ExportSpec, Export)>,
    /// NQNs that SPDK refused, which wait for the next retry.
    refused: BTreeSet<String>,
    ticks: u32,
    /// Each volume's revision in the catalog, and the one that its exports follow.
    latest: BTreeMap<u64, u64>,
    followed: BTreeMap<u64, u64>,
    changing: bool,
}

impl Exports {
    pub fn new(reactor: Reactor, node: String) -> Exports {
        Exports {
            reactor,
            node,
            wanted: BTreeMap::new(),
            running: BTreeMap::new(),
            refused: BTreeSet::new(),
            ticks: 0,
            latest: BTreeMap::new(),
            followed: BTreeMap::new(),
            changing: false,
        }
    }

    pub fn revision(&self, volume: u64) -> u64 {
        self.followed.get(&volume).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn follow(&mut self, volumes: &[pb::Volume]) {
        self.wanted = wanted(&self.node, volumes);
        self.latest = volumes.iter().map(|volume| (volume.id, volume.revision)).collect();
        self.followed.retain(|volume, _| self.latest.contains_key(volume));
        self.refused.clear();
        self.changing = true;
    }

    /// After the host key has changed.
    pub fn renew_keys(&mut self) {
        for (spec, export) in self.running.values().filter(|(spec, _)| spec.tls) {
            if let Err(error) = export.renew_psk() {
                log!("No host can connect to {:?}: {error}", spec.nqn);
            }
        }
        self.refused.clear();
        self.changing = true;
    }

    pub fn retry(&mut self) {
        self.ticks = (self.ticks + 1) % RETRY_TICKS;
        if self.ticks == 0 && !self.refused.is_empty() {
            self.refused.clear();
            self.changing = true;
        }
    }

    /// Takes the next step towards what is wanted. An export that differs in more than its size is closed and made again.
    pub fn advance(&mut self) {
        if !std::mem::take(&mut self.changing) {
            return;
        }
        self.running.retain(|nqn, (spec, export)| {
            match self.wanted.get(nqn).filter(|new| ExportSpec { size: new.size, ..spec.clone() } == **new) {
                Some(new) if new.size > spec.size && export.grow(new.size / u64::from(new.sector)) => {
                    spec.size = new.size
                }
                Some(_) => {}
                None => export.close(),
            }
            export.state() != ExportState::Closed
        });
        let mut behind = BTreeSet::new();
        for (nqn, spec) in &self.wanted {
            if !self.running.contains_key(nqn) && !self.refused.contains(nqn) {
                match Export::start(self.reactor, spec) {
                    Ok(export) => drop(self.running.insert(nqn.clone(), (spec.clone(), export))),
                    Err(error) => {
                        log!("Volume {:016x} is not exported as {nqn:?}: {error}", spec.owner.volume);
                        self.refused.insert(nqn.clone());
                    }
                }
            }
            if self.running.get(nqn).is_none_or(|(running, _)| running != spec) {
                behind.insert(spec.owner.volume);
            }
        }
        for (spec, export) in self.running.values() {
            if export.state() != ExportState::Serving {
                behind.insert(spec.owner.volume);
                self.changing = true;
            }
        }
        self.followed.extend(self.latest.iter().filter(|(volume, _)| !behind.contains(volume)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NQN: &str = "nqn.2026-12.io.orlop:volume";

    fn volume(any_path: bool) -> pb::Volume {
        let attachment = pb::Attachment {
            epoch: 1,
            nqn: NQN.into(),
            host_nqn: "nqn.2026-12.io.orlop:host".into(),
            gateways: vec!["a".into(), "b".into()],
            any_path,
            ..Default::default()
        };
        let uuid = "0e4f7a52-5b3c-4f6e-9d21-7c8a1b2d3e4f".into();
        pb::Volume { id: 300, name: "data".into(), uuid, attachments: vec![attachment], ..Default::default() }
    }

    #[test]
    fn gateways_differ_only_in_controller_ids() {
        let [first, second] = ["a", "b"].map(|node| wanted(node, &[volume(false)])[NQN].clone());
        assert!(first.tokens);
        assert!(first.controller_ids.end() < second.controller_ids.start());
        assert_eq!(first, ExportSpec { controller_ids: first.controller_ids.clone(), ..second });
        assert!(!wanted("b", &[volume(true)])[NQN].tokens);
        assert!(wanted("c", &[volume(true)]).is_empty());
    }

    #[test]
    fn the_last_gateway_has_valid_controller_ids() {
        let volume = volume(false);
        let at = |position| spec(&volume, &volume.attachments[0], position);
        assert!(*at(MAX_GATEWAYS - 1).unwrap().controller_ids.end() <= 0xffef);
        assert_eq!(at(MAX_GATEWAYS), Err(ExportError::Gateways("data".into())));
    }

    #[test]
    fn what_cannot_be_exported_is_refused() {
        let checked = |change: fn(&mut pb::Volume)| {
            let mut volumes = vec![volume(false); 2];
            change(&mut volumes[0]);
            let result = screen(&mut volumes);
            assert_eq!(volumes.len(), 1 + usize::from(result.is_ok()), "the other volume stays");
            result
        };
        assert_eq!(checked(|_| {}), Ok(()));
        assert!(matches!(checked(|volume| volume.uuid.clear()), Err(ExportError::Uuid(..))));
        assert!(matches!(
            checked(|volume| volume.attachments[0].host_nqn.clear()),
            Err(ExportError::Nqn(..))
        ));
    }
}
