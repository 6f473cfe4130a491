//! Proves to each end of a link that the other is a given store of this cluster.
//!
//! ```text
//! dialer   → hello
//! acceptor → hello
//! dialer   → proof    HMAC-SHA256(key, "dialer" ‖ both hellos)
//! acceptor → proof    HMAC-SHA256(key, "accept" ‖ both hellos)
//!
//! hello = magic (8) ‖ version (2) ‖ lane (2) ‖ SHA-256 of the cluster id (32) ‖ store id (8) ‖ nonce (32)
//! ```
//!
//! The dialer's lane is 1 or 2 for a part of a bond, and 0 for a whole link.
//! The acceptor proves nothing to a stranger. Without TLS around it, what follows is not encrypted or signed.

use hmac::{Hmac, KeyInit, Mac};
use orlop_node::StoreId;
use sha2::{Digest, Sha256};

const MAGIC: &[u8; 8] = b"ORLOPEER";
const VERSION: u16 = 1;
const HELLO: usize = 84;
const PROOF: usize = 32;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not an Orlop engine. Check what listens on its peer port")]
    NotOrlop,
    #[error(
        "it speaks version {0} of the peer protocol, and this engine {VERSION}. Run one release on all nodes"
    )]
    Version(u16),
    #[error("it belongs to another cluster. Check the node's address and drives")]
    Cluster,
    #[error("it has store {0:016x}, which is not the one expected. Check the node's address and drives")]
    Store(u64),
    #[error("it has another cluster key. Restart the engine whose key is out of date")]
    Key,
    #[error("it refused this engine. Check that both have the same cluster key, and that its agent runs")]
    Rejected,
}

pub struct Identity {
    pub store: StoreId,
    cluster: [u8; 32],
    key: Hmac<Sha256>,
}

impl Identity {
    pub fn new(cluster: &str, key: &[u8], store: StoreId) -> Identity {
        let key = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Identity { store, cluster: Sha256::digest(cluster).into(), key }
    }

    fn hello(&self, lane: u16, nonce: [u8; 32]) -> Vec<u8> {
        [
            MAGIC,
            &VERSION.to_le_bytes()[..],
            &lane.to_le_bytes(),
            &self.cluster,
            &self.store.0.to_le_bytes(),
            &nonce,
        ]
        .concat()
    }
}

pub struct Handshake {
    dialer: bool,
    ours: Vec<u8>,
    /// Their hello, and then their proof.
    theirs: Vec<u8>,
    /// What is ready to send. It is worth sending even after a refusal, so that they can say why.
    pub output: Vec<u8>,
}

impl Handshake {
    /// A dialer gives its lane.
    pub fn new(identity: &Identity, lane: Option<u16>, nonce: [u8; 32]) -> Handshake {
        let (dialer, ours) = (lane.is_some(), identity.hello(lane.unwrap_or(0), nonce));
        Handshake { dialer, output: if dialer { ours.clone() } else { Vec::new() }, ours, theirs: Vec::new() }
    }

    /// The most that `receive` takes next. Whatever follows the proof belongs to the link.
    pub fn wanted(&self) -> usize {
        if self.theirs.len() < HELLO { HELLO - self.theirs.len() } else { HELLO + PROOF - self.theirs.len() }
    }

    pub fn has_heard_nothing(&self) -> bool {
        self.theirs.is_empty()
    }

    /// Why they would have hung up at this point, if the handshake can tell.
    pub fn hung_up(&self) -> Option<Refusal> {
        (self.dialer && self.theirs.len() == HELLO).then_some(Refusal::Rejected)
    }

    /// The dialer's, as far as that is known.
    pub fn lane(&self) -> u16 {
        let hello = if self.dialer { &self.ours } else { &self.theirs };
        hello.get(10..12).map_or(0, |bytes| u16::from_le_bytes([bytes[0], bytes[1]]).min(2))
    }

    /// Who they say they are. Until the handshake ends, that is good only for messages.
    pub fn claimed(&self) -> Option<StoreId> {
        let bytes = self.theirs.get(..HELLO)?[44..52].try_into().expect("it is 8 bytes");
        Some(StoreId(u64::from_le_bytes(bytes)))
    }

    /// Returns their store once it is proven.
    pub fn receive(
        &mut self,
        identity: &Identity,
        bytes: &[u8],
        expected: impl Fn(StoreId) -> bool,
    ) -> Result<Option<StoreId>, Refusal> {
        self.theirs.extend_from_slice(bytes);
        if !self.theirs.iter().zip(MAGIC).all(|(theirs, ours)| theirs == ours) {
            return Err(Refusal::NotOrlop);
        }
        let Some(store) = self.claimed() else { return Ok(None) };
        if self.theirs.len() == HELLO && !self.dialer {
            self.output.extend_from_slice(&self.ours);
        }
        match u16::from_le_bytes([self.theirs[8], self.theirs[9]]) {
            VERSION if self.theirs[12..44] != identity.cluster => return Err(Refusal::Cluster),
            VERSION if !expected(store) => return Err(Refusal::Store(store.0)),
            VERSION => {}
            other => return Err(Refusal::Version(other)),
        }
        let proven = self.wanted() == 0;
        if proven {
            self.proof(identity, !self.dialer)
                .verify_slice(&self.theirs[HELLO..])
                .map_err(|_| Refusal::Key)?;
        }
        if (self.dialer && self.theirs.len() == HELLO) || (!self.dialer && proven) {
            let proof = self.proof(identity, self.dialer).finalize().into_bytes();
            self.output.extend_from_slice(&proof);
        }
        Ok(proven.then_some(store))
    }

