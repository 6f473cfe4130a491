//! What the agent gives the engine to check hosts and peers with.

use hmac::{Hmac, KeyInit, Mac};
use orlop_proto as pb;
use orlop_spdk::{HostKey, KeySource};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::peers::{Security, Tls, TlsError};

#[derive(Clone, Default)]
pub struct Credentials {
    host_key: Vec<u8>,
    pub peers: Security,
    /// By this the agent tells which ones the engine has.
    pub digest: Vec<u8>,
}

fn mac(key: &[u8], text: &[u8]) -> HostKey {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

/// What attachments' tickets are made from. The CSI controller makes the same, and gives each to one node.
#[derive(Default)]
pub struct Tickets(HostKey);

impl Tickets {
    pub fn new(cluster_key: &[u8]) -> Tickets {
        Tickets(mac(cluster_key, b"orlop tickets"))
    }

    fn of(&self, nqn: &[u8]) -> HostKey {
        mac(&self.0, nqn)
    }

    /// For a host that cannot prove a key. The host key has no part in it, since a controller cannot change its host's NQN.
    pub fn secret_host_nqn(&self, nqn: &str) -> String {
        let secret = mac(&self.of(nqn.as_bytes()), b"orlop host nqn");
        let digits: String = secret[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("nqn.2026-12.io.orlop:secret:{digits}")
    }
}

impl Credentials {
    pub fn new(given: pb::Credentials) -> Result<Credentials, TlsError> {
        Ok(Credentials {
            digest: Sha256::digest(given.encode_to_vec())[..8].to_vec(),
            peers: Security {
                tls: given.certificate.as_ref().map(Tls::new).transpose()?,
                required: given.peer_tls,
            },
            host_key: given.host_key,
        })
    }

    /// As the CSI driver derives them: its controller an attachment's ticket, and its node plugin the key.
    pub fn host_keys(&self, cluster_key: &[u8]) -> Option<KeySource> {
        let (tickets, host_key) = (Tickets::new(cluster_key), self.host_key.clone());
        (!host_key.is_empty())
            .then(|| Box::new(move |nqn: &[u8]| mac(&host_key, &tickets.of(nqn))) as KeySource)
    }
}
