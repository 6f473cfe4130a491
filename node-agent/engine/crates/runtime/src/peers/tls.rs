//! Mutual TLS 1.3 for links. All engines have one certificate, so the handshake inside says which store each is.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use orlop_proto as pb;
use rustls::client::{Resumption, verify_server_name};
use rustls::crypto::ring;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

use super::nonblocking::so_far;

const NAME: &str = "engine.orlop.internal";
/// The first byte of a TLS handshake. Orlop's own starts with a letter.
pub const FIRST_BYTE: u8 = 22;
/// By itself, rustls reads 4 KiB at a time.
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("The certificate, its key or its authority is not PEM: {0}.")]
    Pem(#[from] pem::Error),
    #[error("The certificate cannot be used: {0}.")]
    Unusable(#[from] rustls::Error),
    #[error("The certificate's authority cannot be used: {0}.")]
    Authority(#[from] VerifierBuilderError),
}

#[derive(Clone, Default)]
pub struct Security {
    /// With this, a peer may dial with TLS.
    pub tls: Option<Tls>,
    /// No link is made without it.
    pub required: bool,
}

#[derive(Clone)]
pub struct Tls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

fn name() -> ServerName<'static> {
    NAME.try_into().expect("it is a DNS name")
}

impl Tls {
    pub fn new(pb::Certificate { chain, key, authorities }: &pb::Certificate) -> Result<Tls, TlsError> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>()?;
        let (key, mut roots) = (PrivateKeyDer::from_pem_slice(key)?, RootCertStore::empty());
        for authority in CertificateDer::pem_slice_iter(authorities) {
            roots.add(authority?)?;
        }
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the other provider takes minutes to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone()).build()?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        // A resumed session would outlast its certificate.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        Ok(Tls { client: client.into(), server: server.into() })
    }

    pub fn dial(&self) -> io::Result<Connection> {
        Ok(ClientConnection::new(self.client.clone(), name()).map_err(failure)?.into())
    }

    pub fn accept(&self) -> io::Result<Connection> {
        Ok(ServerConnection::new(self.server.clone()).map_err(failure)?.into())
    }
}

/// A socket with TLS on it.
pub struct Secured {
    connection: Connection,
    socket: BufReader<TcpStream>,
}

impl Secured {
    pub fn new(connection: Connection, socket: TcpStream) -> Secured {
        Secured { connection, socket: BufReader::with_capacity(READ_BYTES, socket) }
    }

    /// Reads the socket at most once, and returns 0 when that brought no text.
    pub fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (mut filled, mut is_first) = (0, true);
        loop {
            filled += so_far(self.connection.reader().read(&mut into[filled..]))?;
            let may_read = std::mem::take(&mut is_first) || !self.socket.buffer().is_empty();
            if filled == into.len()
                || !(may_read && self.connection.wants_read())
                || so_far(self.connection.read_tls(&mut self.socket))? == 0
            {
                return Ok(filled);
            }
            self.connection.process_new_packets().map_err(failure)?;
        }
    }

    /// Whether a read would get on with what has left the socket, and so is unknown to the poller.
    pub fn has_more(&self) -> bool {
        if self.connection.wants_read() {
            !self.socket.buffer().is_empty()
        } else {
            !self.connection.is_handshaking()
        }
    }

    /// It takes up to 64 KiB, which waits for the end of the handshake and for a flush.
    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.connection.writer().write_vectored(slices)
    }

    /// Returns whether the socket took everything.
    pub fn flush(&mut self) -> io::Result<bool> {
        while self.connection.wants_write() {
            if so_far(self.connection.write_tls(self.socket.get_mut()))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An authority may have signed other programs' certificates too, and TLS checks only a server's name.
    pub fn check_name(&self) -> io::Result<()> {
        let certificate = self.connection.peer_certificates().and_then(<[_]>::first);
        let parsed =
            certificate.ok_or(rustls::Error::NoCertificatesPresented).and_then(ParsedCertificate::try_from);
        parsed.and_then(|parsed| verify_server_name(&parsed, &name())).map_err(failure)
    }
}

fn failure(error: rustls::Error) -> io::Error {
    io::Error::other(format!("TLS failed ({error}). Check the Secret orlop-peer-tls, and both nodes' clocks"))
}
