//! Queue locks for orderly consumers. They are advisory, owned by a client id, and outlive its connection.

use std::collections::BTreeSet;

use foldhash::HashMap;
use retrorocket_remoting::bodies::{LockRequest, MessageQueue};
use serde::{Deserialize, Serialize};

const LEASE_MILLIS: i64 = 60_000;
const MAX_LOCKS: usize = 500_000;
const MAX_NAMES_BYTES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lock {
    group: String,
    queue: MessageQueue,
    owner: String,
    renewed: i64,
}

#[derive(Default)]
pub(crate) struct Locks(HashMap<(String, MessageQueue), (String, i64)>);

impl Locks {
    /// Returns the queues that the caller now holds.
    pub(crate) fn lock(&mut self, request: LockRequest, now: i64) -> BTreeSet<MessageQueue> {
        let LockRequest { client_id, consumer_group: group, mq_set: mut queues } = request;
        queues.retain(|queue| {
            if group.len() + client_id.len() + queue.topic.len() + queue.broker_name.len() > MAX_NAMES_BYTES {
                return false;
            }
            let key = (group.clone(), queue.clone());
            let is_granted = match self.0.get(&key) {
                Some((owner, renewed)) => *owner == client_id || now - renewed > LEASE_MILLIS,
                None => self.0.len() < MAX_LOCKS,
            };
            self.0.extend(is_granted.then(|| (key, (client_id.clone(), now))));
            is_granted
        });
        queues
    }

    pub(crate) fn unlock(&mut self, request: LockRequest) {
        let mut key = (request.consumer_group, MessageQueue::default());
        for queue in request.mq_set {
            key.1 = queue;
            if self.0.get(&key).is_some_and(|(owner, _)| *owner == request.client_id) {
                self.0.remove(&key);
            }
        }
    }

    pub(crate) fn expire(&mut self, now: i64) {
        self.0.retain(|_, (_, renewed)| now - *renewed <= LEASE_MILLIS);
    }

    pub(crate) fn to_saved(&self) -> Vec<Lock> {
        self.0
            .clone()
            .into_iter()
            .map(|((group, queue), (owner, renewed))| Lock { group, queue, owner, renewed })
            .collect()
    }

    pub(crate) fn from_saved(locks: Vec<Lock>) -> Self {
        Self(locks.into_iter().map(|lock| ((lock.group, lock.queue), (lock.owner, lock.renewed))).collect())
    }
}

#[test]
fn a_lock_passes_on_only_when_released_or_lapsed() {
    let request = |client: &str| LockRequest {
        client_id: client.into(),
        mq_set: [MessageQueue::default()].into(),
        ..Default::default()
    };
    let mut locks = Locks::default();
    let granted = [("a", 0), ("b", 1), ("a", 30_000), ("b", 90_000), ("b", 90_001)]
        .map(|(client, now)| locks.lock(request(client), now).len());
    assert_eq!(granted, [1, 0, 1, 0, 1]);
    locks.unlock(request("a"));
    let mut locks = Locks::from_saved(locks.to_saved());
    assert!(locks.lock(request("a"), 90_002).is_empty());
    locks.unlock(request("b"));
    assert_eq!(locks.lock(request("a"), 90_002).len(), 1);
}
