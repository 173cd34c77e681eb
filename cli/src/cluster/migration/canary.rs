//! Sending numbered messages through every broker, and reading them back.
//!
//! The canary asks for routes every second and never repeats a send. So its pauses are the servers'
//! own, and so is any duplicate.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use retrorocket_client::admin::{Broker, Route};
use retrorocket_fastjson::Text;
use retrorocket_message::UnixMillis;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::record::Record;
use retrorocket_remoting::bodies::TopicConfig;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::SendMessage;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::ledger::{Ledger, Tally};
use crate::cluster::Cluster;
use crate::cluster::topics::permits;

/// It has one queue on each broker.
pub(crate) const CANARY_TOPIC: &str = "RETROROCKET_CANARY";
const QUEUE_ID: i32 = 0;
/// This is a Java producer's.
const SEND_TIMEOUT: Duration = Duration::from_secs(3);
const HOLD: Duration = Duration::from_secs(1);
const ROUTE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const ROUTE_TIMEOUT: Duration = Duration::from_secs(35);
/// After the last send, messages have this long to arrive.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);
const AUDIT_PATIENCE: Duration = Duration::from_secs(5);

/// The way through one broker.
struct Lane {
    broker_name: String,
    first_offset: i64,
    ledger: RefCell<Ledger>,
}

pub(crate) struct Canary<'a> {
    cluster: &'a Cluster,
    /// Each body starts with this, which tells it from those of other canaries.
    prefix: String,
    lanes: Vec<Lane>,
    route: RefCell<Route>,
    is_sending: Cell<bool>,
    /// The brokers that took no sends at the start, and are left out.
    pub(crate) read_only: Vec<String>,
}

impl Cluster {
    /// Creates the canary's topic, and waits until it is routed to every broker.
    pub(crate) async fn prepare_canary(&self) -> Result<Canary<'_>> {
        let mut first_offsets = BTreeMap::new();
        for broker in self.brokers_named(None).await? {
            let (_, master) = self.broker_with_master(&broker.name).await?;
            let remote = self.remote(&master.address);
            // To set the topic again would undo a wipe of the broker's write permission.
            if !remote.topics().await?.contains_key(CANARY_TOPIC) {
                remote
                    .put_topic(&TopicConfig::new(CANARY_TOPIC, 1, Permission::READ_WRITE))
                    .await?;
            }
            let held = remote.range_of(CANARY_TOPIC, QUEUE_ID).await?;
            first_offsets.insert(broker.name.clone(), held.end);
        }
        let route = timeout(ROUTE_TIMEOUT, self.await_canary_route(&first_offsets)).await;
        let route = route.context("the canary's topic is not routed to every broker")?;

