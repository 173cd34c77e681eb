//! The calling end: whom it trusts, and what it shows.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{Identity, Reloading, pem, provider};

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verification {
    /// A trusted authority has issued it, for the name or address that was called.
    #[default]
    Full,
    IssuerOnly,
    Nothing,
}

#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    pub verification: Verification,
    /// A file of trusted authorities. Without one, the system's are trusted.
    pub authorities: Option<PathBuf>,
    pub identity: Option<Identity>,
}

pub type Connector = Reloading<ClientConfig>;

impl ClientOptions {
    pub fn connector(self) -> io::Result<Connector> {
        let mut files = Vec::from_iter(self.authorities.clone());
        if let Some(identity) = &self.identity {
            files.extend([identity.certificate.clone(), identity.key.clone()]);
        }
        Reloading::new(files, move || self.config())
    }

    fn config(&self) -> io::Result<ClientConfig> {
        let verifier = Verifier {
            verification: self.verification,
            authorities: self.load_authorities()?,
            algorithms: provider().signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.load()?)),
            None => builder.with_no_client_auth(),
        })
    }

    fn load_authorities(&self) -> io::Result<RootCertStore> {
        if let Some(path) = &self.authorities {
            return pem::authorities(path);
        }
        let mut store = RootCertStore::empty();
        if self.verification != Verification::Nothing {
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        Ok(store)
    }
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verification != Verification::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.authorities,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.verification == Verification::Full {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    /// That a server owns its certificate means nothing if any certificate would do.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.verification == Verification::Nothing {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.verification == Verification::Nothing {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
