//! Makes the socket, and serves its connections.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixListener;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

use crate::generated::engine_server::EngineServer;
use crate::service::{Handler, Service};

const MAX_MESSAGE: usize = 16 << 20;
/// A further connection waits until one closes.
const MAX_CONNECTIONS: usize = 16;
/// On each connection. It is above the limits on calls, so that hung devices do not fill the agent's.
const MAX_STREAMS: u32 = 64;
/// Calls that the agent gave up on while the engine was stalled. With more, its connection is closed.
const MAX_ABANDONED: usize = 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Server {
    listener: UnixListener,
    runtime: Runtime,
}

impl Server {
    /// Replaces a socket that a dead engine has left. Connections wait until `run`.
    pub fn bind(path: &Path) -> io::Result<Server> {
        if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            if UnixStream::connect(path).is_ok() {
                return Err(io::Error::new(ErrorKind::AddrInUse, "another engine is listening there"));
            }
            fs::remove_file(path)?;
        }
        // No one can connect before `listen`, so the wider permissions are never of use.
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        socket.listen(64)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { UnixListener::from_std(socket.into()) })?;
        Ok(Server { listener, runtime })
    }

    /// Serves on the caller's thread, for ever.
    pub fn run(self, handler: Box<dyn Handler>) {
        let service = EngineServer::new(Service::new(handler)).max_decoding_message_size(MAX_MESSAGE);
        self.runtime.block_on(accept(self.listener, service));
    }
}

/// tonic's own loop has no limit on connections, and spins while the process is out of descriptors.
async fn accept(listener: UnixListener, service: EngineServer<Service>) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http2 = http2::Builder::new(TokioExecutor::new());
    http2.max_concurrent_streams(MAX_STREAMS).max_pending_accept_reset_streams(MAX_ABANDONED);
    loop {
        let permit = connections.clone().acquire_owned().await.expect("it is never closed");
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let connection =
            http2.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service.clone()));
        tokio::spawn(async move {
            // However it ends, the store serves on and the agent connects again.
            let _ = connection.await;
            drop(permit);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dead_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let first = Server::bind(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(Server::bind(&path).is_err());
        drop(first);
        Server::bind(&path).unwrap();

        let file = folder.path().join("file");
        fs::write(&file, "kept").unwrap();
        assert!(Server::bind(&file).is_err());
        assert_eq!(fs::read(&file).unwrap(), b"kept");
    }
}
