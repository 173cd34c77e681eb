//! The slave's end of the stream.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_core::settings::LiveSettings;
use retrorocket_message::LogOffset;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::GetRuntimeInfo;
use retrorocket_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::registration::KnownMaster;
use crate::replication::health::Health;
use crate::replication::log_receiver::{LogReceiver, ReceiveError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A read ends after this long, so that reports and the master's silence are seen to.
const MAX_READ_WAIT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
enum FollowError {
    #[error("the master closed the connection; if it refuses this slave, its log says why")]
    Closed,
    #[error("the master is silent")]
    Silent,
    #[error("cannot ask {address} where its log starts: {cause}")]
    UnknownStart { address: String, cause: CallError },
    #[error(transparent)]
    Receive(#[from] ReceiveError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct LogFollower {
    pub(super) store: Arc<Store>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) known_master: Arc<KnownMaster>,
    pub(super) health: Arc<Health>,
    pub(super) network: Network,
}

impl LogFollower {
    pub(super) async fn follow_for_ever(self: Arc<Self>) -> Infallible {
        loop {
            let settings = self.settings.get();
            let master = self.known_master.get();
            let trouble = match settings.fixed_master.clone().or(master.stream) {
                Some(address) => {
                    let Err(error) = self.follow(&address, master.requests.as_deref()).await;
                    format!("not replicating from {address}: {error}")
                }
                None => format!(
                    "not replicating: no name server knows a master of {}",
                    settings.name
                ),
            };
            self.health.end_following();
            self.health.set_trouble(trouble);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow(
        &self,
        address: &str,
        request_address: Option<&str>,
    ) -> Result<Infallible, FollowError> {
        let mut receiver = LogReceiver::new(&self.store)?;
        if let Some(request_address) = request_address
            && self.store.log().is_empty()
        {
            receiver.ask_for_all(log_range_of(&self.network, request_address).await?);
        }
        let connected = timeout(CONNECT_TIMEOUT, self.network.connect(address)).await;
        let mut socket = connected.map_err(|_| FollowError::Silent)??.socket;

        let mut input = Vec::new();
        let mut reported = None;
        let mut reported_at = Instant::now();
        let mut heard_at = Instant::now();
        loop {
            let settings = self.settings.get();
            let report = receiver.report();
            if reported != Some(report) || reported_at.elapsed() >= settings.replication_heartbeat {
                let written =
                    timeout(settings.replication_timeout, socket.write_u64(report.get())).await;
                written.map_err(|_| FollowError::Silent)??;
                reported = Some(report);
                reported_at = Instant::now();
            }

            input.reserve(READ_BYTES);
            match timeout(
                settings.replication_heartbeat.min(MAX_READ_WAIT),
                socket.read_buf(&mut input),
            )
            .await
            {
                Ok(Ok(0)) => return Err(FollowError::Closed),
                Ok(Ok(_)) => heard_at = Instant::now(),
                Ok(Err(error)) => return Err(error.into()),
                Err(_) if heard_at.elapsed() > settings.replication_timeout => {
                    return Err(FollowError::Silent);
                }
                Err(_) => {}
            }
            let taken = receiver.receive(&input)?;
            receiver.store_whole_records()?;
            input.drain(..taken);
            if receiver.is_confirmed() && self.health.begin_following() {
                tracing::info!(master = address, "replicating");
            }
        }
    }
}

async fn log_range_of(network: &Network, master: &str) -> Result<Range<LogOffset>, FollowError> {
    let info = Pool::on(network)
        .call(master, &GetRuntimeInfo {}, CONNECT_TIMEOUT)
        .await;
    let info = info.map_err(|cause| FollowError::UnknownStart {
        address: master.into(),
        cause,
    })?;
    let offset = |key: &str| {
        let number = info.table.get(key).and_then(|text| text.parse().ok());
        LogOffset::new(number.unwrap_or(0))
    };
    Ok(offset("commitLogMinOffset")..offset("commitLogMaxOffset"))
}