        let mut read_only = Vec::new();
        let mut lanes = Vec::new();
        for (broker_name, first_offset) in first_offsets {
            if is_writable(&route, &broker_name) {
                lanes.push(Lane {
                    broker_name,
                    first_offset,
                    ledger: Ledger::new(Instant::now()).into(),
                });
            } else {
                read_only.push(broker_name);
            }
        }
        ensure!(!lanes.is_empty(), "no broker takes sends");
        Ok(Canary {
            cluster: self,
            prefix: format!("{:016x} ", fastrand::u64(..)),
            lanes,
            route: route.into(),
            is_sending: true.into(),
            read_only,
        })
    }

    async fn await_canary_route(&self, brokers: &BTreeMap<String, i64>) -> Route {
        loop {
            if let Ok(route) = self.admin.route(CANARY_TOPIC).await
                && brokers.keys().all(|name| route.topics.contains_key(name))
            {
                return route;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn is_writable(route: &Route, broker_name: &str) -> bool {
    let topic = route.topics.get(broker_name);
    topic.is_some_and(|topic| permits(topic, Permission::WRITE))
}

impl Canary<'_> {
    /// By broker name. While the canary runs, a message that is on its way counts as lost.
    pub(crate) fn tallies(&self) -> BTreeMap<&str, Tally> {
        let lanes = self.lanes.iter();
        lanes
            .map(|lane| (&*lane.broker_name, lane.ledger.borrow().tally()))
            .collect()
    }

    /// Sends at this interval until `stop` ends, waits for what is on its way, and then reads
    /// everything again.
    pub(crate) async fn run(&self, interval: Duration, stop: impl Future<Output = ()>) {
        let stop = async {
            stop.await;
            self.is_sending.set(false);
        };
        let send_and_wait = async {
            let senders = self.lanes.iter().map(|lane| self.send_all(lane, interval));
            tokio::join!(stop, join_all(senders));
            _ = timeout(ARRIVAL_TIMEOUT, self.await_arrivals()).await;
            join_all(self.lanes.iter().map(|lane| self.audit(lane))).await;
        };
        tokio::select! {
            () = send_and_wait => {}
            () = self.follow_routes() => {}
            _ = join_all(self.lanes.iter().map(|lane| self.read_all(lane))) => {}
        }
    }

    async fn await_arrivals(&self) {
        while self.tallies().values().any(|tally| tally.lost > 0) {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Like an application, this keeps its route while a name server has none.
    async fn follow_routes(&self) {
        loop {
            sleep(ROUTE_INTERVAL).await;
            if let Ok(route) = self.cluster.admin.route(CANARY_TOPIC).await {
                self.route.replace(route);
            }
        }
    }

    fn routed(&self, lane: &Lane) -> Option<Broker> {
        let route = self.route.borrow();
        route
            .brokers
            .iter()
            .find(|broker| broker.name == lane.broker_name)
            .cloned()
    }

    async fn send_all(&self, lane: &Lane, interval: Duration) {
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.is_sending.get() {
            ticks.tick().await;
            let broker = self.routed(lane);
            // An operator has steered producers away, which is a pause and no failure.
            if broker.is_some() && !is_writable(&self.route.borrow(), &lane.broker_name) {
                continue;
            }
            let number = lane.ledger.borrow_mut().begin_send();
            let sent = self
                .send(broker.as_ref().and_then(Broker::master), number)
                .await;
            let mut ledger = lane.ledger.borrow_mut();
            match sent {
                Ok(()) => ledger.acknowledge(number, Instant::now()),
                Err(error) => ledger.fail(format!("{error:#}")),
            }
        }
        lane.ledger.borrow_mut().end_sends(Instant::now());
    }

    async fn send(&self, master: Option<&str>, number: usize) -> Result<()> {
        let master = master.context("the route has no master")?;
        let body = format!("{}{number}", self.prefix);
        let request = SendMessage {
            producer_group: Some(Text::plain(CANARY_TOPIC.as_bytes())),
            topic: CANARY_TOPIC.into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: 1.into(),
            queue_id: QUEUE_ID,
            born_time: UnixMillis::now().get(),
            properties: Some(Text::plain(b"WAIT\x01true\x02")),
            reconsume_times: 0.into(),
            unit_mode: Some(false),
            body: body.as_bytes(),
            ..SendMessage::default()
        };
        let peer = self.cluster.contacts.pool.peer(master).await?;
        let (code, _) = peer.exchange(&request, SEND_TIMEOUT).finish().await?;
        ensure!(
            code == code::SUCCESS,
            "it was stored with fewer copies than configured (code {code})"
        );
        Ok(())
    }

    async fn read_all(&self, lane: &Lane) {
        let mut offset = lane.first_offset;
        loop {
            match self.read(lane, offset).await {
                Ok(next) if next != offset => offset = next,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Returns the offset to go on from.
    async fn read(&self, lane: &Lane, offset: i64) -> Result<i64> {
        let broker = self.routed(lane).context("the route lacks the broker")?;
        let address = broker.any().context("the route has no server")?;
        let pulled = self
            .cluster
            .remote(address)
            .pull(CANARY_TOPIC, QUEUE_ID, offset, HOLD)
            .await?;
        for record in Record::all(&pulled.body) {
            let record = record?;
            if let Some(number) = self.number_of(&record) {
                let offset = record.queue_offset().to_wire();
                lane.ledger
                    .borrow_mut()
                    .deliver(number, offset, Instant::now());
            }
        }
        // A Java slave that lags names an offset that has been read already.
        if broker.master().is_none() {
            return Ok(pulled.next_offset.max(offset));
        }
        Ok(pulled.next_offset)
    }

    fn number_of(&self, record: &Record<'_>) -> Option<usize> {
        let body = std::str::from_utf8(record.body).ok()?;
        body.strip_prefix(&self.prefix)?.parse().ok()
    }

    /// The canary reads each message at once, so a loss after that shows only in a second reading.
    async fn audit(&self, lane: &Lane) {
        let deadline = Instant::now() + AUDIT_PATIENCE;
        while let Err(error) = self.try_audit(lane).await {
            if Instant::now() >= deadline {
                let cause = format!("the messages cannot be read again: {error:#}");
                return lane.ledger.borrow_mut().fail_audit(cause);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_audit(&self, lane: &Lane) -> Result<()> {
        let broker = self.routed(lane).context("the route lacks the broker")?;
        let remote = self
            .cluster
            .remote(broker.master().context("the route has no master")?);
        let mut unread = remote.range_of(CANARY_TOPIC, QUEUE_ID).await?;
        let mut stored = HashSet::new();
        while !unread.is_empty() {
            let pulled = remote
                .pull(CANARY_TOPIC, QUEUE_ID, unread.start, Duration::ZERO)
                .await?;
            for record in Record::all(&pulled.body) {
                stored.extend(self.number_of(&record?));
            }
            ensure!(pulled.next_offset > unread.start, "the queue has changed");
            unread.start = pulled.next_offset;
        }
        let held = remote.range_of(CANARY_TOPIC, QUEUE_ID).await?;
        lane.ledger.borrow_mut().audit(&stored, held.start);
        Ok(())
    }
}
