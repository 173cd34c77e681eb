//! The follower's end of the stream.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use retrorocket_failover::{History, Replica};
use retrorocket_message::record::OVERHEAD_BYTES;
use retrorocket_remoting::net::{CallError, Pool};
use retrorocket_remoting::requests::CommitOffset;
use tokio::net::TcpStream;
use tokio::task::{JoinSet, block_in_place};

use super::stream::{Changes, Failure, Hello, Notes, Progress, Stream, Welcome};
use super::{Course, Failover};
use crate::Broker;
use crate::replication::metadata;
use crate::replication::slave::Intake;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn copy(
    broker: &Broker,
    failover: &Failover,
    epoch: u64,
    master: &Replica,
) -> Result<Infallible, Failure> {
    let (store, identity) = (&broker.store, &failover.identity);
    let mut stream = Stream::new(
        tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&master.stream_address)).await??,
    )?;
    stream
        .greet(&Hello {
            store: identity.store,
            epoch,
        })
        .await?;
    let masters = stream
        .take::<Welcome>()
        .await?
        .history
        .ok_or_else(|| format!("it does not lead epoch {epoch}"))?;
    failover.change_course(|course| course.toward(&master.address));
    block_in_place(|| cut_to_shared(broker, failover, &masters))?;
    let (mut intake, mut reporting, mut has_progress) =
        (Intake::new(store, None).await?, JoinSet::new(), false);
    let mut unapplied = Vec::new();
    loop {
        stream.out.extend(intake.report().to_be_bytes());
        stream.flush().await?;
        let Notes {
            visible_end,
            whole_at,
            changes,
        } = stream.take().await?;
        let frames = stream.take_part().await?;
        // An empty log starts where the master's does, in the epoch that is there.
        if let Some(start) = frames
            .first_chunk()
            .filter(|_| store.log_start() == store.log_end())
        {
            identity.save_history(store, masters.up_to(u64::from_be_bytes(*start)))?;
        }
        intake.take_frames(frames)?;
        // Nothing is taken from a master before it has shown that it has this log.
        unapplied.extend(changes);
        if !intake.is_confirmed() {
            continue;
        }
        if !broker.replication.is_confirmed.swap(true, SeqCst) {
            tracing::info!("following {} in epoch {epoch}", master.address);
            broker.replication.set_trouble(None);
        }
        if identity.history().epoch() < epoch {
            identity.save_history(store, masters.up_to(store.log_end()))?;
        }
        store.show_up_to(Some(visible_end));
        for changes in std::mem::take(&mut unapplied) {
            has_progress |= changes.progress.is_some();
            let commits = block_in_place(|| apply(broker, *changes))?;
            // Aside, since a master that is handing over answers only after this follower has.
            while reporting.try_join_next().is_some() {}
            if !commits.is_empty() && reporting.is_empty() {
                reporting.spawn(report(master.address.clone(), commits));
            }
        }
        if has_progress && store.log_end() >= whole_at && !identity.is_clean.swap(true, SeqCst) {
            failover.report_now.send_replace(());
        }
    }
}

/// What the master does not take stays unreported, and is tried again when its offsets next change.
async fn report(master: String, commits: Vec<CommitOffset>) -> Result<(), CallError> {
    let pool = Pool::default();
    for commit in commits {
        pool.call(&master, &commit, CONNECT_TIMEOUT).await?;
    }
    Ok(())
}

fn cut_to_shared(broker: &Broker, failover: &Failover, masters: &History) -> Result<(), Failure> {
    let (store, identity) = (&broker.store, &failover.identity);
    let end = store.log_end();
    let shared = identity.history().shared_end(end, masters).ok_or(
        "this store holds messages from before failover was on, which the master lacks. Nothing was changed here. Make \
         this the master with `mqadmin electMaster --force`, or empty its store",
    )?;
    if shared < end {
        // Any of the dropped records may have delivered a delayed message.
        broker.delay.rewind((end - shared) / OVERHEAD_BYTES as u64);
        broker.delay.save(store)?;
        let copy = store.cut(shared)?;
        broker.clamp_progress()?;
        tracing::warn!(
            "cut {} bytes that the master does not have; a copy is in {}",
            end - shared,
            copy.display()
        );
    }
    Ok(identity.save_history(store, masters.up_to(shared))?)
}

/// Returns the commits that were made here while there was no master.
fn apply(broker: &Broker, changes: Changes) -> Result<Vec<CommitOffset>, Failure> {
    let Changes {
        tombstones,
        topics,
        groups,
        locks,
        progress,
    } = changes;
    metadata::adopt_tombstones(broker, tombstones.as_ref())?;
    metadata::adopt(&broker.topics, topics);
    metadata::adopt(&broker.groups, groups);
    broker.topics.save().and(broker.groups.save())?;
    if let Some(locks) = locks {
        broker.locks.lock().replace(locks);
    }
    let Some(Progress { offsets, delay }) = progress else {
        return Ok(Vec::new());
    };
    broker.delay.replace(delay);
    Ok(broker.offsets.overlay(&offsets))
}

impl Course {
    /// Once a master is known to lead.
    fn toward(&self, master: &str) -> Self {
        match self {
            Self::Local => Self::Local,
            Self::Paused { .. } => Self::relayed(master),
            Self::Relayed { until, .. } => Self::Relayed {
                to: master.into(),
                until: *until,
            },
        }
    }
}
