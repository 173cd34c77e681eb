//! TLS for both ends of a connection. Certificates and keys are read again when their files change.

mod client;
mod pem;
mod reloading;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

pub use client::{ClientOptions, Connector, Verification};
#[cfg(feature = "server")]
pub use server::acceptor;
#[cfg(feature = "server")]
pub use settings::{TlsSettings, without_tls_lines};

pub use self::reloading::Reloading;
use crate::credentials::Secret;

/// Every TLS connection starts with this byte. No frame, HTTP request or log offset does.
pub const FIRST_BYTE: u8 = 0x16;

/// The files with which one end shows who it is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub password: Option<Secret>,
}

/// A server's end of TLS.
pub struct Acceptor {
    /// Plain connections are closed.
    pub is_enforcing: bool,
    pub config: Reloading<rustls::ServerConfig>,
}

/// A program that embeds us may have chosen another provider, so ours is always named.
#[allow(
    deprecated,
    reason = "the other provider takes minutes to build, also for users of the client"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
