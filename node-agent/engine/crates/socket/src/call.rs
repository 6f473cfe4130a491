//! The agent's calls, as plain values. `engine.proto` describes each.

use orlop_proto as pb;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// A call that the reactor answers without blocking.
pub enum Call {
    Command(Command, Reply<pb::Status>),
    Proposals(pb::GetProposals, Reply<pb::Proposals>),
    JudgeSwap(pb::Swap, Reply<pb::Judgement>),
    JudgeRestore(pb::Restore, Reply<pb::Judgement>),
    Catalog(Reply<pb::Catalog>),
    Changes(pb::GetChanges, Reply<pb::Changes>),
    Traffic(Reply<pb::Traffic>),
}

/// A call whose answer is the engine's status.
pub enum Command {
    Status,
    Open(pb::Open),
    Apply(pb::Catalog),
    Destage,
    Scrub(pb::Scrub),
    Credentials(pb::Credentials),
    Drain(pb::Drain),
    Listen(pb::Listen),
}

/// A call that waits for a device, which may never answer.
pub enum SlowCall {
    Probe(pb::Probe, Reply<pb::Probed>),
    Add(pb::DriveSpec, Reply<pb::Status>),
    Card(pb::Card, Reply<pb::Status>),
}

/// Answers one call, from any thread. If it is dropped, the agent sees the engine as unavailable.
///
/// The call counts against its limit while this exists, even if the agent has given up. So a queue
/// or a set of threads that holds replies is bounded.
pub struct Reply<T> {
    answer: oneshot::Sender<Result<T, String>>,
    _permit: OwnedSemaphorePermit,
}

impl<T> Reply<T> {
    pub(crate) fn new(permit: OwnedSemaphorePermit) -> (Reply<T>, oneshot::Receiver<Result<T, String>>) {
        let (answer, receiver) = oneshot::channel();
        (Reply { answer, _permit: permit }, receiver)
    }

    /// An error is a refusal, in words for users.
    pub fn send(self, answer: Result<T, String>) {
        // The agent may have gone.
        let _ = self.answer.send(answer);
    }
}
