//! The follower's end of the stream.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_core::State;
use retrorocket_core::role::CurrentRole;
use retrorocket_core::settings::LiveSettings;
use retrorocket_core::table::TablePage;
use retrorocket_failover::Replica;
use retrorocket_message::{Epoch, LogOffset};
use retrorocket_remoting::net::{Network, Pool};
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::{CopyError, FlushPolicy, Store};
use tokio::sync::SetOnce;

use super::local_replica::LocalReplica;
use super::realign::{RealignError, Realigner};
use super::routing::{self, RELAY_LEASE};
use super::stream::{Hello, Offer, Stream, StreamError, Update};
use crate::replication::commits;
use crate::replication::health::Health;
use crate::replication::log_frames::FrameHead;
use crate::replication::log_receiver::{LogReceiver, ReceiveError};

const COMMIT_REPORT_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub(super) enum FollowError {
    #[error("it does not lead epoch {0}")]
    NotLeading(Epoch),
    #[error("this log is damaged at offset {0}")]
    Damaged(LogOffset),
    #[error("it has other bytes at log offset {0}")]
    Disputed(LogOffset),
    #[error(transparent)]
    Realign(#[from] RealignError),
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error(transparent)]
    Receive(#[from] ReceiveError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct MasterFollower {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) role: Arc<CurrentRole>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) state: State,
    pub(super) health: Arc<Health>,
    pub(super) network: Network,
    pub(super) realigner: Realigner,
    /// A record that the last master seemed to have wrong. The next greeting has it checked.
    pub(super) suspect: Mutex<Option<LogOffset>>,
}

impl MasterFollower {
    pub(super) async fn follow(
        &self,
        epoch: Epoch,
        master: &Replica,
    ) -> Result<Infallible, FollowError> {
        let hello = Hello::new(
            self.replica.identity.standing(),
            epoch,
            *self.suspect.lock(),
        );
        let (stream, welcome) =
            Stream::greet(&self.network, &master.stream_address, &hello).await?;
        self.replica.hear_master();
        let offer = welcome.offer.ok_or(FollowError::NotLeading(epoch))?;
        self.relay_to(master);
        let realigned = blocking(|| self.realigner.realign(&offer));
        // The time that this replica's own disk took is no silence of the master's.
        self.replica.hear_master();
        realigned?;
        *self.suspect.lock() = None;

        // The commits go beside the copying, since a master that is handing over answers them only
        // after this follower has answered it.
        let has_all_tables = SetOnce::new();
        let Err(error) = tokio::select! {
            result = self.copy(stream, master, &offer, &has_all_tables) => result,
            never = self.report_commits(&master.address, &has_all_tables) => match never {},
        };
        Err(self.note_suspect(epoch, error))
    }

    fn relay_to(&self, master: &Replica) {
        self.role
            .change_routing(|routing| routing::toward(&master.address, routing));
    }

    fn note_suspect(&self, epoch: Epoch, error: FollowError) -> FollowError {
        match error {
            FollowError::Receive(ReceiveError::OtherHistory(record)) => {
                *self.suspect.lock() = Some(record);
                *self.realigner.disputed.lock() = Some((epoch, record));
                FollowError::Disputed(record)
            }
            FollowError::Receive(ReceiveError::Store(CopyError::Flawed { offset, .. })) => {
                *self.suspect.lock() = Some(offset);
                error
            }
            _ => error,
        }
    }

    async fn copy(
        &self,
        mut stream: Stream,
        master: &Replica,
        offer: &Offer,
        has_all_tables: &SetOnce<()>,
    ) -> Result<Infallible, FollowError> {
        let identity = &self.replica.identity;
        let log = self.store.log();
        let mut receiver = LogReceiver::new(&self.store)?;
        let mut unapplied = Vec::new();
        loop {
            self.replica.hear_master();
            stream.send_log_end(receiver.report()).await?;
            let mut update = stream.receive_update().await?;
            if !self.role.extend_relay(monotonic_now() + RELAY_LEASE) {
                self.relay_to(master);
            }
            // An empty log starts where the master's does, in the epoch that is there.
            if log.is_empty()
                && let Some((head, _)) = FrameHead::split(&update.log_frames)
            {
                identity.save_history(offer.history.up_to(head.offset))?;
            }
            receiver.receive(&update.log_frames)?;
            // Nothing else is taken from a master before it has shown that it has this log.
            unapplied.append(&mut update.pages);
            if !receiver.is_confirmed() {
                continue;
            }
            // The tables go first, since the records may need their topics.
            if !unapplied.is_empty() {
                blocking(|| self.apply(std::mem::take(&mut unapplied)))?;
            }
            receiver.store_whole_records()?;
            if self.health.begin_following() {
                tracing::info!(
                    master = master.address,
                    epoch = %offer.history.epoch(),
                    "following"
                );
            }
            self.finish_update(&update, offer, has_all_tables)?;
        }
    }

    /// Does all that the next report to the master vouches for.
    fn finish_update(
        &self,
        update: &Update,
        offer: &Offer,
        has_all_tables: &SetOnce<()>,
    ) -> Result<(), FollowError> {
        let identity = &self.replica.identity;
        let log = self.store.log();
        if identity.history().epoch() < offer.history.epoch() {
            identity.save_history(offer.history.up_to(log.end()))?;
        }
        let must_sync = offer.needs_sync || self.store.config().flush == FlushPolicy::BeforeVisible;
        if must_sync && log.synced_end() < log.end() {
            blocking(|| self.store.sync())?;
        }
        log.show_up_to(update.visible_end);
        if let Some(offset) = self.realigner.mendable_damage(offer.log_start)? {
            return Err(FollowError::Damaged(offset));
        }
        if !update.has_all_tables {
            return Ok(());
        }
        if has_all_tables.set(()).is_ok() {
            self.compare_settings(&offer.settings);
            // The next report may make this replica a member, and so a candidate. If all crashed
            // then, it could be elected with the tables that its disk had long ago.
            if !self.replica.is_clean_member() {
                blocking(|| self.state.tables.save())?;
            }
        }
        if log.end() >= update.required_end && identity.mark_clean() {
            self.replica.report_now();
        }
        Ok(())
    }

    fn compare_settings(&self, masters: &BTreeMap<String, String>) {
        let mut differences = Vec::new();
        for (key, value) in self.settings.shared_values() {
            if let Some(masters_value) = masters.get(&key).filter(|masters| **masters != value) {
                tracing::warn!(
                    key,
                    here = value,
                    master = masters_value,
                    "a setting differs from the master's, so a failover would change it; make the \
                     brokers' files agree"
                );
                differences.push((key, value));
            }
        }
        self.replica.set_differing_settings(differences);
    }

    fn apply(&self, pages: Vec<TablePage>) -> io::Result<()> {
        for TablePage { table, page } in pages {
            // A master of a later release may have tables that this one does not know.
            if let Some(table) = self.state.tables.named(&table) {
                table.apply(&page)?;
            }
        }
        Ok(())
    }

    async fn report_commits(&self, master: &str, has_all_tables: &SetOnce<()>) -> Infallible {
        has_all_tables.wait().await;
        let pool = Pool::on(&self.network);
        let State { offsets, cuts, .. } = &self.state;
        loop {
            if cuts.are_in_force() {
                offsets.lower_unreported(|topic, queue_id| cuts.of_queue(topic, queue_id));
            }
            if let Err(error) = commits::report(offsets, &pool, master).await {
                warn_throttled!(
                    master,
                    %error,
                    "cannot pass on the offsets that were committed here"
                );
            }
            tokio::time::sleep(COMMIT_REPORT_INTERVAL).await;
        }
    }
}
