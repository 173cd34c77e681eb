//! The follower's end of the stream.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::State;
use retrorocket_core::role::CurrentRole;
use retrorocket_core::table::TablePage;
use retrorocket_failover::{History, Replica};
use retrorocket_message::Epoch;
use retrorocket_message::record::OVERHEAD_BYTES;
use retrorocket_remoting::net::Pool;
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::Store;
use tokio::net::TcpStream;
use tokio::sync::SetOnce;

use super::local_replica::LocalReplica;
use super::routing;
use super::stream::{Hello, Stream, StreamError, Welcome};
use crate::replication::commits;
use crate::replication::health::Health;
use crate::replication::log_frames::FrameHead;
use crate::replication::log_receiver::{LogReceiver, ReceiveError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const COMMIT_REPORT_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub(super) enum FollowError {
    #[error("it does not lead epoch {0}")]
    NotLeading(Epoch),
    #[error(
        "this store holds messages from before failover was on, which the master lacks. Nothing \
         was changed here. Make this the master with `mqadmin electMaster --force`, or empty its \
         store"
    )]
    UnsharedPast,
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
    pub(super) state: State,
    pub(super) health: Arc<Health>,
}

impl MasterFollower {
    pub(super) async fn follow(
        &self,
        epoch: Epoch,
        master: &Replica,
    ) -> Result<Infallible, FollowError> {
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&master.stream_address)).await;
        let socket = connected.map_err(|_| StreamError::Silent)??;
        let hello = Hello {
            store: self.replica.identity.store_id,
            epoch,
        };
        let (stream, Welcome { history }) = Stream::greet(socket, &hello).await?;
        let masters_history = history.ok_or(FollowError::NotLeading(epoch))?;
        self.role
            .change_routing(|routing| routing::toward(&master.address, routing));
        blocking(|| self.truncate_to_shared(&masters_history))?;

        // The commits go beside the copying, since a master that is handing over answers them only
        // after this follower has answered it.
        let has_all_tables = SetOnce::new();
        tokio::select! {
            result = self.copy(stream, master, &masters_history, &has_all_tables) => result,
            never = self.report_commits(&master.address, &has_all_tables) => match never {},
        }
    }

    /// Drops the end of this log, as far as the master does not have it.
    fn truncate_to_shared(&self, masters: &History) -> Result<(), FollowError> {
        let identity = &self.replica.identity;
        let end = self.store.log().end();
        let shared_end = identity
            .history()
            .shared_end(end, masters)
            .ok_or(FollowError::UnsharedPast)?;
        let dropped_bytes = end.distance_from(shared_end);
        if dropped_bytes > 0 {
            // Any of the dropped records may have been the delivery of a delayed message.
            self.state
                .delay_progress
                .rewind(dropped_bytes / OVERHEAD_BYTES as u64)?;
            let copy = self.store.truncate(shared_end)?;
            self.state.offsets.clamp_to_queues()?;
            self.state.delay_progress.clamp_to_queues()?;
            tracing::warn!(
                bytes = dropped_bytes,
                copy = %copy.display(),
                "cut the end of the log, which the master does not have"
            );
        }
        Ok(identity.save_history(masters.up_to(shared_end))?)
    }

    async fn copy(
        &self,
        mut stream: Stream,
        master: &Replica,
        masters_history: &History,
        has_all_tables: &SetOnce<()>,
    ) -> Result<Infallible, FollowError> {
        let identity = &self.replica.identity;
        let log = self.store.log();
        let epoch = masters_history.epoch();
        let mut receiver = LogReceiver::new(&self.store)?;
        let mut unapplied = Vec::new();
        loop {
            stream.send_log_end(receiver.report()).await?;
            let update = stream.receive_update().await?;
            // An empty log starts where the master's does, in the epoch that is there.
            if log.is_empty()
                && let Some((head, _)) = FrameHead::split(&update.log_frames)
            {
                identity.save_history(masters_history.up_to(head.offset))?;
            }
            receiver.receive(&update.log_frames)?;

            // Nothing else is taken from a master before it has shown that it has this log.
            unapplied.extend(update.pages);
            if !receiver.is_confirmed() {
                continue;
            }
            // The tables go first, since the records may need their topics.
            if !unapplied.is_empty() {
                blocking(|| self.apply(std::mem::take(&mut unapplied)))?;
            }
            receiver.store_whole_records()?;
            if self.health.begin_following() {
                tracing::info!(master = master.address, %epoch, "following");
            }
            if identity.history().epoch() < epoch {
                identity.save_history(masters_history.up_to(log.end()))?;
            }
            log.show_up_to(update.visible_end);

            if update.has_all_tables {
                // The next report may make this replica a member, and so a candidate. If all
                // crashed then, it could be elected with the tables that its disk had long ago.
                let is_first_such_update = has_all_tables.set(()).is_ok();
                if is_first_such_update && !self.replica.is_clean_member() {
                    blocking(|| self.state.tables.save())?;
                }
                if log.end() >= update.required_end && identity.mark_clean() {
                    self.replica.report_now();
                }
            }
        }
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
        let pool = Pool::default();
        loop {
            if let Err(error) = commits::report(&self.state.offsets, &pool, master).await {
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
