//! The addresses at which a serving engine takes peers and hosts.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpListener};

use orlop_proto as pb;
use orlop_spdk::Reactor;

use crate::open::OpenError;
use crate::peers::Peers;

/// Where SPDK listens until the process ends, and whether also by RDMA.
pub type HostAddresses = BTreeMap<SocketAddr, bool>;

pub struct Listeners {
    pub reactor: Reactor,
    pub peer_port: u16,
    pub nvme_port: u16,
    pub tls_port: u16,
    pub open: Vec<pb::Listener>,
    pub for_hosts: HostAddresses,
}

impl Listeners {
    /// `bound` is a socket for peers that is at that address already.
    pub fn add(&mut self, ip: IpAddr, bound: Option<&TcpListener>, peers: &mut Peers) -> Result<(), String> {
        if self.open.iter().any(|listener| listener.ip == ip.to_string()) {
            return Ok(());
        }
        let [for_peers, for_hosts] = [self.peer_port, self.nvme_port].map(|port| SocketAddr::new(ip, port));
        let refusal = |error| OpenError::Listen(for_peers, error).to_string();
        let listener =
            bound.map_or_else(|| TcpListener::bind(for_peers), TcpListener::try_clone).map_err(refusal)?;
        let known = self.for_hosts.get(&for_hosts).copied();
        let rdma = known.map_or_else(|| self.reactor.listen(for_hosts, self.tls_port), Ok).map_err(|_| {
            format!("The engine cannot listen on {for_hosts}. Free that port, or delete its pod if it has had 64 addresses.")
        })?;
        self.for_hosts.insert(for_hosts, rdma);
        peers.listen(listener).map_err(refusal)?;
        tracing::info!("Serving hosts on {for_hosts}{}", if rdma { ", also by RDMA" } else { "" });
        self.open.push(pb::Listener { ip: ip.to_string(), rdma });
        Ok(())
    }
}
