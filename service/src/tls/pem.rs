//! Reading certificates and keys. Every error names its file.

use std::fmt::Display;
use std::io;
use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::{Identity, provider};
use crate::credentials::Secret;
use crate::files::read_text;

const ENCRYPTED_KEY_START: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
const CONVERT: &str = "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW`";

fn bad_file(path: &Path, problem: impl Display) -> io::Error {
    let text = format!("{}: {problem}", path.display());
    io::Error::new(io::ErrorKind::InvalidData, text)
}

pub(super) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let text = read_text(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    match found {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(bad_file(path, "this is not a certificate in PEM form")),
    }
}

pub(super) fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        let added = store.add(certificate);
        added.map_err(|error| bad_file(path, error))?;
    }
    Ok(store)
}

fn private_key(path: &Path, password: Option<&Secret>) -> io::Result<PrivateKeyDer<'static>> {
    let text = read_text(path)?;
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        let problem = format_args!("the key is encrypted in OpenSSL's old form; {CONVERT}");
        return Err(bad_file(path, problem));
    }
    let Some(start) = text.find(ENCRYPTED_KEY_START) else {
        return PrivateKeyDer::from_pem_slice(text.as_bytes())
            .map_err(|_| bad_file(path, "this is not a private key in PEM form"));
    };
    let password =
        password.ok_or_else(|| bad_file(path, "the key is encrypted, and needs its password"))?;
    let section = pem::parse(&text[start..]).map_err(|error| bad_file(path, error))?;
    let encrypted = pkcs8::EncryptedPrivateKeyInfo::try_from(section.contents())
        .map_err(|_| bad_file(path, format_args!("its cipher is not offered; {CONVERT}")))?;
    let plain = encrypted
        .decrypt(password.reveal())
        .map_err(|_| bad_file(path, "the password does not open this key"))?;
    Ok(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
}

impl Identity {
    pub(super) fn load(&self) -> io::Result<SingleCertAndKey> {
        let chain = certificates(&self.certificate)?;
        let key = private_key(&self.key, self.password.as_ref())?;
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            let problem = "the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";
            bad_file(&self.key, problem)
        })?;
        // The library's own check refuses X.509 version 1, which is what Apache's guide makes.
        if let Some(public) = key.public_key()
            && memchr::memmem::find(&chain[0], &public).is_none()
        {
            let certificate = self.certificate.display();
            let problem = format_args!("this is not the key of the certificate {certificate}");
            return Err(bad_file(&self.key, problem));
        }
        Ok(CertifiedKey::new(chain, key).into())
    }
}
