use orlop_control::PathState;
use orlop_frontend::IoError;
use orlop_types::{DriveIo, Pack, StoreId};

/// What an engine asks of the runtime.
#[derive(Debug)]
pub enum Action {
    /// `drive` is an index into the config's drives. The request comes back through `Engine::drive_done`.
    Drive(DriveIo),
    /// The runtime may run it on any core. It comes back through `Engine::packed`.
    Pack(Pack),
    Send {
        peer: StoreId,
        bytes: Vec<u8>,
    },
    /// A host's I/O has ended.
    Done {
        tag: u64,
        result: Result<Vec<u8>, IoError>,
    },
    CatalogChanged,
    /// A line for the engine's log.
    Notice(String),
    /// The new state of the controller that the last `Engine::path_up` was for.
    Path {
        volume: u64,
        attach_epoch: u64,
        state: PathState,
    },
}
