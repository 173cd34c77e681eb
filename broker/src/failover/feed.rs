//! The master's end of the stream.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::{Duration, Instant};

use retrorocket_failover::{History, Link, Position};
use retrorocket_remoting::bodies::{DataVersion, DelayOffsets};
use retrorocket_remoting::requests::GetTombstones;
use tokio::net::TcpStream;
use tokio::task::block_in_place;

use super::Failover;
use super::stream::{Changes, Failure, Notes, Progress, Stream, Welcome};
use crate::Broker;
use crate::replication::master;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long the news that more is visible waits for a message to travel with.
const VISIBILITY_DELAY: Duration = Duration::from_millis(10);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) async fn serve(
    broker: &Broker,
    failover: &Failover,
    socket: TcpStream,
    address: SocketAddr,
) -> Result<(), Failure> {
    let mut stream = Stream::new(socket)?;
    let hello = stream.take_greeting().await?;
    let is_other = hello.store != failover.identity.store;
    let link = failover
        .lead(&broker.store, hello.epoch, |it| {
            is_other.then(|| it.connect(hello.store, Instant::now()))
        })
        .flatten();
    let history = failover.identity.history();
    stream.put(&Welcome {
        history: link.map(|_| history.clone()),
    });
    let Some(link) = link else {
        return stream.flush().await;
    };
    let mut feed = Feed {
        broker,
        failover,
        stream,
        link,
        epoch: hello.epoch,
        address,
        told: Told::default(),
    };
    let result = feed.run(&history).await;
    failover.lead(&broker.store, hello.epoch, |leadership| {
        leadership.disconnect(link)
    });
    failover.report_now.send_replace(());
    result
}

/// What the follower has been sent.
#[derive(Default)]
struct Told {
    serial: u64,
    visible_end: u64,
    tombstones: Option<i64>,
    topics: Option<DataVersion>,
    groups: Option<DataVersion>,
    locks: Option<u64>,
    /// When progress was last looked at, and what it was.
    progress: Option<(Instant, i64, DelayOffsets)>,
    /// Progress that waits for the log to be held up to an offset.
    unsent_progress: Option<(u64, Progress)>,
    has_progress: bool,
}

struct Feed<'a> {
    broker: &'a Broker,
    failover: &'a Failover,
    stream: Stream,
    link: Link,
    epoch: u64,
    address: SocketAddr,
    told: Told,
}

impl Feed<'_> {
    async fn run(&mut self, history: &History) -> Result<(), Failure> {
        let Self {
            broker,
            failover,
            link,
            epoch,
            ..
        } = *self;
        let store = &broker.store;

        self.stream.flush().await?;
        let mut held = self.stream.take_offset().await?;
        if held > store.log_end() || (1..store.log_start()).contains(&held) {
            return Err(format!(
                "its log ends at {held}, outside this one; empty its store to make it follow again"
            )
            .into());
        }
        let (mut next, mut goal, mut asked) = (held.max(store.log_start()), store.log_end(), None);
        loop {
            let is_level = held >= goal;
            goal = if is_level { store.log_end() } else { goal };
            let (position, now) = (
                Position {
                    log_end: held,
                    serial: self.told.serial,
                },
                Instant::now(),
            );
            let led = failover.lead(store, epoch, |leadership| {
                // Progress waits for the whole set, so a member must not be blamed for lacking it.
                let is_caught_up =
                    is_level && (self.told.has_progress || leadership.is_member(link));
                leadership
                    .acknowledge(link, position, is_caught_up, now)
                    .then(|| {
                        (
                            leadership.wish(now).map(|(version, _)| version),
                            leadership.whole_at(),
                        )
                    })
            });
            let Some((wish, whole_at)) = led.flatten() else {
                return Ok(());
            };
            if wish.is_some() && std::mem::replace(&mut asked, wish) != wish {
                failover.report_now.send_replace(());
            }
            broker.replication.note_slave(self.address, held);
            self.wait_for_news(next).await?;

            // The end is read first, so that every topic that these bytes need goes with them.
            let end = store.log_end().min(history.next_start(next));
            let changes = self.changes(held);
            self.told.visible_end = store.visible_end();
            self.stream.put(&Notes {
                visible_end: self.told.visible_end,
                whole_at,
                changes,
            });
            next = self
                .stream
                .put_part(|out| master::write_frames(broker, next..end, out))?;
            if failover.epoch() != epoch {
                return Ok(());
            }
            self.stream.flush().await?;
            held = self.stream.take_offset().await?;
            if held > next {
                return Err(
                    format!("it reports log offset {held}, which it was never sent").into(),
                );
            }
        }
    }

    async fn wait_for_news(&mut self, next: u64) -> Result<(), Failure> {
        let (store, failover, told) = (&self.broker.store, self.failover, &self.told);
        let news = std::future::poll_fn(|cx| {
            store.wake_on_append(cx.waker());
            failover.on_news.add(cx.waker());
            let has_news = store.log_end() > next
                || failover.serial.load(SeqCst) > told.serial
                || failover.epoch() != self.epoch;
            if has_news {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        let is_owed = told.visible_end < next || told.unsent_progress.is_some();
        tokio::select! {
            biased;
            _ = tokio::time::timeout(if is_owed { VISIBILITY_DELAY } else { HEARTBEAT }, news) => Ok(()),
            () = self.stream.interrupted() => Err("it closed the connection".into()),
        }
    }

    fn changes(&mut self, held: u64) -> Option<Box<Changes>> {
        let (broker, told) = (self.broker, &mut self.told);
        let serial = self.failover.serial.load(SeqCst);
        let is_awaited = std::mem::replace(&mut told.serial, serial) != serial;
        let is_due = told.unsent_progress.is_none()
            && told
                .progress
                .as_ref()
                .is_none_or(|it| is_awaited || it.0.elapsed() >= PROGRESS_INTERVAL);
        let (topics, groups) = (Some(broker.topics.version()), Some(broker.groups.version()));
        let is_held = |end: u64| end <= held.min(broker.store.visible_end());
        if !is_awaited
            && !is_due
            && (topics, groups) == (told.topics, told.groups)
            && !told
                .unsent_progress
                .as_ref()
                .is_some_and(|it| is_held(it.0))
        {
            return None;
        }
        if is_due {
            let (revision, delay) = (broker.offsets.revision(), broker.delay.table());
            let last = told
                .progress
                .replace((Instant::now(), revision, delay.clone()));
            if last.is_none_or(|last| (last.1, &last.2) != (revision, &delay)) {
                let offsets = block_in_place(|| broker.offsets.table());
                told.unsent_progress = Some((broker.store.log_end(), Progress { offsets, delay }));
            }
        }
        let tombstones = broker.tombstones_for(GetTombstones {
            known: told.tombstones,
        });
        let locks = broker.locks.lock().unless_known(told.locks);
        let changes = Changes {
            tombstones: tombstones.body,
            topics: (told.topics != topics).then(|| broker.topics.table()),
            groups: (told.groups != groups).then(|| broker.groups.table()),
            locks: locks.1,
            progress: told
                .unsent_progress
                .take_if(|it| is_held(it.0))
                .map(|(_, progress)| progress),
        };
        (told.tombstones, told.topics, told.groups, told.locks) =
            (tombstones.revision, topics, groups, Some(locks.0));
        told.has_progress |= changes.progress.is_some();
        Some(changes.into())
    }
}
