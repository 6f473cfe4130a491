//! The blocking half of Open: it checks the request, and takes the drives and the ports.

use std::io;
use std::net::{SocketAddr, TcpListener};

use orlop_proto as pb;

use crate::blocking::while_busy;
use crate::drives::{self, DriveError, Taken};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("The cluster key has {0} bytes. Give one of 16 or more.")]
    ShortKey(usize),
    #[error("The engine was given no drive. Select at least one.")]
    NoDrives,
    #[error("{0:?} is not an address to listen on. Give IP:port, with an IPv6 address in brackets.")]
    Address(String),
    #[error("The engine cannot listen on {0}: {1}. Free that port, or choose another.")]
    Listen(SocketAddr, io::Error),
    #[error("The engine cannot open its store: {0}. Check the node's limits on threads, files and AIO.")]
    System(#[from] io::Error),
    #[error(transparent)]
    Drive(#[from] DriveError),
}

pub struct Opened {
    pub request: pb::Open,
    pub drives: Vec<Taken>,
    pub peer_listener: TcpListener,
    pub nvme_address: SocketAddr,
}

/// SPDK listens at `ours` already.
pub fn open(
    request: pb::Open,
    options: crate::options::Options,
    ours: &[SocketAddr],
) -> Result<Opened, OpenError> {
    if request.cluster_key.len() < 16 {
        return Err(OpenError::ShortKey(request.cluster_key.len()));
    }
    if request.drives.is_empty() {
        return Err(OpenError::NoDrives);
    }
    let parse = |text: &String| text.parse().map_err(|_| OpenError::Address(text.clone()));
    let (peer_address, nvme_address) = (parse(&request.peer_listen)?, parse(&request.nvme_listen)?);
    let drives = request.drives.iter().map(|spec| drives::take(spec, options)).collect::<Result<_, _>>()?;

    let listen = |address: SocketAddr| {
        while_busy(|| TcpListener::bind(address)).map_err(|error| OpenError::Listen(address, error))
    };
    let peer_listener = listen(peer_address)?;
    // SPDK listens only once the exports are known. A taken port should show before a format.
    if !ours.contains(&nvme_address) {
        drop(listen(nvme_address)?);
    }
    Ok(Opened { request, drives, peer_listener, nvme_address })
}
