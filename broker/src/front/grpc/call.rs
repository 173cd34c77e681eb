//! What a handler is given beside its request.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use hyper::http::request::Parts;
use retrorocket_core::Core;
use retrorocket_core::settings::BrokerSettings;
use retrorocket_service::accounts::Rights;
use tokio::time::Instant;

use super::Front;
use super::allowance::Charge;
use super::call_set::in_turn;
use super::connection::Connection;
use super::proto::Status;

/// About what an open call takes, with its headers, a short request and a short reply.
const CALL_BYTES: usize = 12 << 10;

/// The settings are those of the moment at which the call arrived.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) connection: Arc<Connection>,
    pub(super) head: Parts,
    pub(super) settings: Arc<BrokerSettings>,
    /// There are none if the caller is let in only because refusals are just reported.
    pub(super) rights: Option<Rights>,
    /// The parts of the reply share this, since they may outlast the call's task.
    pub(super) charge: Arc<Charge>,
    arrived: Instant,
}

impl Call {
    pub(super) fn open(connection: Arc<Connection>, head: Parts) -> Result<Self, Status> {
        Ok(Self {
            charge: connection.allowance.charge(CALL_BYTES)?.into(),
            settings: connection.front.shared.core.settings.get(),
            connection,
            head,
            rights: None,
            arrived: Instant::now(),
        })
    }

    pub(super) fn front(&self) -> &Arc<Front> {
        &self.connection.front
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.front().shared.core
    }

    pub(super) fn is_fifo(&self, group: &str) -> bool {
        let config = self.core().state.groups.get(group);
        config.is_some_and(|config| config.consume_message_orderly)
    }

    /// The last part of the call's path.
    pub(super) fn name(&self) -> &str {
        self.head.uri.path().rsplit('/').next().unwrap_or_default()
    }

    /// A missing header is empty.
    pub(super) fn header(&self, name: &str) -> Cow<'_, str> {
        let value = self.head.headers.get(name);
        String::from_utf8_lossy(value.map_or(&[], |value| value.as_bytes()))
    }

    /// How much longer the caller waits, if it has said so.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let timeout = parse_timeout(&self.header("grpc-timeout"))?;
        Some(timeout.saturating_sub(self.arrived.elapsed()))
    }

    /// Runs work that may wait for the disk, once it is this call's turn for a thread.
    pub(super) async fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        in_turn(&self.front().shared.slots.clients, work).await
    }
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}
