//! The serving end: what it shows, and which clients it takes.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::settings::{ClientAuth, Mode, TlsSettings};
use super::{Acceptor, Reloading, pem, provider};

/// Returns none if TLS is disabled.
pub fn acceptor(settings: &TlsSettings) -> io::Result<Option<Acceptor>> {
    if settings.mode == Mode::Disabled {
        return Ok(None);
    }
    let mut files = Vec::new();
    files.extend(settings.server_certificate.clone());
    files.extend(settings.server_key.clone());
    files.extend(settings.client_authorities.clone());
    let kept = settings.clone();
    Ok(Some(Acceptor {
        is_enforcing: settings.mode == Mode::Enforcing,
        config: Reloading::new(files, move || config(&kept))?,
    }))
}

fn config(settings: &TlsSettings) -> io::Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(client_verifier(settings)?);
    if let Some(identity) = settings.server_identity() {
        return Ok(builder.with_cert_resolver(Arc::new(identity.load()?)));
    }
    // Apache's clients trust any certificate by default, and count on a server having one.
    let made =
        rcgen::generate_simple_self_signed(["localhost".into()]).map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    builder
        .with_single_cert(vec![made.cert.into()], key.into())
        .map_err(io::Error::other)
}

fn client_verifier(settings: &TlsSettings) -> io::Result<Arc<dyn ClientCertVerifier>> {
    let authorities = match &settings.client_authorities {
        Some(path) if settings.client_auth != ClientAuth::Never => pem::authorities(path)?,
        _ => return Ok(WebPkiClientVerifier::no_client_auth()),
    };
    let mut builder = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider());
    if settings.client_auth == ClientAuth::Optional {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(io::Error::other)
}
