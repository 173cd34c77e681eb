//! What a caller knows in order to show who it is.

use std::fmt;
use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha1::Sha1;

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    pub const HIDDEN: &str = "******";

    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(Self::HIDDEN)
    }
}

/// The hash of Apache's signature.
pub type Signer = Hmac<Sha1>;

/// An account's key and secret.
#[derive(Clone)]
pub struct Credentials {
    pub access_key: Arc<str>,
    secret: Secret,
    /// Keying takes as long as signing a short request, so it is done once.
    keyed: Signer,
}

impl Credentials {
    pub fn new(access_key: &str, secret: Secret) -> Self {
        Self {
            access_key: access_key.into(),
            keyed: Signer::new_from_slice(secret.reveal().as_bytes())
                .expect("HMAC takes a key of any length"),
            secret,
        }
    }

    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    #[inline]
    pub fn signer(&self) -> Signer {
        self.keyed.clone()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.access_key.fmt(out)
    }
}
