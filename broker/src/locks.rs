//! Queue locks for orderly consumers. They are advisory, owned by a client id, and outlive its connection.

use std::collections::BTreeSet;

use foldhash::HashMap;
use retrorocket_remoting::bodies::{LockRequest, LockedQueues, MessageQueue};
use retrorocket_remoting::requests::LockQueues;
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
pub(crate) struct Locks {
    table: HashMap<(String, MessageQueue), (String, i64)>,
    /// Counts changes of owner.
    revision: u64,
}

impl Locks {
    /// Returns the queues that the caller now holds.
    pub(crate) fn lock(&mut self, request: LockRequest, now: i64) -> BTreeSet<MessageQueue> {
        let LockRequest {
            client_id,
            consumer_group: group,
            mq_set: mut queues,
        } = request;
        queues.retain(|queue| {
            if group.len() + client_id.len() + queue.topic.len() + queue.broker_name.len()
                > MAX_NAMES_BYTES
            {
                return false;
            }
            let key = (group.clone(), queue.clone());
            let is_granted = match self.table.get(&key) {
                Some((owner, renewed)) => *owner == client_id || now - renewed > LEASE_MILLIS,
                None => self.table.len() < MAX_LOCKS,
            };
            if is_granted {
                let old = self.table.insert(key, (client_id.clone(), now));
                self.revision += u64::from(old.is_none_or(|old| old.0 != client_id));
            }
            is_granted
        });
        queues
    }

    pub(crate) fn unlock(&mut self, request: LockRequest) {
        let mut key = (request.consumer_group, MessageQueue::default());
        for queue in request.mq_set {
            key.1 = queue;
            if self
                .table
                .get(&key)
                .is_some_and(|(owner, _)| *owner == request.client_id)
            {
                self.table.remove(&key);
                self.revision += 1;
            }
        }
    }

    pub(crate) fn expire(&mut self, now: i64) {
        self.revision += self
            .table
            .extract_if(|_, (_, renewed)| now - *renewed > LEASE_MILLIS)
            .count() as u64;
    }

    /// For a new master: an owner may have renewed a moment ago with the old one.
    pub(crate) fn restart_leases(&mut self, now: i64) {
        self.table
            .values_mut()
            .for_each(|(_, renewed)| *renewed = now);
    }

    pub(crate) fn unless_known(&self, revision: Option<u64>) -> (u64, Option<Vec<Lock>>) {
        (
            self.revision,
            (revision != Some(self.revision)).then(|| self.to_saved()),
        )
    }

    pub(crate) fn to_saved(&self) -> Vec<Lock> {
        self.table
            .clone()
            .into_iter()
            .map(|((group, queue), (owner, renewed))| Lock {
                group,
                queue,
                owner,
                renewed,
            })
            .collect()
    }

    pub(crate) fn replace(&mut self, locks: Vec<Lock>) {
        self.table = locks
            .into_iter()
            .map(|lock| ((lock.group, lock.queue), (lock.owner, lock.renewed)))
            .collect();
        self.revision += 1;
    }
}

impl crate::Broker {
    pub(crate) fn lock_queues(&self, request: LockQueues) -> LockedQueues {
        LockedQueues {
            queues: self
                .locks
                .lock()
                .lock(request.body, retrorocket_message::now_millis()),
        }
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
    let granted = [
        ("a", 0),
        ("b", 1),
        ("a", 30_000),
        ("b", 90_000),
        ("b", 90_001),
    ]
    .map(|(client, now)| locks.lock(request(client), now).len());
    assert_eq!(granted, [1, 0, 1, 0, 1]);
    locks.unlock(request("a"));
    locks.replace(locks.to_saved());
    assert!(locks.lock(request("a"), 90_002).is_empty());
    locks.unlock(request("b"));
    assert_eq!(locks.lock(request("a"), 90_002).len(), 1);
}
