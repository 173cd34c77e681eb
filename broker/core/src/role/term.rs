//! One time of being the master, and the waits for durability within it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_failover::{Position, Verdict};
use retrorocket_message::{Epoch, LogOffset};
use retrorocket_service::tasks::{Task, abort_all};
use retrorocket_service::wake::{Alarm, Watch};
use retrorocket_store::{FlushPolicy, Store};

use super::in_sync::InSync;
use super::pauses::Pauses;
use super::slaves::Slaves;
use crate::settings::BrokerSettings;

/// How long a change other than a send waits for the disk and the other replicas.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// Who must hold a message before it is acknowledged.
pub enum Quorum {
    /// `ASYNC_MASTER`
    Alone,
    /// `SYNC_MASTER`
    AnySlave(Arc<Slaves>),
    /// Failover
    InSync(Arc<InSync>),
}

/// What a request has written, and wants to be sure of before it is answered.
#[derive(Clone, Copy)]
pub enum Written {
    /// Producers' messages, up to this log offset.
    Messages(LogOffset),
    /// A record that the broker made, such as a retry, and perhaps a table's entries.
    Record,
    /// A record that takes a producer's message back. Any replica that has the message needs it.
    Recall,
    /// Only tables' entries. A table saves what it promises before it returns.
    Tables,
}

/// How safe a write turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// It is as safe as the broker is configured to make it.
    Confirmed,
    /// There is no replica to wait for.
    SingleCopy,
    DiskTimeout,
    ReplicaTimeout,
    /// The term ended first, so the write may or may not survive.
    Deposed,
}

/// What a wait needs of other brokers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Replicas {
    NotNeeded,
    /// Some are needed, but none was near enough to wait for.
    Absent,
    Awaited,
}

/// A write that is not yet safe. It is a small record, and takes no thread or task.
#[derive(Clone, Copy)]
pub struct Wait {
    position: Position,
    needs_disk: bool,
    replicas: Replicas,
    pub began: Instant,
    pub deadline: Instant,
}

/// One task's interest in the events that end waits.
#[derive(Default)]
pub struct DurabilityWatch {
    disk: Watch,
    replicas: Watch,
}

impl DurabilityWatch {
    pub fn disarm(&mut self) {
        self.disk.disarm();
        self.replicas.disarm();
    }
}

/// A master without failover has one term, which never ends.
pub struct Term {
    epoch: Epoch,
    quorum: Quorum,
    store: Arc<Store>,
    /// The work that only a master does, such as delivering delayed messages.
    duties: Mutex<Vec<Task>>,
    pub pauses: Pauses,
}

impl Term {
    pub(crate) fn new(quorum: Quorum, store: Arc<Store>) -> Self {
        Self {
            epoch: quorum.epoch(),
            quorum,
            store,
            duties: Mutex::default(),
            pauses: Pauses::default(),
        }
    }

    /// The store takes a write only with the epoch that it leads.
    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The epoch, if this master was elected.
    #[inline]
    pub fn election(&self) -> Option<Epoch> {
        matches!(self.quorum, Quorum::InSync(_)).then_some(self.epoch)
    }

    pub(super) fn waits_for_replicas(&self) -> bool {
        !matches!(self.quorum, Quorum::Alone)
    }

    /// Whether a sender may do without the wait, with `WAIT=false`. Failover promises every
    /// acknowledged message, so it never allows that.
    #[inline]
    pub fn lets_senders_skip_wait(&self) -> bool {
        !matches!(self.quorum, Quorum::InSync(_))
    }

