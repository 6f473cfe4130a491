//! A TCP connection to a peer that never blocks, with its unread and unsent bytes.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::nonblocking::so_far;
use super::tls::Secured;
use crate::poller::{Poller, Source};

/// A peer that acknowledges nothing for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_secs(2);
const LEAST_BUFFER: usize = 256 << 10;
/// Twice the largest frame.
const MOST_BUFFER: usize = 2 * orlop_node::MAX_FRAME;

pub struct Stream {
    socket: TcpStream,
    source: Source,
    /// What is read and sent passes through this.
    pub tls: Option<Box<Secured>>,
    /// `unread` bytes at its start wait for the rest of their frame.
    input: Vec<u8>,
    unread: usize,
    /// The engine bounds what it has in flight. `sent` bytes of the first are gone.
    output: VecDeque<Vec<u8>>,
    sent: usize,
    /// The socket is full, and the poller will say when it is not.
    blocked: bool,
}

pub fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

impl Stream {
    pub fn new(socket: TcpStream, source: Source, poller: &Poller) -> io::Result<Stream> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let options = SockRef::from(&socket);
        options.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY))?;
        options.set_tcp_user_timeout(Some(SILENCE))?;
        poller.add(&socket, source)?;
        Ok(Stream {
            socket,
            source,
            tls: None,
            input: Vec::new(),
            unread: 0,
            output: VecDeque::new(),
            sent: 0,
            blocked: false,
        })
    }

    /// Leaves it to be read. `None` means that it has not come yet.
    pub fn first_byte(&self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        Ok((so_far(self.socket.peek(&mut byte))? > 0).then_some(byte[0]))
    }

    /// Returns 0 when nothing is there yet. The end of the stream is an error.
    pub fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.read(into),
            None => so_far(self.socket.read(into)),
        }
    }

    pub fn start_tls(&mut self, connection: rustls::Connection) -> io::Result<()> {
        self.tls = Some(Box::new(Secured::new(connection, self.socket.try_clone()?)));
        Ok(())
    }

    /// Reads once, and offers all that is unread to `consume`, which says how much it took.
    pub fn receive(&mut self, consume: impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        let mut input = std::mem::take(&mut self.input);
        if self.unread >= input.len() / 2 {
            input.resize((2 * input.len()).clamp(LEAST_BUFFER, MOST_BUFFER), 0);
        }
        let len = self.unread + self.read(&mut input[self.unread..])?;
        if len > self.unread {
            let used = consume(&input[..len])?;
            if used > 0 {
                input.copy_within(used..len, 0);
            }
            self.unread = len - used;
        }
        self.input = input;
        Ok(())
    }

    pub fn queue(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.output.push_back(bytes);
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// Sends as much as the socket takes.
    pub fn send(&mut self, poller: &Poller) -> io::Result<()> {
        let flush = |tls: &mut Option<Box<Secured>>| tls.as_mut().map_or(Ok(true), |tls| tls.flush());
        let mut is_full = !flush(&mut self.tls)?;
        while !is_full && !self.output.is_empty() {
            let mut slices: Vec<_> = self.output.iter().take(1024).map(|bytes| IoSlice::new(bytes)).collect();
            slices[0].advance(self.sent);
            let count = so_far(match &mut self.tls {
                Some(tls) => tls.write(&slices),
                None => self.socket.write_vectored(&slices),
            })?;
            self.sent += count;
            is_full = count == 0 || !flush(&mut self.tls)?;
            while let Some(gone) = self.output.pop_front_if(|first| first.len() <= self.sent) {
                self.sent -= gone.len();
            }
        }
        if self.blocked != is_full {
            self.blocked = is_full;
            poller.watch_writable(&self.socket, self.source, self.blocked)?;
        }
        Ok(())
    }
}
