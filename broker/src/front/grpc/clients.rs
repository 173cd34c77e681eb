//! Clients, as members of groups. A client is known by its id: it may have several connections, and one
//! connection may carry several clients. It leaves its groups once it is on none.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_core::Core;
use retrorocket_core::link::ClientLink;
use retrorocket_core::state::{ConsumerGroup, Holder, Member};
use retrorocket_message::consumer::{Connection, ConsumerData, Language, Subscription};
use retrorocket_message::names::MAX_CLIENT_ID_BYTES;
use retrorocket_service::accounts::Rights;
use retrorocket_service::resources::shrink_if_sparse;
use tokio::time::Instant;

use super::allowance::Charge;
use super::call::Call;
use super::link::GrpcLink;
use super::proto::Status;
use super::status::Code;

/// The ordinal of release 5.0.0. The SDKs number their own releases apart from the brokers'.
const FIRST_VERSION_WITH_GRPC: i32 = 413;
/// A client that has made no call on a connection for this long is no longer counted as being on it.
const VISIT_TIME: Duration = Duration::from_secs(120);
/// About what a client takes beside its subscriptions, which the table of members bounds.
const CLIENT_BYTES: usize = 4 << 10;

/// The account is part of it, so that no account can speak for another's client.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKey {
    account: Option<Arc<str>>,
    id: String,
}

#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<ClientKey, Weak<Client>>>);

/// What a client takes part in. Its heartbeats renew this, but do not repeat it.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub(super) consumer: Option<ConsumerData>,
    /// A producer is asked about transactions as a member of a group that is named after their topic.
    pub(super) published_topics: Vec<String>,
}

pub(super) struct Client {
    core: Arc<Core>,
    clients: Arc<Clients>,
    key: ClientKey,
    pub(super) link: Arc<GrpcLink>,
    connection: Arc<Connection>,
    parts: Mutex<Parts>,
}

impl Client {
    fn holder(&self) -> Holder {
        Holder::of(&self.key.id)
    }

    /// Joins or renews the groups, which are created if they are new.
    pub(super) fn take_part(&self, parts: Parts) -> Result<(), Status> {
        let member = Member {
            link: self.link.clone(),
            client: self.connection.clone(),
        };
        let consumers = Vec::from_iter(parts.consumer.clone());
        self.core
            .consume
            .membership
            .heartbeat(&member, consumers, &parts.published_topics)?;
        *self.parts.lock() = parts;
        Ok(())
    }

    pub(super) fn renew(&self, group: Option<&str>) -> Result<(), Status> {
        let parts = match group {
            Some(group) => self.parts_in(group),
            None => self.parts.lock().clone(),
        };
        self.take_part(parts)
    }

    /// A receive may overtake the client's settings, or be for a topic that it has added since.
    pub(super) fn subscribe(
        &self,
        group: &str,
        topic: &str,
        make: impl FnOnce() -> Subscription,
    ) -> Result<(), Status> {
        let has_topic = |data: &ConsumerData| {
            data.group_name == group
                && data
                    .subscription_data_set
                    .iter()
                    .any(|known| known.topic == topic)
        };
        if self.parts.lock().consumer.as_ref().is_some_and(has_topic) {
            return Ok(());
        }
        let mut parts = self.parts_in(group);
        if let Some(data) = parts.consumer.as_mut().filter(|data| !has_topic(data)) {
            data.subscription_data_set.push(make());
        }
        self.take_part(parts)
    }

    /// Until its settings say otherwise, a client subscribes as the rest of its group does.
    fn parts_in(&self, group: &str) -> Parts {
        let mut parts = self.parts.lock().clone();
        if parts
            .consumer
            .as_ref()
            .is_none_or(|data| data.group_name != group)
        {
            let as_the_rest = |rest: &ConsumerGroup| ConsumerData {
                subscription_data_set: rest.subscriptions().cloned().collect(),
                ..rest.data().clone()
            };
            parts.consumer = Some(ConsumerData {
                group_name: group.into(),
                ..self
                    .core
                    .state
                    .members
                    .with_group(group, as_the_rest)
                    .unwrap_or_default()
            });
        }
        parts
    }

