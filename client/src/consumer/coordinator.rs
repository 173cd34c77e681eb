//! Membership: heartbeats, and starting and stopping a worker for each queue that is ours.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_remoting::bodies::{
    ConsumerData, Heartbeat, MessageModel, StartPolicy, Subscription,
};
use retrorocket_remoting::requests::{ListConsumerIds, UnregisterClient};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::offset_file::OffsetFile;
use super::worker::Worker;
use crate::connections::Links;
use crate::remote_queue::QueueCalls;
use crate::routes::TopicRoute;
use crate::{Error, ErrorKind, MessageQueue, Position};

const TICK: Duration = Duration::from_secs(1);
const REBALANCE_INTERVAL: Duration = Duration::from_secs(10);

struct Running {
    release: CancellationToken,
    task: JoinHandle<Result<(), Error>>,
}

pub(super) struct Coordinator {
    shared: Arc<Shared>,
    links: Arc<Links>,
    file: Option<Arc<OffsetFile>>,
    stop: CancellationToken,
    heartbeat: Heartbeat,
    workers: BTreeMap<MessageQueue, Running>,
    /// The queues that existed at the start. Only they begin at the configured position.
    first_queues: BTreeSet<MessageQueue>,
    /// None while the last rebalance left something undone.
    balanced_at: Option<Instant>,
}

impl Shared {
    pub(super) fn subscriptions(&self) -> Vec<Subscription> {
        self.options
            .subscriptions
            .iter()
            .map(|(topic, tags)| Subscription::new(topic, tags, self.started_millis))
            .collect()
    }

    pub(super) fn model(&self) -> MessageModel {
        if self.options.offset_file.is_some() {
            MessageModel::Broadcasting
        } else {
            MessageModel::Clustering
        }
    }
}

impl Coordinator {
    pub(super) fn new(
        shared: Arc<Shared>,
        links: Arc<Links>,
        file: Option<Arc<OffsetFile>>,
        stop: CancellationToken,
    ) -> Self {
        let consumer = ConsumerData {
            consume_from_where: match shared.options.start {
                Position::Last => StartPolicy::Last,
                Position::Time(_) => StartPolicy::Time,
                _ => StartPolicy::First,
            },
            group_name: shared.options.group.clone(),
            message_model: shared.model(),
            subscription_data_set: shared.subscriptions(),
            ..ConsumerData::default()
        };
        let heartbeat = Heartbeat {
            client_id: links.client_id.clone(),
            consumer_data_set: vec![consumer],
            ..Heartbeat::default()
        };
        Self {
            shared,
            links,
            file,
            stop,
            heartbeat,
            workers: BTreeMap::new(),
            first_queues: BTreeSet::new(),
            balanced_at: None,
        }
    }

    pub(super) async fn join(&mut self) -> Result<(), Error> {
        for topic in self
            .shared
            .options
            .subscriptions
            .keys()
            .filter(|topic| !topic.starts_with(RETRY_PREFIX))
        {
            match self.links.client.routes.refresh(topic).await {
                Ok(route) => self.first_queues.extend(route.readable.iter().cloned()),
                Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
                Err(error) => return Err(error),
            }
        }
        self.greet().await;
        join_all(self.rebalance().await).await;
        Ok(())
    }

    pub(super) async fn run(mut self) -> Result<(), Error> {
        let (shared, stop) = (self.shared.clone(), self.stop.clone());
        let coordinate = async {
            loop {
                let is_asked = tokio::time::timeout(TICK, shared.rebalance.notified())
                    .await
                    .is_ok();
                // A released queue may be ours again, and a reset waits for its worker.
                let count = self.workers.len();
                self.workers.retain(|_, worker| !worker.task.is_finished());
                let is_due = self
                    .balanced_at
                    .is_none_or(|last| last.elapsed() >= REBALANCE_INTERVAL);
                if self.greet().await || is_asked || is_due || self.workers.len() < count {
                    self.rebalance().await;
                }
            }
        };
        stop.run_until_cancelled(coordinate).await;

        let results = join_all(
            std::mem::take(&mut self.workers)
                .into_values()
                .map(|worker| worker.task),
        )
        .await;
        let (client_id, consumer_group) = (
            Some(self.links.client_id.clone()),
            Some(shared.options.group.clone()),
        );
        let farewell = UnregisterClient {
            client_id,
            consumer_group,
            producer_group: None,
        };
        join_all(
            self.links
                .greeted()
                .iter()
                .map(|address| self.links.call(address, &farewell)),
        )
        .await;
        results.into_iter().flatten().collect()
    }

