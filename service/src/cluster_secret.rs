//! The secret by which a cluster's servers know each other, and with which they seal what they store
//! and replicate of accounts.

use std::io;
use std::path::Path;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};

use crate::credentials::Secret;
use crate::files::read_text;
use crate::proof::{self, Proof};

/// Whoever has seen one proof can try guesses at leisure.
const MIN_CHARACTERS: usize = 16;
const SEALING_SALT: &[u8] = b"retrorocket seal 1";

/// The first secret is used, and all are accepted. So a cluster can change its secret one server at a
/// time.
#[derive(Clone, Debug)]
pub struct ClusterSecret(Vec<Secret>);

impl ClusterSecret {
    /// The file has one secret on each line. Blank lines and those that start with `#` are left out.
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = read_text(path)?;
        let lines = text.lines().map(str::trim);
        let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
        if lines.is_empty() || lines.iter().any(|line| line.len() < MIN_CHARACTERS) {
            return Err(io::Error::other(format!(
                "{}: a secret needs {MIN_CHARACTERS} characters or more, as from `openssl rand -hex \
                 32`",
                path.display()
            )));
        }
        Ok(Self(lines.into_iter().map(Secret::new).collect()))
    }

    pub fn random() -> io::Result<Self> {
        let text = hex::encode(proof::random::<32>()?);
        Ok(Self(vec![Secret::new(&text)]))
    }

    pub fn current(&self) -> &Secret {
        &self.0[0]
    }

    pub fn has_made(&self, proof: &Proof) -> bool {
        self.0.iter().any(|secret| proof.is_made_with(secret))
    }

    /// Encrypts `plain`. It opens only under the same `name`.
    pub fn seal(&self, name: &str, mut plain: Vec<u8>) -> io::Result<String> {
        let nonce = proof::random::<NONCE_LEN>()?;
        let unique = Nonce::assume_unique_for_key(nonce);
        sealing_key(self.current())
            .seal_in_place_append_tag(unique, Aad::from(name), &mut plain)
            .map_err(|_| io::Error::other("this is too long to be sealed"))?;
        Ok(hex::encode([&nonce[..], &plain].concat()))
    }

    pub fn open(&self, name: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut secrets = self.0.iter();
        secrets.find_map(|secret| open_with(secret, name, sealed))
    }

    pub fn is_sealed_with_current(&self, name: &str, sealed: &str) -> bool {
        open_with(self.current(), name, sealed).is_some()
    }
}

fn sealing_key(secret: &Secret) -> LessSafeKey {
    let extracted = Salt::new(HKDF_SHA256, SEALING_SALT).extract(secret.reveal().as_bytes());
    let expanded = extracted.expand(&[], &CHACHA20_POLY1305);
    LessSafeKey::new(UnboundKey::from(
        expanded.expect("one key is within the limit of HKDF"),
    ))
}

fn open_with(secret: &Secret, name: &str, sealed: &str) -> Option<Vec<u8>> {
    let mut bytes = hex::decode(sealed).ok()?;
    let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    let opened = sealing_key(secret).open_in_place(nonce, Aad::from(name), rest);
    opened.ok().map(|plain| plain.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_with_its_secret_and_name() {
        let old = ClusterSecret::random().unwrap();
        let new = ClusterSecret::random().unwrap();
        let both = ClusterSecret([&new.0[..], &old.0].concat());
        let sealed = old.seal("a", b"plain".to_vec()).unwrap();

        assert_eq!(both.open("a", &sealed).unwrap(), b"plain");
        assert!(!both.is_sealed_with_current("a", &sealed));
        assert_eq!(both.open("b", &sealed), None);
        assert_eq!(new.open("a", &sealed), None);
    }
}
