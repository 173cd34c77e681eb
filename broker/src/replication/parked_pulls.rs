//! A follower's copying of its master's parked pulls, in either mode. The master holds each request
//! until it has news.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::consume::{ClockReading, LostPulls};
use retrorocket_core::table::{Cursor, Page};
use retrorocket_remoting::code::{NO_PERMISSION, NOT_SUPPORTED};
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::GetParkedPulls;
use retrorocket_service::clock::monotonic_now;
use tokio::time::sleep;

/// The master answers within a second.
const TIMEOUT: Duration = Duration::from_millis(2500);
/// This bounds what busy consumers cost. A pull that is parked meanwhile is not yet safe.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Malformed(#[from] io::Error),
}

pub(super) struct PullCopier {
    pub(super) lost_pulls: Arc<LostPulls>,
    pub(super) network: Network,
}

impl PullCopier {
    pub(super) async fn copy_for_ever(&self, master: &str) -> Infallible {
        loop {
            // The stream of the log reports a master that cannot be reached.
            let Err(_) = self.copy(master, || ()).await;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// `on_answer` is called each time that the master has answered.
    pub(super) async fn copy(
        &self,
        master: &str,
        on_answer: impl Fn(),
    ) -> Result<Infallible, CopyError> {
        let pool = Pool::on(&self.network);
        let peer = pool.peer(master).await?;
        let mut cursor = Cursor::default();
        loop {
            let asked = monotonic_now();
            let request = GetParkedPulls {
                body: serde_json::to_vec(&cursor).map_err(io::Error::from)?,
            };
            let reply = match peer.call(&request, TIMEOUT).await {
                // A Java master, for one, refuses until another program has taken its place.
                Err(CallError::Refused(refusal))
                    if [NOT_SUPPORTED, NO_PERMISSION].contains(&refusal.code) =>
                {
                    peer.closed().await;
                    return Err(CallError::Refused(refusal).into());
                }
                result => result?,
            };
            on_answer();
            if !reply.body.is_empty() {
                let page = Page::decode(&reply.body)?;
                let reading = ClockReading {
                    local: asked,
                    masters_micros: reply.asked_at_micros as u64,
                };
                self.lost_pulls.apply(&page, reading)?;
                cursor = page.next();
            }
            if monotonic_now() < asked + MIN_INTERVAL {
                sleep(MIN_INTERVAL).await;
            }
        }
    }
}
