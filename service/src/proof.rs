//! Showing knowledge of a secret in a way that cannot be replayed.
//!
//! A server sends a random challenge at the start of a connection. The caller answers with what it
//! claims to be, and an HMAC-SHA256 of both.

use std::io;
use std::net::SocketAddr;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::credentials::Secret;

/// This keeps a response from being good for any other use of the same secret.
const PURPOSE: &[u8] = b"retrorocket proof 1\0";

pub type Challenge = [u8; 16];
pub type Response = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim {
    /// A server of the cluster.
    Server,
    /// A server that passes on the requests of the client at this address, and wants no more
    /// rights than that client has.
    RelayOf(SocketAddr),
    /// The owner of the account with this key.
    Account(String),
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(bytes)
}

fn key_of(secret: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.reveal().as_bytes())
}

/// `claim` is in the form in which it travels.
pub fn respond(secret: &Secret, challenge: &Challenge, claim: &[u8]) -> Response {
    let tag = hmac::sign(&key_of(secret), &[PURPOSE, challenge, claim].concat());
    tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// What a caller has answered. It means nothing until it is [checked](Self::is_made_with).
#[derive(Clone, Debug)]
pub struct Proof {
    pub claim: Claim,
    covered: Vec<u8>,
    response: Response,
}

impl Proof {
    pub fn read(challenge: &Challenge, claim: &[u8], response: Response) -> io::Result<Self> {
        Ok(Self {
            claim: serde_json::from_slice(claim)?,
            covered: [PURPOSE, challenge, claim].concat(),
            response,
        })
    }

    pub fn is_made_with(&self, secret: &Secret) -> bool {
        hmac::verify(&key_of(secret), &self.covered, &self.response).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIM: &[u8] = br#""server""#;

    #[test]
    fn a_response_is_good_only_for_its_secret_challenge_and_claim() {
        let secret = Secret::new("one secret");
        let challenge = random().unwrap();
        let response = respond(&secret, &challenge, CLAIM);
        let proof = |challenge, claim| Proof::read(challenge, claim, response).unwrap();

        assert!(proof(&challenge, CLAIM).is_made_with(&secret));
        assert!(!proof(&challenge, CLAIM).is_made_with(&Secret::new("another")));
        assert!(!proof(&[0; 16], CLAIM).is_made_with(&secret));
        assert!(!proof(&challenge, br#"{"account":"admin"}"#).is_made_with(&secret));
    }
}
