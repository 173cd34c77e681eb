//! The exchange by which a caller proves itself, before its first frame and inside TLS if there is any.
//!
//! | From | Bytes |
//! |---|---|
//! | The caller | 0xC1, with which no frame, log offset or other protocol starts |
//! | The server | The challenge, 16 bytes |
//! | The caller | The response, 32 bytes; the claim's length, 2 bytes; the claim, in JSON |
//!
//! A server that does not know the exchange waits for a second byte, and so stays silent.

use std::io;
use std::time::Duration;

use retrorocket_service::credentials::Secret;
use retrorocket_service::proof::{self, Challenge, Claim, Proof, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::socket::Socket;

pub(super) const FIRST_BYTE: u8 = 0xC1;
const MAX_CLAIM_BYTES: usize = 1024;
const WAIT_FOR_CHALLENGE: Duration = Duration::from_secs(1);
const WAIT_FOR_RESPONSE: Duration = Duration::from_secs(5);

/// Who a caller is, and the secret that shows it.
#[derive(Clone)]
pub(super) struct Prover {
    pub(super) claim: Claim,
    pub(super) secret: Secret,
}

impl Prover {
    /// Returns false if the server sends no challenge. The connection is then of no further use.
    pub(super) async fn prove(&self, socket: &mut Socket) -> io::Result<bool> {
        socket.write_u8(FIRST_BYTE).await?;
        let mut challenge = Challenge::default();
        let Ok(read) = timeout(WAIT_FOR_CHALLENGE, socket.read_exact(&mut challenge)).await else {
            return Ok(false);
        };
        read?;
        let claim = serde_json::to_vec(&self.claim)?;
        let response = proof::respond(&self.secret, &challenge, &claim);
        let length = (claim.len() as u16).to_be_bytes();
        let answer = [&response[..], &length, &claim].concat();
        socket.write_all(&answer).await?;
        Ok(true)
    }
}

/// The server's part, for a caller whose first byte has asked for it.
pub(super) async fn challenge(socket: &mut Socket) -> io::Result<Proof> {
    let exchange = async {
        socket.read_u8().await?;
        let challenge: Challenge = proof::random()?;
        socket.write_all(&challenge).await?;
        let mut response = Response::default();
        socket.read_exact(&mut response).await?;
        let length = usize::from(socket.read_u16().await?);
        if length > MAX_CLAIM_BYTES {
            return Err(io::Error::other("the peer's proof is too long"));
        }
        let mut claim = vec![0; length];
        socket.read_exact(&mut claim).await?;
        Proof::read(&challenge, &claim, response)
    };
    timeout(WAIT_FOR_RESPONSE, exchange).await?
}
