//! The clients that use one connection, and what it has handed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_message::UnixMillis;
use retrorocket_service::resources::shrink_if_sparse;
use tokio::time::Instant;

use super::allowance::Charge;
use super::call::Call;
use super::clients::{Client, ClientKey};
use super::proto::Status;

/// A client that has made no call on a connection for this long is no longer counted as being on it.
const VISIT_TIME: Duration = Duration::from_secs(120);
/// About what a client or a group of it takes beside its subscriptions, which the table of members bounds.
const ENTRY_BYTES: usize = 4 << 10;

/// One client's use of one connection.
struct Visit {
    client: Arc<Client>,
    last_call: Instant,
    /// It has asked for a route here, so its configured endpoints lead to this broker.
    is_at_access_point: bool,
    /// For each group, when it was last given messages that stay hidden while it lives.
    last_pops: BTreeMap<String, UnixMillis>,
    charges: Vec<Charge>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        for (group, last_pop) in &self.last_pops {
            self.client.note_cut_off(group, *last_pop);
        }
    }
}

#[derive(Default)]
pub(super) struct Visits(Mutex<HashMap<ClientKey, Visit>>);

impl Visits {
    pub(super) fn expire(&self) {
        let mut visits = self.0.lock();
        visits.retain(|_, visit| visit.last_call.elapsed() < VISIT_TIME);
        shrink_if_sparse(&mut visits);
    }
}

impl Call {
    pub(super) fn client(&self) -> Result<Arc<Client>, Status> {
        self.visit(|visit| Ok(visit.client.clone()))
    }

    /// The messages of that pop come back soon after the call's connection has closed.
    pub(super) fn note_held(&self, group: &str, popped_at: UnixMillis) -> Result<(), Status> {
        self.visit(|visit| {
            match visit.last_pops.get_mut(group) {
                Some(last_pop) => *last_pop = popped_at.max(*last_pop),
                None => {
                    visit
                        .charges
                        .push(self.connection.allowance.charge(ENTRY_BYTES)?);
                    visit.last_pops.insert(group.into(), popped_at);
                }
            }
            Ok(())
        })
    }

    pub(super) fn note_access_point(&self) -> Result<(), Status> {
        self.visit(|visit| {
            visit.is_at_access_point = true;
            Ok(())
        })
    }

    pub(super) fn is_at_access_point(&self) -> Result<bool, Status> {
        self.visit(|visit| Ok(visit.is_at_access_point))
    }

    fn visit<T>(&self, look: impl FnOnce(&mut Visit) -> Result<T, Status>) -> Result<T, Status> {
        let key = self.client_key()?;
        let mut visits = self.connection.visits.0.lock();
        let visit = match visits.get_mut(&key) {
            Some(visit) => visit,
            None => {
                let visit = Visit {
                    charges: vec![self.connection.allowance.charge(ENTRY_BYTES)?],
                    client: self.find_or_add_client(&key),
                    last_call: Instant::now(),
                    is_at_access_point: false,
                    last_pops: BTreeMap::new(),
                };
                visits.entry(key).or_insert(visit)
            }
        };
        visit.last_call = Instant::now();
        if let (Some(last), Some(rights)) = (&visit.client.link.rights, &self.rights) {
            last.set(rights.clone());
        }
        look(visit)
    }
}
