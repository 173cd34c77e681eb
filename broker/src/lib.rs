//! The broker: topics, groups, offsets, held pulls, locks, delay, transactions and replication, around the store.
//!
//! Each feature is a module of functions over `Broker`. None holds its lock while calling into another.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod admin;
mod catalog;
mod clients;
mod deferred;
mod delay;
mod failover;
mod filters;
mod groups;
mod lifecycle;
mod locks;
mod lookup;
mod metrics;
mod offsets;
mod pull;
mod registration;
mod replication;
mod restart;
mod retry;
mod send;
mod session;
mod settings;
mod stats;
mod topics;
mod transactions;

use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub use lifecycle::{RunningBroker, check_metadata, settle_metadata};
pub use metrics::Monitor;
use parking_lot::{Mutex, RwLock};
use retrorocket_remoting::bodies::{DataVersion, GroupConfig, MessageQueue, TopicConfig};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_store::{AppendError, Store};
pub use settings::BrokerSettings;

/// What connections and background tasks share.
struct Broker {
    settings: RwLock<Arc<BrokerSettings>>,
    /// The file that request 25 edits, and how often it has.
    settings_file: Mutex<(Option<PathBuf>, DataVersion)>,
    name: String,
    /// The host in message ids.
    host: SocketAddrV4,
    memory_bytes: u64,
    store: Arc<Store>,
    topics: catalog::Catalog<TopicConfig>,
    groups: catalog::Catalog<GroupConfig>,
    offsets: offsets::Offsets,
    clients: Mutex<clients::Clients>,
    locks: Mutex<locks::Locks>,
    delay: delay::Progress,
    filters: filters::Filters,
    stats: Mutex<stats::Stats>,
    registration: registration::Registration,
    replication: replication::Replication,
    failover: Option<failover::Failover>,
    /// Its file does not call it a slave.
    may_found: bool,
    grace: restart::Grace,
    held_pulls: AtomicUsize,
    disk_readers: pull::DiskReaders,
    /// The last damage that a pull ran into. Only a repair, with the broker stopped, ends it.
    damage: Mutex<Option<String>>,
    /// Requests that run off their connection's task. A stop waits for them.
    deferred_work: tokio_util::task::TaskTracker,
    stopping: AtomicBool,
    ignored_credentials: std::sync::Once,
    /// Connections that hold pulls, to be woken when the broker stops.
    holders: Mutex<foldhash::HashMap<u64, std::task::Waker>>,
}

impl Broker {
    fn settings(&self) -> Arc<BrokerSettings> {
        self.settings.read().clone()
    }

    #[inline]
    fn is_slave(&self) -> bool {
        self.failover
            .as_ref()
            .map_or(self.store.config().is_replica, |failover| {
                failover.epoch() == 0
            })
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    fn message_queue(&self, topic: &str, queue_id: i32) -> MessageQueue {
        MessageQueue::new(topic, &self.name, queue_id)
    }

    /// The distance from the log's end beyond which messages are taken to have left memory.
    fn old_after(&self, settings: &BrokerSettings) -> u64 {
        (self.memory_bytes / 100).saturating_mul(settings.old_after_percent.into())
    }

    /// Why this broker stores no new messages just now.
    fn refuse_writes(&self) -> Result<(), Refusal> {
        let reason = match () {
            () if self.is_slave() => "this broker is a slave; send to its master",
            () if self.is_stopping() => "this broker is stopping",
            () => return Ok(()),
        };
        Err(append_refusal(AppendError::Unavailable(reason.into())))
    }
}

/// The remarks start as the original's do, since users search for them.
fn append_refusal(error: AppendError) -> Refusal {
    match error {
        AppendError::Illegal(cause) => illegal(cause),
        AppendError::Unavailable(cause) => Refusal::new(
            code::SERVICE_NOT_AVAILABLE,
            format!("service not available now, {cause}"),
        ),
        AppendError::Decided => Refusal::system(error),
    }
}

fn illegal(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        code::MESSAGE_ILLEGAL,
        format!("the message is illegal, {cause}"),
    )
}

fn not_offered(code: i32, feature: &str) -> Refusal {
    Refusal::new(code, format!("Retrorocket does not offer {feature}"))
}
