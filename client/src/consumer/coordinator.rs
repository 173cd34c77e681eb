//! Membership of the group: sending heartbeats, and starting and stopping a worker for each queue
//! that this member is allocated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_remoting::bodies::{ConsumerData, Heartbeat, MessageQueue, StartPolicy};
use retrorocket_remoting::requests::{ListConsumerIds, UnregisterClient};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::offset_file::OffsetFile;
use super::shared::Shared;
use super::worker;
use crate::connections::Connections;
use crate::error::{Error, ErrorKind};
use crate::heartbeats::{Heartbeats, Registration};
use crate::position::Position;
use crate::remote_queue::RemoteQueue;
use crate::selection::Selector;
use crate::topic_route::TopicRoute;

/// How often the coordinator looks for anything that is due, if nothing wakes it sooner.
const TICK: Duration = Duration::from_secs(1);
const REBALANCE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Coordinator {
    shared: Arc<Shared>,
    connections: Arc<Connections>,
    offset_file: Option<Arc<OffsetFile>>,
    stop: CancellationToken,
    heartbeats: Heartbeats,
    /// By topic.
    selectors: BTreeMap<String, Arc<Selector>>,
    /// A released worker stays here until its task has ended, so that no queue ever has two.
    workers: BTreeMap<MessageQueue, WorkerHandle>,
    /// The queues whose last commit failed, until a later one succeeds.
    unsaved: BTreeMap<MessageQueue, Error>,
    /// The queues that existed at the start. Only these begin at the configured position.
    initial_queues: BTreeSet<MessageQueue>,
    /// There is no such time while the last rebalance has failed for some topic.
    balanced_at: Option<Instant>,
}

struct WorkerHandle {
    release: CancellationToken,
    task: JoinHandle<Option<Result<(), Error>>>,
}

/// Resolves once a new worker has made its first attempt to fix its starting offset.
type FirstAttempt = oneshot::Receiver<()>;

impl Coordinator {
    pub(super) fn new(
        shared: Arc<Shared>,
        connections: Arc<Connections>,
        offset_file: Option<Arc<OffsetFile>>,
        stop: CancellationToken,
    ) -> Self {
        let heartbeats = Heartbeats::new(heartbeat(&shared, &connections.client_id));
        let mut selectors = BTreeMap::new();
        for (topic, selection) in &shared.options.subscriptions {
            let selector = Selector::new(&shared.options.group, topic, selection.clone());
            selectors.insert(topic.clone(), selector.into());
        }
        Self {
            selectors,
            shared,
            connections,
            offset_file,
            stop,
            heartbeats,
            workers: BTreeMap::new(),
            unsaved: BTreeMap::new(),
            initial_queues: BTreeSet::new(),
            balanced_at: None,
        }
    }

    /// Registers with the brokers, and starts the first workers.
    pub(super) async fn join_group(&mut self) -> Result<(), Error> {
        for topic in self.shared.options.subscriptions.keys() {
            if topic.starts_with(RETRY_PREFIX) {
                continue;
            }
            match self.connections.routes.refresh(topic).await {
                Ok(route) => {
                    self.check_selection(topic, &route).await?;
                    self.initial_queues.extend(route.readable.iter().cloned());
                }
                Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
                Err(error) => return Err(error),
            }
        }
        self.send_heartbeats().await;
        let first_attempts = self.rebalance().await;
        join_all(first_attempts).await;
        Ok(())
    }

    /// Fails if a master will not apply the topic's selection. One that is down is asked before its pulls.
    async fn check_selection(&self, topic: &str, route: &TopicRoute) -> Result<(), Error> {
        let selector = &self.selectors[topic];
        let offers = route
            .masters()
            .map(|master| selector.server_for(&self.connections, route, master));
        let mut failures = join_all(offers).await.into_iter().filter_map(Result::err);
        failures
            .find(|error| !error.is_transport())
            .map_or(Ok(()), Err)
    }

