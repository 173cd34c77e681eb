//! Copying topics, groups, deletions and offsets from a master, and both ends of the requests that do it.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use retrorocket_remoting::bodies::{DataVersion, GroupConfig, Tombstones, TopicConfig};
use retrorocket_remoting::net::{Peer, Pool};
use retrorocket_remoting::requests::*;
use retrorocket_service::warn_throttled;
use tokio::task::block_in_place;

use crate::Broker;
use crate::catalog::{Catalog, Item};

/// Our master says "unchanged" in a few bytes. A Java master sends whole tables each time.
const POLL_OURS: Duration = Duration::from_millis(300);
const POLL_JAVA: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Equal values give equal revisions, in every run of one release.
fn revision_of(value: impl Hash) -> Option<i64> {
    Some(foldhash::fast::FixedState::default().hash_one(value) as i64)
}

fn unless_known<T: Item>(
    catalog: &Catalog<T>,
    known: Option<i64>,
) -> (Option<i64>, Option<T::Table>) {
    let DataVersion { counter, time } = catalog.version();
    let revision = revision_of((counter, time));
    (revision, (revision != known).then(|| catalog.table()))
}

impl Broker {
    pub(crate) fn topics_for(&self, request: GetTopics) -> Topics {
        let (revision, body) = unless_known(&self.topics, request.known);
        Topics { revision, body }
    }

    pub(crate) fn groups_for(&self, request: GetGroups) -> Groups {
        let (revision, body) = unless_known(&self.groups, request.known);
        Groups { revision, body }
    }

    pub(crate) fn offsets_for(&self, request: GetAllOffsets) -> AllOffsets {
        let revision = Some(self.offsets.revision());
        AllOffsets {
            revision,
            body: (revision != request.known).then(|| self.offsets.table()),
        }
    }

    pub(crate) fn tombstones_for(&self, request: GetTombstones) -> AllTombstones {
        let tombstones = self.store.tombstones();
        let revision = revision_of(
            tombstones
                .topics
                .values()
                .map(|it| (it.log_offset, it.time))
                .collect::<Vec<_>>(),
        );
        AllTombstones {
            revision,
            body: (revision != request.known).then_some(tombstones),
        }
    }
}

/// The revisions that were last copied. All are none from a Java master.
#[derive(Default)]
struct Known {
    topics: Option<i64>,
    groups: Option<i64>,
    offsets: Option<i64>,
    tombstones: Option<i64>,
}

/// Runs until it is dropped.
pub(crate) async fn follow(broker: Arc<Broker>) {
    let (pool, mut known) = (Pool::default(), Known::default());
    loop {
        // A master with another history may also have come back without its topics, which this slave still serves.
        let is_in_step = broker.replication.is_confirmed.load(SeqCst)
            || broker.store.log_start() == broker.store.log_end();
        let address = broker
            .replication
            .master
            .lock()
            .requests
            .clone()
            .filter(|_| is_in_step);
        let mut pause = POLL_OURS;
        if let Some(address) = address
            && let Ok(master) = pool.peer(&address).await
        {
            if let Err(error) = copy(&broker, &master, &mut known).await {
                warn_throttled!("cannot copy metadata from {address}: {error}");
            } else if known.topics.is_none() {
                pause = POLL_JAVA;
            }
        }
        tokio::time::sleep(pause).await;
    }
}

async fn copy(broker: &Broker, master: &Peer, known: &mut Known) -> Result<(), Failure> {
    let topics = master
        .call(
            &GetTopics {
                known: known.topics,
            },
            TIMEOUT,
        )
        .await?;
    // Deletions before the table that may hold the topic's next life.
    if topics.revision.is_some() {
        let tombstones = master
            .call(
                &GetTombstones {
                    known: known.tombstones,
                },
                TIMEOUT,
            )
            .await?;
        if adopt_tombstones(broker, tombstones.body.as_ref())? {
            known.offsets = None;
        }
        known.tombstones = tombstones.revision;
    }
    adopt::<TopicConfig>(&broker.topics, topics.body);
    known.topics = topics.revision;

    let groups = master
        .call(
            &GetGroups {
                known: known.groups,
            },
            TIMEOUT,
        )
        .await?;
    adopt::<GroupConfig>(&broker.groups, groups.body);
    known.groups = groups.revision;

    let offsets = master
        .call(
            &GetAllOffsets {
                known: known.offsets.filter(|_| !broker.offsets.has_unreported()),
            },
            TIMEOUT,
        )
        .await?;
    for commit in offsets
        .body
        .map(|table| broker.offsets.overlay(&table))
        .unwrap_or_default()
    {
        master.call(&commit, TIMEOUT).await?;
        broker.offsets.mark_reported(&commit);
    }
    known.offsets = offsets.revision;
    broker
        .delay
        .replace(master.call(&GetDelayOffsets {}, TIMEOUT).await?);
    Ok(())
}

/// True if any was news.
pub(crate) fn adopt_tombstones(
    broker: &Broker,
    tombstones: Option<&Tombstones>,
) -> std::io::Result<bool> {
    let mut has_news = false;
    for (topic, tombstone) in tombstones.iter().flat_map(|it| &it.topics) {
        if block_in_place(|| broker.store.copy_tombstone(topic, tombstone))? {
            broker.forget_topic(topic);
            has_news = true;
        }
    }
    Ok(has_news)
}

pub(crate) fn adopt<T: Item>(catalog: &Catalog<T>, table: Option<T::Table>) {
    if let Some(masters) = table
        .map(T::unpack)
        .filter(|(version, _)| *version != catalog.version())
    {
        block_in_place(|| catalog.replace(|_, _| masters));
    }
}
