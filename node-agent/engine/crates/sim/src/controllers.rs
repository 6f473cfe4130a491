//! A host's NVMe controllers for one attachment, which it keeps connected as Linux does.

use orlop_node::PathState;
use rand::Rng as _;
use rand::seq::IteratorRandom;

use crate::cluster::Cluster;
use crate::event::{Attachment, Command};
use crate::time::{MS, SECOND, Time};

const KEEP_ALIVE: Time = SECOND;

struct Controller {
    id: u64,
    state: PathState,
    /// Its gateway's life, and when that last answered.
    life: u64,
    heard: Time,
}

pub(crate) struct Controllers {
    pub attachment: Attachment,
    /// By gateway. One that is missing is connected at its time.
    paths: Vec<Result<Controller, Time>>,
}

impl Controllers {
    pub fn new(attachment: Attachment, gateways: usize) -> Self {
        Controllers { attachment, paths: (0..gateways).map(|_| Err(0)).collect() }
    }

    /// A gateway and its controller, among those that the host takes for optimized.
    pub fn choose(&self, cluster: &mut Cluster) -> Option<(usize, u64)> {
        self.active().choose(&mut cluster.rng)
    }

    pub fn have_one_path(&self) -> bool {
        self.active().count() == 1
    }

    fn active(&self) -> impl Iterator<Item = (usize, u64)> {
        let connected = self.paths.iter().enumerate().filter_map(|(n, path)| Some((n, path.as_ref().ok()?)));
        connected.filter(|(_, one)| one.state == PathState::Active).map(|(gateway, one)| (gateway, one.id))
    }

    pub fn has(&self, id: u64) -> bool {
        self.paths.iter().flatten().any(|one| one.id == id)
    }

    pub fn hear(&mut self, id: u64, state: PathState) {
        self.paths.iter_mut().flatten().filter(|one| one.id == id).for_each(|one| one.state = state);
    }

    /// The gateway learns of it after `delay`, unless the next controller gets there first.
    pub fn disconnect(&mut self, cluster: &mut Cluster, gateway: usize, delay: Time) {
        let retry = cluster.now + cluster.rng.random_range(0..300 * MS);
        if let Ok(old) = std::mem::replace(&mut self.paths[gateway], Err(retry)) {
            cluster.command(gateway, Some((self.attachment, old.id)), Command::Disconnect, delay);
        }
    }

    pub fn maintain(&mut self, cluster: &mut Cluster, next_id: &mut u64) {
        for gateway in 0..self.paths.len() {
            let (machine, now) = (&cluster.machines[gateway], cluster.now);
            let exports = || {
                let mut volumes =
                    machine.catalog.volumes.iter().filter(|volume| volume.id == self.attachment.0);
                volumes.any(|volume| volume.attachments.iter().any(|one| one.epoch == self.attachment.1))
            };
            match &mut self.paths[gateway] {
                Ok(one)
                    if one.life != machine.life
                        || one.state == PathState::Lost
                        || now > one.heard + KEEP_ALIVE =>
                {
                    self.disconnect(cluster, gateway, 0)
                }
                Ok(one) if machine.serves() => one.heard = now,
                Err(at) if *at <= now && machine.serves() && exports() => {
                    *next_id += 1;
                    let (id, life) = (*next_id, machine.life);
                    self.paths[gateway] =
                        Ok(Controller { id, state: PathState::Undecided, life, heard: now });
                    cluster.command(gateway, Some((self.attachment, id)), Command::Connect, 0);
                }
                _ => {}
            }
        }
    }
}