    pub(super) fn leave(&self, group: Option<&str>) {
        let membership = &self.core.consume.membership;
        if let Some(group) = group {
            membership.leave_consumers(group, self.link.connection(), Some(&self.key.id));
            self.core.pops.holds.note_left(group, self.holder());
        }
        membership.disconnect(self.link.connection());
        *self.parts.lock() = Parts::default();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.core
            .consume
            .membership
            .disconnect(self.link.connection());
        let mut clients = self.clients.0.lock();
        // The client may be back already, on a new connection.
        if clients
            .get(&self.key)
            .is_some_and(|known| known.strong_count() == 0)
        {
            clients.remove(&self.key);
            shrink_if_sparse(&mut clients);
        }
    }
}

/// One client's use of one connection.
struct Visit {
    client: Arc<Client>,
    last_call: Instant,
    /// The groups in which it has received messages that stay hidden while it lives.
    holding_in: BTreeSet<String>,
    charges: Vec<Charge>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        for group in &self.holding_in {
            self.client
                .core
                .pops
                .holds
                .note_cut_off(group, self.client.holder());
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

    /// The messages that this holder is given come back soon after the call's connection has closed.
    pub(super) fn holder_in(&self, group: &str) -> Result<Holder, Status> {
        self.visit(|visit| {
            if !visit.holding_in.contains(group) {
                visit
                    .charges
                    .push(self.connection.allowance.charge(CLIENT_BYTES)?);
                visit.holding_in.insert(group.into());
            }
            Ok(visit.client.holder())
        })
    }

    fn visit<T>(&self, look: impl FnOnce(&mut Visit) -> Result<T, Status>) -> Result<T, Status> {
        let key = self.client_key()?;
        let mut visits = self.connection.visits.0.lock();
        let visit = match visits.get_mut(&key) {
            Some(visit) => visit,
            None => {
                let visit = Visit {
                    charges: vec![self.connection.allowance.charge(CLIENT_BYTES)?],
                    client: self.find_or_add_client(&key),
                    last_call: Instant::now(),
                    holding_in: BTreeSet::new(),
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

    fn client_key(&self) -> Result<ClientKey, Status> {
        let id = self.header("x-mq-client-id");
        if !(1..=MAX_CLIENT_ID_BYTES).contains(&id.len()) {
            return Err(Code::ClientIdRequired.because(format_args!(
                "the header x-mq-client-id must be 1 to {MAX_CLIENT_ID_BYTES} bytes long"
            )));
        }
        let account = match &self.rights {
            Some(Rights::Of(account)) => Some(account.credentials.access_key.clone()),
            Some(Rights::Unlimited) | None => None,
        };
        Ok(ClientKey {
            account,
            id: id.into(),
        })
    }

    fn find_or_add_client(&self, key: &ClientKey) -> Arc<Client> {
        let front = self.front();
        let mut clients = front.clients.0.lock();
        if let Some(client) = clients.get(key).and_then(Weak::upgrade) {
            return client;
        }
        let connection = Connection {
            client_addr: self.connection.address.to_string(),
            client_id: key.id.clone(),
            language: Language::from_text(&self.header("x-mq-language")),
            version: FIRST_VERSION_WITH_GRPC,
        };
        let gate = self.core().state.accounts.gate().cloned();
        let client = Arc::new(Client {
            core: self.core().clone(),
            clients: front.clients.clone(),
            key: key.clone(),
            link: GrpcLink::new(front.budget.clone(), gate).into(),
            connection: connection.into(),
            parts: Mutex::default(),
        });
        clients.insert(key.clone(), Arc::downgrade(&client));
        client
    }
}