    async fn greet(&self) -> bool {
        let routes = self
            .shared
            .options
            .subscriptions
            .keys()
            .filter_map(|topic| self.links.client.routes.cached(topic));
        let addresses = routes
            .flat_map(|route| route.brokers.clone())
            .flat_map(|broker| broker.broker_addrs.into_values());
        self.links.greet(addresses.collect(), &self.heartbeat).await
    }

    /// Returns a signal for each new worker, which comes once it has tried to fix its starting place.
    async fn rebalance(&mut self) -> Vec<oneshot::Receiver<()>> {
        let (shared, mut started, mut is_complete) = (self.shared.clone(), Vec::new(), true);
        let resets: Vec<MessageQueue> = shared.resets.lock().keys().cloned().collect();
        for (topic, expression) in &shared.options.subscriptions {
            let own = match self.own_queues(topic).await {
                Ok(own) => own,
                Err(error) => {
                    is_complete = false;
                    // The retry topic comes into being with our first heartbeat.
                    if !(error.kind() == ErrorKind::UnknownTopic && topic.starts_with(RETRY_PREFIX))
                    {
                        shared.report(error);
                    }
                    continue;
                }
            };
            let is_kept = |queue: &MessageQueue| {
                queue.topic != *topic || (own.contains(queue) && !resets.contains(queue))
            };
            self.workers
                .iter()
                .filter(|(queue, _)| !is_kept(queue))
                .for_each(|(_, worker)| worker.release.cancel());
            // Another member applies the resets of its own queues.
            shared
                .resets
                .lock()
                .retain(|queue, _| queue.topic != *topic || own.contains(queue));
            for queue in own {
                if !self.workers.contains_key(&queue) {
                    started.push(self.start_worker(queue, expression));
                }
            }
        }
        self.balanced_at = is_complete.then(Instant::now);
        started
    }

    async fn own_queues(&self, topic: &str) -> Result<Vec<MessageQueue>, Error> {
        let routes = &self.links.client.routes;
        let route = match routes.refresh(topic).await {
            Ok(route) => route,
            Err(error) => routes.cached(topic).ok_or(error)?,
        };
        if self.file.is_some() {
            return Ok(route.readable.clone());
        }
        self.greet().await;
        Ok(self.shared.options.allocation.share(
            &route.readable,
            self.members(&route).await?,
            &self.links.client_id,
        ))
    }

    async fn members(&self, route: &TopicRoute) -> Result<Vec<String>, Error> {
        let mut addresses: Vec<&String> = route
            .brokers
            .iter()
            .flat_map(|broker| broker.broker_addrs.values())
            .collect();
        addresses.sort_by_key(|address| self.links.is_avoided(address));
        let mut result = Err(Error::new(ErrorKind::NoMaster, "the topic has no broker"));
        for address in addresses {
            result = self
                .links
                .call(
                    address,
                    &ListConsumerIds {
                        group: self.shared.options.group.clone(),
                    },
                )
                .await;
            if result.is_ok() {
                break;
            }
        }
        result.map(|members| members.consumer_id_list)
    }

    fn start_worker(&mut self, queue: MessageQueue, expression: &str) -> oneshot::Receiver<()> {
        let (release, (on_placed, placed)) = (self.stop.child_token(), oneshot::channel());
        let worker = Worker {
            shared: self.shared.clone(),
            calls: QueueCalls {
                links: self.links.clone(),
                group: self.shared.options.group.as_str().into(),
                queue: queue.clone(),
            },
            file: self.file.clone(),
            expression: expression.into(),
            start: if self.first_queues.contains(&queue) {
                self.shared.options.start
            } else {
                Position::First
            },
            release: release.clone(),
            consumer_stop: self.stop.clone(),
        };
        let reset = self.shared.resets.lock().remove(&queue);
        self.workers.insert(
            queue,
            Running {
                release,
                task: tokio::spawn(worker.run(reset, on_placed)),
            },
        );
        placed
    }
}
