//! The options of TLS.

use std::path::PathBuf;

use retrorocket_service::credentials::Secret;
use retrorocket_service::tls::{ClientOptions, Identity, Verification};

/// How a [`Client`](crate::Client) uses TLS. By default a server's certificate must come from an
/// authority that the system trusts, and must name the host or address that was called.
///
/// Files are in PEM form. New connections take up changes to them.
///
/// ```no_run
/// use retrorocket_client::{Client, Tls};
///
/// # async fn example() -> Result<(), retrorocket_client::Error> {
/// let tls = Tls::default().trust("/etc/rocketmq/ca.pem");
/// let client = Client::builder().tls(tls).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls(pub(crate) ClientOptions);

impl Tls {
    /// Trusts the authorities in this file, and not the system's.
    pub fn trust(mut self, authorities: impl Into<PathBuf>) -> Self {
        self.0.authorities = Some(authorities.into());
        self
    }

    /// Shows this certificate to servers that ask for one. `password` opens an encrypted key.
    pub fn identity(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
        password: Option<&str>,
    ) -> Self {
        self.0.identity = Some(Identity {
            certificate: certificate.into(),
            key: key.into(),
            password: password.map(Secret::new),
        });
        self
    }

    /// Takes a certificate from a trusted authority whichever host it names.
    pub fn ignore_host_names(mut self) -> Self {
        if self.0.verification == Verification::Full {
            self.0.verification = Verification::IssuerOnly;
        }
        self
    }

    /// Takes any certificate, such as the one that a server makes for itself. Whoever can intercept
    /// a connection can then read and change it.
    pub fn trust_anyone(mut self) -> Self {
        self.0.verification = Verification::Nothing;
        self
    }
}