    fn proof(&self, identity: &Identity, of_dialer: bool) -> Hmac<Sha256> {
        let (ours, theirs) = (&self.ours[..], &self.theirs[..HELLO]);
        let (first, second) = if self.dialer { (ours, theirs) } else { (theirs, ours) };
        let role = if of_dialer { b"dialer" } else { b"accept" };
        identity.key.clone().chain_update(role).chain_update(first).chain_update(second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Outcome = Result<Option<StoreId>, Refusal>;

    fn identity(store: u64) -> Identity {
        Identity::new("cluster", b"the cluster's key", StoreId(store))
    }

    /// One byte at a time, as TCP may deliver it.
    fn feed(end: &mut Handshake, identity: &Identity, bytes: &[u8], expected: u64) -> Outcome {
        bytes.iter().try_fold(None, |_, byte| end.receive(identity, &[*byte], |store| store.0 == expected))
    }

    /// The dialer expects store 2 and the acceptor store 1. `tamper` sees each of the four messages.
    fn run(ends: [Identity; 2], nonce: u8, mut tamper: impl FnMut(usize, &mut Vec<u8>)) -> [Outcome; 2] {
        let mut shakes =
            [Handshake::new(&ends[0], Some(0), [1; 32]), Handshake::new(&ends[1], None, [nonce; 32])];
        let mut outcomes = [Ok(None), Ok(None)];
        for message in 0..4 {
            let (from, to) = (message % 2, 1 - message % 2);
            let mut bytes = std::mem::take(&mut shakes[from].output);
            tamper(message, &mut bytes);
            if outcomes[to].is_ok() {
                outcomes[to] = feed(&mut shakes[to], &ends[to], &bytes, from as u64 + 1);
            }
        }
        outcomes
    }

    #[test]
    fn members_learn_each_other() {
        assert_eq!(
            run([identity(1), identity(2)], 2, |_, _| {}),
            [Ok(Some(StoreId(2))), Ok(Some(StoreId(1)))]
        );
    }

    #[test]
    fn each_mismatch_is_named() {
        let against = |dialer| run([dialer, identity(2)], 2, |_, _| {});
        assert_eq!(
            against(Identity::new("cluster", b"another key", StoreId(1))),
            [Ok(None), Err(Refusal::Key)]
        );
        let foreign = Identity::new("other", b"the cluster's key", StoreId(1));
        assert_eq!(against(foreign), [Err(Refusal::Cluster), Err(Refusal::Cluster)]);
        assert_eq!(against(identity(7)), [Ok(None), Err(Refusal::Store(7))]);
        let newer = |message, bytes: &mut Vec<u8>| {
            if message == 0 {
                bytes[8] = 9;
            }
        };
        assert_eq!(run([identity(1), identity(2)], 2, newer)[1], Err(Refusal::Version(9)));
    }

    #[test]
    fn garbage_is_refused_at_its_first_byte_and_gets_no_answer() {
        let mut acceptor = Handshake::new(&identity(2), None, [2; 32]);
        assert_eq!(feed(&mut acceptor, &identity(2), b"G", 1), Err(Refusal::NotOrlop));
        assert!(acceptor.output.is_empty());
    }

    #[test]
    fn every_byte_counts() {
        for (changed, len) in [HELLO, HELLO, PROOF, PROOF].into_iter().enumerate() {
            for at in 0..len {
                let flip = |message, bytes: &mut Vec<u8>| {
                    if message == changed {
                        bytes[at] ^= 1;
                    }
                };
                let [dialer, acceptor] = run([identity(1), identity(2)], 2, flip);
                assert!(!matches!(dialer, Ok(Some(_))), "message {changed}, byte {at}");
                assert!(changed == 3 || !matches!(acceptor, Ok(Some(_))), "message {changed}, byte {at}");
            }
        }
    }

    #[test]
    fn a_proof_works_once_and_for_one_role() {
        let mut recorded = Vec::new();
        let _ = run([identity(1), identity(2)], 2, |_, bytes| recorded.push(bytes.clone()));
        let with_recorded_proof = |nonce, instead_of| {
            let swap = |message, bytes: &mut Vec<u8>| {
                if message == instead_of {
                    bytes.clone_from(&recorded[2]);
                }
            };
            run([identity(1), identity(2)], nonce, swap)
        };
        assert_eq!(with_recorded_proof(3, 2)[1], Err(Refusal::Key), "replayed");
        assert_eq!(with_recorded_proof(2, 3)[0], Err(Refusal::Key), "reflected");
    }
}
