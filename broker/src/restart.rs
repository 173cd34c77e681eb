//! Restarts that clients barely notice.
//!
//! A client tells a restarted broker who it is only with its next heartbeat, up to 30 s later. Until then its pulls
//! are served unfiltered (it filters again itself), and its group keeps the members it had, so no queue moves.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::now_millis;
use retrorocket_service::files::load_json;
use retrorocket_store::{Config, SIDE_FOLDER};
use serde::{Deserialize, Serialize};

use crate::Broker;
use crate::locks::{Lock, Locks};

const GRACE: Duration = Duration::from_secs(35);
/// After a longer stop, the saved members say little about who is still there.
const SAVED_MEMBERS_LAST_MILLIS: i64 = 10 * 60_000;

type Members = BTreeMap<String, BTreeSet<String>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    time: i64,
    members: Members,
    locks: Vec<Lock>,
}

pub(crate) struct Grace {
    /// None for a broker that has never run, of which no client can know.
    until: Mutex<Option<Instant>>,
    expected: Mutex<Members>,
    path: PathBuf,
}

impl Grace {
    /// Takes what the last clean stop saved. It is used once: after a crash it would be out of date.
    pub(crate) fn begin(config: &Config, is_first_start: bool) -> io::Result<(Self, Locks)> {
        let path = config.root.join(SIDE_FOLDER).join("clients.json");
        let saved: Option<Saved> = load_json(&path)
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()
            .flatten();
        let saved = saved
            .filter(|saved| now_millis() - saved.time < SAVED_MEMBERS_LAST_MILLIS)
            .unwrap_or_default();
        config.disk.remove(&path)?;
        let until = (!is_first_start).then(|| Instant::now() + GRACE);
        let mut locks = Locks::default();
        locks.replace(saved.locks);
        Ok((
            Self {
                until: Mutex::new(until),
                expected: Mutex::new(saved.members),
                path,
            },
            locks,
        ))
    }

    /// For a new master, which some clients may not have greeted yet.
    pub(crate) fn renew(&self) {
        *self.until.lock() = Some(Instant::now() + GRACE);
    }

    pub(crate) fn is_active(&self) -> bool {
        self.until
            .lock()
            .is_some_and(|until| Instant::now() < until)
    }

    pub(crate) fn expected_members(&self, group: &str) -> BTreeSet<String> {
        self.expected
            .lock()
            .get(group)
            .filter(|_| self.is_active())
            .cloned()
            .unwrap_or_default()
    }

    /// True if the client was expected.
    pub(crate) fn forget(&self, group: &str, client_id: &str) -> bool {
        self.expected
            .lock()
            .get_mut(group)
            .is_some_and(|ids| ids.remove(client_id))
    }
}

impl Broker {
    /// Once the grace is over, lets groups share out the queues of members that did not come back.
    pub(crate) fn end_grace(&self) {
        if !self.grace.is_active() {
            let expected = std::mem::take(&mut *self.grace.expected.lock());
            expected.keys().for_each(|group| self.notify_members(group));
        }
    }

    pub(crate) fn save_clients(&self) -> io::Result<()> {
        let mut groups: BTreeSet<String> = self.grace.expected.lock().keys().cloned().collect();
        groups.extend(
            self.clients
                .lock()
                .consumer_groups()
                .map(|(name, _)| name.clone()),
        );
        let with_ids =
            |group: String| Some((self.consumer_ids(&group).ok()?.consumer_id_list, group));
        let members = groups
            .into_iter()
            .filter_map(with_ids)
            .map(|(ids, group)| (group, ids.into_iter().collect()))
            .collect();
        let saved = Saved {
            time: now_millis(),
            members,
            locks: self.locks.lock().to_saved(),
        };
        self.store.config().disk.save(&self.grace.path, &saved)
    }
}