    /// Runs until the consumer is stopped. An error is that of a worker's last commit.
    pub(super) async fn run(mut self) -> Result<(), Error> {
        let stop = self.stop.clone();
        stop.run_until_cancelled(self.keep_balanced()).await;
        // The other members take over at the unregistration, so the offsets are committed first.
        let result = self.wait_for_workers().await;
        self.unregister().await;
        result
    }

    async fn keep_balanced(&mut self) {
        loop {
            let request = self.shared.rebalance_requested.notified();
            let is_requested = tokio::time::timeout(TICK, request).await.is_ok();

            // The queue of a worker that has ended may need a new one: it may have been allocated
            // to this member again, or its offset may have been reset.
            let ended: Vec<_> = self
                .workers
                .extract_if(.., |_, worker| worker.task.is_finished())
                .collect();
            let has_worker_ended = !ended.is_empty();
            for (queue, worker) in ended {
                self.join_worker(queue, worker).await;
            }

            let is_due = self
                .balanced_at
                .is_none_or(|last| last.elapsed() >= REBALANCE_INTERVAL);
            let has_new_broker = self.send_heartbeats().await == Registration::New;
            if is_requested || has_worker_ended || is_due || has_new_broker {
                self.rebalance().await;
            }
        }
    }

    async fn wait_for_workers(&mut self) -> Result<(), Error> {
        for (queue, worker) in std::mem::take(&mut self.workers) {
            self.join_worker(queue, worker).await;
        }
        self.unsaved
            .pop_first()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn join_worker(&mut self, queue: MessageQueue, worker: WorkerHandle) {
        let last_commit = worker.task.await.unwrap_or_else(|cause| {
            let cause = format!("the reader of a queue was abandoned: {cause}");
            Some(Err(Error::new(ErrorKind::Connection, cause)))
        });
        match last_commit {
            Some(Ok(())) => _ = self.unsaved.remove(&queue),
            Some(Err(error)) => {
                self.shared.report(error.clone());
                self.unsaved.insert(queue, error);
            }
            None => {}
        }
    }

    /// A failure is ignored, since a broker also drops a member whose connection closes.
    async fn unregister(&self) {
        let request = UnregisterClient {
            client_id: Some(self.connections.client_id.clone()),
            consumer_group: Some(self.shared.options.group.clone()),
            producer_group: None,
        };
        let servers = self.heartbeats.registered_servers(&self.connections);
        let calls = servers
            .iter()
            .map(|address| self.connections.call(address, &request));
        join_all(calls).await;
    }

    async fn send_heartbeats(&self) -> Registration {
        let mut servers = BTreeSet::new();
        for topic in self.shared.options.subscriptions.keys() {
            if let Some(route) = self.connections.routes.cached(topic) {
                servers.extend(route.servers().cloned());
            }
        }
        self.heartbeats
            .send_where_due(&self.connections, servers)
            .await
    }

    /// Brings the workers into line with this member's share of each topic. A topic whose share
    /// cannot be worked out keeps its workers.
    async fn rebalance(&mut self) -> Vec<FirstAttempt> {
        let shared = self.shared.clone();
        let reset_queues: Vec<_> = shared.pending_resets.lock().keys().cloned().collect();
        let mut first_attempts = Vec::new();
        let mut is_complete = true;
        for topic in shared.options.subscriptions.keys() {
            let own_queues = match self.own_queues(topic).await {
                Ok(own_queues) => own_queues,
                Err(error) => {
                    is_complete = false;
                    self.report_rebalance_failure(topic, error);
                    continue;
                }
            };
            self.release_workers(topic, &own_queues, &reset_queues);
            self.discard_resets_of_other_members(topic, &own_queues);
            for queue in own_queues {
                if !self.workers.contains_key(&queue) {
                    first_attempts.push(self.start_worker(queue));
                }
            }
        }
        self.balanced_at = is_complete.then(Instant::now);
        first_attempts
    }

    fn report_rebalance_failure(&self, topic: &str, error: Error) {
        // A group's first heartbeat creates its retry topic, so at first that topic has no route.
        let is_expected =
            error.kind() == ErrorKind::UnknownTopic && topic.starts_with(RETRY_PREFIX);
        if !is_expected {
            self.shared.report(error);
        }
    }

    /// Stops the workers of a topic whose queues are no longer this member's. A worker whose offset
    /// was reset is stopped too, and a later rebalance starts a new one at that offset.
    fn release_workers(
        &self,
        topic: &str,
        own_queues: &[MessageQueue],
        reset_queues: &[MessageQueue],
    ) {
        for (queue, worker) in &self.workers {
            if queue.topic == topic && (!own_queues.contains(queue) || reset_queues.contains(queue))
            {
                worker.release.cancel();
            }
        }
    }

    /// Every member is told of every reset, and applies those of its own queues.
    fn discard_resets_of_other_members(&self, topic: &str, own_queues: &[MessageQueue]) {
        let mut pending_resets = self.shared.pending_resets.lock();
        pending_resets.retain(|queue, _| queue.topic != topic || own_queues.contains(queue));
    }

    async fn own_queues(&self, topic: &str) -> Result<Vec<MessageQueue>, Error> {
        let routes = &self.connections.routes;
        let route = match routes.refresh(topic).await {
            Ok(route) => route,
            Err(error) => routes.cached(topic).ok_or(error)?,
        };
        let options = &self.shared.options;
        if options.is_broadcasting() {
            return Ok(route.readable.clone());
        }
        // The route may have a new broker, which lists this member only after a heartbeat.
        self.send_heartbeats().await;
        let member_ids = self.member_ids(&route).await?;
        let own_id = &self.connections.client_id;
        Ok(options
            .allocation
            .share(&route.readable, member_ids, own_id))
    }

    /// Asks the topic's servers until one answers. Those that have failed lately come last.
    async fn member_ids(&self, route: &TopicRoute) -> Result<Vec<String>, Error> {
        let request = ListConsumerIds {
            group: self.shared.options.group.clone(),
        };
        let mut servers: Vec<&String> = route.servers().collect();
        servers.sort_by_key(|address| self.connections.is_avoided(address));
        let mut last_error = Error::new(ErrorKind::NoMaster, "the topic has no broker");
        for address in servers {
            match self.connections.call(address, &request).await {
                Ok(members) => return Ok(members.consumer_id_list),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    fn start_worker(&mut self, queue: MessageQueue) -> FirstAttempt {
        // All messages of a queue that has appeared since the start were sent after the start.
        let start = if self.initial_queues.contains(&queue) {
            self.shared.options.start
        } else {
            Position::First
        };
        let release = self.stop.child_token();
        let assignment = Assignment {
            shared: self.shared.clone(),
            remote: RemoteQueue {
                connections: self.connections.clone(),
                group: self.shared.options.group.as_str().into(),
                queue: queue.clone(),
            },
            offset_file: self.offset_file.clone(),
            selector: self.selectors[&queue.topic].clone(),
            start,
            release: release.clone(),
            consumer_stop: self.stop.clone(),
        };
        let reset_offset = self.shared.pending_resets.lock().remove(&queue);
        let (first_attempt_signal, first_attempt) = oneshot::channel();
        let task = tokio::spawn(worker::run(assignment, reset_offset, first_attempt_signal));
        self.workers.insert(queue, WorkerHandle { release, task });
        first_attempt
    }
}

fn heartbeat(shared: &Shared, client_id: &str) -> Heartbeat {
    let consumer = ConsumerData {
        consume_from_where: match shared.options.start {
            Position::Last => StartPolicy::Last,
            Position::Time(_) => StartPolicy::Time,
            Position::First | Position::Offset(_) => StartPolicy::First,
        },
        group_name: shared.options.group.clone(),
        message_model: shared.options.message_model(),
        subscription_data_set: shared.subscriptions(),
        ..ConsumerData::default()
    };
    Heartbeat {
        client_id: client_id.into(),
        consumer_data_set: vec![consumer],
        ..Heartbeat::default()
    }
}
