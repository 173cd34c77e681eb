//! Staying registered with one name server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::{KeepAlive, Registered};
use retrorocket_service::tasks::blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::registrar::Registrar;

const REGISTER_INTERVAL: Duration = Duration::from_secs(30);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
const UNREGISTER_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct NameServerLink {
    registrar: Arc<Registrar>,
    address: String,
    pool: Pool,
    /// The broker's start waits until this is dropped.
    first_try: Option<TaskTrackerToken>,
}

impl NameServerLink {
    pub(super) fn new(
        registrar: Arc<Registrar>,
        address: String,
        first_try: TaskTrackerToken,
    ) -> Self {
        Self {
            pool: Pool::on(&registrar.network),
            registrar,
            address,
            first_try: Some(first_try),
        }
    }

    /// Registers until `stop` is cancelled, and then unregisters.
    pub(super) async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.register_for_ever()).await;
        self.registrar.forget(&self.address);
        if let Some(peer) = self.pool.open_peer(&self.address)
            && let Some(request) = self.registrar.unregistration()
        {
            // If this fails, the name server drops the broker when the connection closes.
            _ = peer.call(&request, UNREGISTER_TIMEOUT).await;
        }
    }

    async fn register_for_ever(&mut self) -> Infallible {
        let mut last_error = String::new();
        loop {
            let Err(error) = self.stay_registered().await;
            self.registrar.forget(&self.address);
            if error.to_string() != last_error {
                last_error = error.to_string();
                tracing::warn!(
                    name_server = self.address,
                    %error,
                    "not registered with a name server"
                );
            }
            self.first_try = None;
            // News, such as an election, is worth another attempt at once.
            _ = timeout(RETRY_PAUSE, self.registrar.watch_changes().changed()).await;
        }
    }

    async fn stay_registered(&mut self) -> Result<Infallible, CallError> {
        let peer = self.pool.peer(&self.address).await?;
        let mut changes = self.registrar.watch_changes();
        let mut is_news = true;
        loop {
            changes.mark_unchanged();
            let Some(exchange) =
                blocking(|| self.registrar.register(&self.address, &peer, TIMEOUT))
            else {
                self.first_try = None;
                _ = changes.changed().await;
                continue;
            };
            let (_, reply) = exchange.finish().await?;
            self.registrar.take_reply(&reply);
            let is_starting = self.first_try.take().is_some();
            if is_news && !is_starting {
                tracing::info!(name_server = self.address, "registered with a name server");
            }
            is_news = false;

            let has_lease = reply.leased == Some(true);
            tokio::select! {
                Err(error) = self.renew_for_ever(), if has_lease => return Err(error),
                () = peer.closed() => return Err(CallError::Closed),
                _ = changes.changed() => {}
                () = sleep(self.time_to_next_registration(&reply)) => {}
            }
        }
    }

    /// From a Java name server, a slave can learn of its master only by registering.
    fn time_to_next_registration(&self, reply: &Registered) -> Duration {
        let lacks_master = !self.registrar.role.get().is_leader() && reply.master_address.is_none();
        if lacks_master && reply.leased.is_none() {
            RENEW_INTERVAL
        } else {
            REGISTER_INTERVAL
        }
    }

    async fn renew_for_ever(&self) -> Result<Infallible, CallError> {
        let request = KeepAlive {
            address: self.registrar.settings.get().address(),
        };
        loop {
            sleep(RENEW_INTERVAL).await;
            let reply = self
                .pool
                .call_or_hang_up(&self.address, &request, TIMEOUT)
                .await?;
            self.registrar.take_reply(&reply);
        }
    }
}
