//! Beginning TLS, at either end. One port serves both plain connections and TLS, which the first
//! byte tells apart.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use retrorocket_service::tls::{Acceptor, Connector, FIRST_BYTE};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, CertificateError};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::socket::Socket;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection holds this many encrypted bytes that its socket has not taken.
const UNSENT_BYTES: usize = 32 << 10;

/// Waits for the first byte. It is an error if the peer leaves without one.
pub async fn speaks_tls(tcp: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    if tcp.peek(&mut first).await? == 0 {
        return Err(ErrorKind::ConnectionReset.into());
    }
    Ok(first == [FIRST_BYTE])
}

/// `protocol` is the one to agree on by ALPN.
pub async fn accept_tls(
    acceptor: &Acceptor,
    protocol: Option<&[u8]>,
    tcp: TcpStream,
) -> io::Result<Socket> {
    let mut config = acceptor.config.current().await?;
    if let Some(protocol) = protocol {
        Arc::make_mut(&mut config).alpn_protocols = vec![protocol.into()];
    }
    let acceptor = TlsAcceptor::from(config);
    let accepting = acceptor.accept_with(tcp, |tls| tls.set_buffer_limit(Some(UNSENT_BYTES)));
    // The box keeps the handshake's state out of the tasks of plain connections.
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(accepting)).await??;
    Ok(Socket::tls(stream))
}

/// The name that the certificate of the server at `host:port` must have.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

pub(super) async fn connect_tls(
    connector: &Connector,
    address: &str,
    tcp: TcpStream,
) -> io::Result<Socket> {
    let connector = TlsConnector::from(connector.current().await?);
    let stream = Box::pin(connector.connect(server_name(address)?, tcp)).await;
    Ok(Socket::tls(stream.map_err(explain)?))
}

fn explain(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let advice = match cause {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "no trusted authority has issued the server's certificate"
        }
        Some(rustls::Error::InvalidCertificate(_)) => "the server's certificate is not accepted",
        Some(_) => "the TLS handshake failed",
        None => "the server ended the handshake, so it may not offer TLS",
    };
    io::Error::new(error.kind(), format!("{advice} ({error})"))
}
