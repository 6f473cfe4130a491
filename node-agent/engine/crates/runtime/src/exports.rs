//! Keeps one NVMe subsystem for each attachment that has this node as a gateway.

use std::collections::{BTreeMap, BTreeSet};

use orlop_proto as pb;
use orlop_spdk::{Admissions, Export, ExportSpec, ExportState, Owner, Reactor};
use uuid::Uuid;

use crate::credentials::Tickets;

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

/// By NQN. A host's addresses are no part of its export, which would be made again when they change.
fn wanted(
    node: &str,
    tickets: &Tickets,
    volumes: &[pb::Volume],
) -> (BTreeMap<String, ExportSpec>, Admissions) {
    let attachments =
        volumes.iter().flat_map(|volume| volume.attachments.iter().map(move |one| (volume, one)));
    attachments
        .filter_map(|(volume, attachment)| {
            let position = attachment.gateways.iter().position(|gateway| gateway == node)?;
            let mut spec =
                spec(volume, attachment, position).inspect_err(|error| tracing::error!("{error}")).ok()?;
            let mut addresses = None;
            if !attachment.host_addresses.is_empty() {
                spec.host_nqn = tickets.secret_host_nqn(&spec.nqn);
                addresses =
                    Some(attachment.host_addresses.iter().filter_map(|text| text.parse().ok()).collect());
            }
            Some(((spec.nqn.clone(), spec), (attachment.nqn.clone(), addresses)))
        })
        .collect()
}

pub struct Exports {
    reactor: Reactor,
    node: String,
    tickets: Tickets,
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
            tickets: Tickets::default(),
            wanted: BTreeMap::new(),
            running: BTreeMap::new(),
            refused: BTreeSet::new(),
            ticks: 0,
            latest: BTreeMap::new(),
            followed: BTreeMap::new(),
            changing: false,
        }
    }

    /// Secret host NQNs come from it.
    pub fn with_cluster_key(self, key: &[u8]) -> Exports {
        Exports { tickets: Tickets::new(key), ..self }
    }

    pub fn connections(&self) -> Vec<pb::Connection> {
        let subsystems = self.reactor.connected_subsystems();
        let owners = subsystems.iter().filter_map(|nqn| Some(self.running.get(nqn)?.0.owner));
        owners.map(|Owner { volume, epoch }| pb::Connection { volume, attach_epoch: epoch }).collect()
    }

    pub fn revision(&self, volume: u64) -> u64 {
        self.followed.get(&volume).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn follow(&mut self, volumes: &[pb::Volume]) {
        let (wanted, addresses) = wanted(&self.node, &self.tickets, volumes);
        self.wanted = wanted;
        self.reactor.admit_hosts_from(addresses);
        self.latest = volumes.iter().map(|volume| (volume.id, volume.revision)).collect();
        self.followed.retain(|volume, _| self.latest.contains_key(volume));
        self.refused.clear();
        self.changing = true;
    }

    /// After the host key has changed.
    pub fn renew_keys(&mut self) {
        for (spec, export) in self.running.values().filter(|(spec, _)| spec.tls) {
            if let Err(error) = export.renew_psk() {
                tracing::error!("No host can connect to {:?}: {error}", spec.nqn);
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
                        tracing::error!(
                            "Volume {:016x} is not exported as {nqn:?}: {error}",
                            spec.owner.volume
                        );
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

    fn wanted(node: &str, volumes: &[pb::Volume]) -> BTreeMap<String, ExportSpec> {
        super::wanted(node, &Tickets::default(), volumes).0
    }

    #[test]
    fn an_export_outlasts_changes_of_other_gateways_and_of_addresses() {
        let with = |gateways: &[&str], address: &str| {
            let mut volume = volume(false);
            volume.attachments[0].gateways = gateways.iter().map(|&name| name.into()).collect();
            volume.attachments[0].host_addresses = vec![address.into()];
            super::wanted("b", &Tickets::default(), &[volume])
        };
        let (before, after) = (with(&["a", "b"], "10.0.0.1"), with(&["-", "b", "c"], "no address"));
        assert_eq!(before.0, after.0);
        assert_eq!(after.1[NQN], Some(Vec::new()), "what is no address admits no one");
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
