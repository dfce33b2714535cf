//! Mutual TLS, with rustls.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore};
use rustls::{ServerConfig, ServerConnection};

use super::channel::{Side, Stream};
use super::plain::PlainStream;
use crate::{Error, Reason};

/// A certificate to present, and the authorities whose certificates to accept. Servers and clients
/// both do both.
///
/// The ciphers are those of the process's default rustls provider if one is installed, and
/// otherwise those of *ring*, which has no post-quantum key exchange. This release has rustls
/// 0.23. A later one may move on, and would then not see a provider installed for that version.
///
/// ```no_run
/// use microburst_transport::{Config, Tls};
///
/// let mut config = Config::default();
/// config.tls = Some(Tls::from_pem_files("ca.pem", "worker.pem", "worker.key")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Tls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// From PEM text: the trusted authorities, our own chain with its leaf first, and its key.
    pub fn from_pem(authorities: &[u8], chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(authorities).map_err(invalid("the authorities"))? {
            roots.add(authority).map_err(invalid("the authorities"))?;
        }
        let roots = Arc::new(roots);
        let chain = certificates(chain).map_err(invalid("the certificate chain"))?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).map_err(invalid("the key"))?;

        let provider = provider();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(invalid("the authorities"))?;
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(invalid("the protocol versions"))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(invalid("the certificate with its key"))?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid("the protocol versions"))?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .map_err(invalid("the certificate with its key"))?;
        Ok(Self { client: Arc::new(client), server: Arc::new(server), server_name: None })
    }

    /// [`from_pem`](Self::from_pem), with the text of three files.
    pub fn from_pem_files(
        authorities: impl AsRef<Path>,
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        let read = |path: &Path| std::fs::read(path).map_err(invalid(path.display()));
        Self::from_pem(&read(authorities.as_ref())?, &read(chain.as_ref())?, &read(key.as_ref())?)
    }

    /// Expects `name` in every server's certificate, in place of the host given to `connect`.
    pub fn with_server_name(mut self, name: &str) -> Result<Self, Error> {
        self.server_name = Some(name.to_owned().try_into().map_err(invalid("the server name"))?);
        Ok(self)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

#[allow(deprecated, reason = "ring builds in seconds; a host can install a post-quantum provider")]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| ring::default_provider().into())
}

fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(without_bom(text)).collect::<Result<_, _>>()?;
    if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn invalid<E: fmt::Display>(what: impl fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::Tls { what: what.to_string(), cause: cause.to_string() }
}

/// One connection's encrypted stream.
pub(super) struct Session {
    tls: Connection,
    socket: PlainStream,
}

impl Session {
    pub(super) fn new(config: &Tls, socket: PlainStream, side: Side<'_>) -> Result<Self, Reason> {
        let tls = match side {
            Side::Server => ServerConnection::new(config.server.clone()).map(Connection::from),
            Side::Client { host } => {
                let name = config.server_name.clone().or_else(|| host.to_owned().try_into().ok());
                let name =
                    name.ok_or_else(|| Reason::Tls(format!("{host:?} is no server name")))?;
                ClientConnection::new(config.client.clone(), name).map(Connection::from)
            }
        };
        Ok(Self {
            tls: tls.map_err(|error| Reason::Tls(error.to_string()))?,
            socket: socket.without_peeking(),
        })
    }

    /// Reads from one record at most.
    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let processed = self.tls.process_new_packets();
            match (self.tls.reader().read(buffer), processed) {
                (Ok(len @ 1..), _) => return Ok(len),
                (_, Err(error)) => {
                    // The alert tells the peer why, if there is room for it.
                    let _ = self.flush();
                    return Err(io::Error::new(ErrorKind::InvalidData, error));
                }
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => {}
                // With or without TLS's own goodbye: our framing tells a cut stream.
                _ => return Ok(0),
            }
            self.tls.read_tls(&mut self.socket)?;
        }
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = self.read_some(buffer)?;
        // Whatever stops this, the next call meets again.
        while len < buffer.len()
            && let Ok(more @ 1..) = self.read_some(&mut buffer[len..])
        {
            len += more;
        }
        Ok(len)
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// The last records stay in the session until the next write or flush.
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.tls.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Stream for Session {
    fn finish(&mut self) -> io::Result<()> {
        self.tls.send_close_notify();
        self.flush()?;
        self.socket.finish()
    }

    fn plain(&mut self) -> &mut PlainStream {
        &mut self.socket
    }

    fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }
}