    /// Why sends are not being confirmed, if that is for want of a slave.
    pub(crate) fn finding(&self) -> Option<&'static str> {
        match &self.quorum {
            Quorum::AnySlave(slaves) if slaves.count() == 0 => Some(
                "this SYNC_MASTER has no slave connected, so sends are answered \
                 SLAVE_NOT_AVAILABLE",
            ),
            _ => None,
        }
    }

    /// Under failover, the epoch in which the record at `log_offset` was stored.
    pub(crate) fn elected_epoch_at(&self, log_offset: LogOffset) -> Option<Epoch> {
        match &self.quorum {
            Quorum::InSync(in_sync) => Some(in_sync.history().epoch_at(log_offset)),
            Quorum::Alone | Quorum::AnySlave(_) => None,
        }
    }

    fn now(&self) -> Instant {
        self.store.config().clock.now()
    }

    #[inline]
    fn syncs_before_reply(&self) -> bool {
        self.store.config().flush == FlushPolicy::BeforeVisible
    }

    /// Returns none if the request may be answered at once. Otherwise ask
    /// [`durability`](Self::durability).
    #[inline]
    pub fn begin_wait(&self, written: Written, settings: &BrokerSettings) -> Option<Wait> {
        let log_end = match written {
            Written::Messages(end) => end,
            Written::Record | Written::Recall | Written::Tables => self.store.log().end(),
        };
        let mut position = Position { log_end, serial: 0 };
        let replicas = match (&self.quorum, written) {
            (Quorum::AnySlave(slaves), Written::Messages(end)) => {
                let has_slave = slaves.is_any_within(settings.max_slave_lag.into(), end);
                if has_slave {
                    Replicas::Awaited
                } else {
                    Replicas::Absent
                }
            }
            (Quorum::AnySlave(_), Written::Recall) => Replicas::Awaited,
            (Quorum::Alone | Quorum::AnySlave(_), _) => Replicas::NotNeeded,
            (Quorum::InSync(_), Written::Messages(_)) => Replicas::Awaited,
            (Quorum::InSync(in_sync), Written::Record | Written::Recall | Written::Tables) => {
                position = in_sync.request_confirmation();
                Replicas::Awaited
            }
        };
        let needs_disk = self.syncs_before_reply() && !matches!(written, Written::Tables);
        if !needs_disk && replicas == Replicas::NotNeeded {
            return None;
        }
        let timeout = match written {
            Written::Messages(_) => settings.durability_timeout,
            Written::Record | Written::Recall | Written::Tables => CHANGE_TIMEOUT,
        };
        let began = self.now();
        Some(Wait {
            position,
            needs_disk,
            replicas,
            began,
            deadline: began + timeout,
        })
    }

    /// The outcome of a wait, once there is one. Every wait of every mode ends here.
    pub fn durability(&self, wait: &Wait, now: Instant) -> Option<Durability> {
        let Some(verdict) = self.verdict(wait) else {
            return Some(Durability::Deposed);
        };
        let is_late = now >= wait.deadline;
        // The outcomes about replicas would let the sender believe that the disk has the message.
        if wait.needs_disk && self.store.log().synced_end() < wait.position.log_end {
            return (is_late || self.store.has_failed()).then_some(Durability::DiskTimeout);
        }
        match verdict {
            Verdict::Replicated => Some(Durability::Confirmed),
            Verdict::SingleCopy => Some(Durability::SingleCopy),
            Verdict::Pending => is_late.then_some(Durability::ReplicaTimeout),
        }
    }

    /// Returns none if the term ended before the replicas had the write.
    fn verdict(&self, wait: &Wait) -> Option<Verdict> {
        match (&self.quorum, wait.replicas) {
            (Quorum::Alone, _) | (_, Replicas::NotNeeded) => Some(Verdict::Replicated),
            (Quorum::InSync(in_sync), _) => in_sync.verdict(wait.position),
            (Quorum::AnySlave(slaves), _) if slaves.acknowledged() >= wait.position.log_end => {
                Some(Verdict::Replicated)
            }
            (Quorum::AnySlave(_), Replicas::Absent) => Some(Verdict::SingleCopy),
            (Quorum::AnySlave(_), Replicas::Awaited) => Some(Verdict::Pending),
        }
    }

    /// Has the task woken when a wait may have ended. Call this before asking for the outcome.
    pub fn watch(&self, watch: &mut DurabilityWatch, cx: &mut Context<'_>) {
        if self.syncs_before_reply() {
            watch.disk.arm(self.store.log().on_sync(), cx);
        }
        match &self.quorum {
            Quorum::Alone => {}
            Quorum::AnySlave(slaves) => watch.replicas.arm(slaves.on_report(), cx),
            Quorum::InSync(in_sync) => watch.replicas.arm(in_sync.on_verdict(), cx),
        }
    }

    /// Waits for the outcome.
    pub async fn finish_wait(&self, wait: Wait) -> Durability {
        let mut watch = DurabilityWatch::default();
        let mut alarm = Alarm::default();
        std::future::poll_fn(|cx| {
            self.watch(&mut watch, cx);
            alarm.wake_by(wait.deadline, cx);
            self.durability(&wait, self.now())
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) fn add_duty(&self, task: Task) {
        self.duties.lock().push(task);
    }

    /// Returns once no duty runs any more.
    pub async fn stop_duties(&self) {
        let duties = std::mem::take(&mut *self.duties.lock());
        abort_all(duties).await;
    }

    /// Answers those who still wait.
    pub(crate) fn end(&self) {
        if let Quorum::InSync(in_sync) = &self.quorum {
            in_sync.end();
        }
    }
}

impl Quorum {
    pub(crate) fn epoch(&self) -> Epoch {
        match self {
            Self::Alone | Self::AnySlave(_) => Epoch::ZERO,
            Self::InSync(in_sync) => in_sync.epoch(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::testing::TestCore;

    const SEND_TIMEOUT: Duration = Duration::from_secs(5);

    fn slave() -> SocketAddr {
        "127.0.0.1:1".parse().unwrap()
    }

    fn send_and_wait(core: &TestCore) -> Option<Wait> {
        core.send("body").unwrap();
        core.term().begin_wait(
            Written::Messages(core.store.log().end()),
            &core.settings.get(),
        )
    }

    fn outcome(core: &TestCore, wait: &Wait) -> Option<Durability> {
        core.term().durability(wait, core.time.clock().now())
    }

    #[test]
    fn a_lone_master_that_flushes_in_the_background_waits_for_nothing() {
        assert!(send_and_wait(&TestCore::master("")).is_none());
    }

    #[test]
    fn a_sync_master_waits_for_a_slave_to_acknowledge_and_not_merely_to_report() {
        let core = TestCore::master("brokerRole=SYNC_MASTER");
        core.slaves.report(slave(), LogOffset::ZERO);
        let wait = send_and_wait(&core).unwrap();
        core.slaves.report(slave(), core.store.log().end());
        assert_eq!(outcome(&core, &wait), None);
        core.slaves.acknowledge(slave(), core.store.log().end());
        assert_eq!(outcome(&core, &wait), Some(Durability::Confirmed));
    }

    #[test]
    fn a_silent_slave_is_a_timeout() {
        let core = TestCore::master("brokerRole=SYNC_MASTER");
        core.slaves.report(slave(), LogOffset::ZERO);
        let wait = send_and_wait(&core).unwrap();
        core.time.advance(SEND_TIMEOUT);
        assert_eq!(outcome(&core, &wait), Some(Durability::ReplicaTimeout));
    }

    #[test]
    fn a_missing_slave_is_reported_only_once_the_disk_has_the_message() {
        let core = TestCore::master("brokerRole=SYNC_MASTER\nflushDiskType=SYNC_FLUSH");
        let wait = send_and_wait(&core).unwrap();
        assert_eq!(outcome(&core, &wait), None);
        core.time.advance(SEND_TIMEOUT);
        assert_eq!(outcome(&core, &wait), Some(Durability::DiskTimeout));
        core.store.sync().unwrap();
        assert_eq!(outcome(&core, &wait), Some(Durability::SingleCopy));
    }

    #[test]
    fn under_failover_a_change_waits_for_its_serial_and_not_only_for_the_log() {
        let core = TestCore::follower("");
        let elected = core.elect(crate::table::Promotion::Election);
        let wait = core
            .term()
            .begin_wait(Written::Tables, &core.settings.get())
            .unwrap();
        elected.acknowledge(Position {
            log_end: core.store.log().end(),
            serial: 1,
        });
        assert_eq!(outcome(&core, &wait), None);
        elected.acknowledge_all();
        assert_eq!(outcome(&core, &wait), Some(Durability::Confirmed));
    }

    #[test]
    fn a_deposed_master_confirms_only_what_the_set_already_had() {
        let core = TestCore::follower("");
        let elected = core.elect(crate::table::Promotion::Election);
        let term = core.term();
        let replicated = send_and_wait(&core).unwrap();
        elected.acknowledge_all();
        let unreplicated = send_and_wait(&core).unwrap();
        core.terms
            .follow(crate::role::Follower::Replica { id: None });
        assert_eq!(
            term.durability(&replicated, core.time.clock().now()),
            Some(Durability::Confirmed)
        );
        assert_eq!(
            term.durability(&unreplicated, core.time.clock().now()),
            Some(Durability::Deposed)
        );
    }
}
