//! Clients, as members of groups. A client is known by its id: it may have several connections, and one
//! connection may carry several clients. It leaves its groups once it is on none.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_core::Core;
use retrorocket_core::link::ClientLink;
use retrorocket_core::state::{ConsumerGroup, Holder, Member};
use retrorocket_message::UnixMillis;
use retrorocket_message::consumer::{self, ConsumerData, Language, Subscription};
use retrorocket_message::names::MAX_CLIENT_ID_BYTES;
use retrorocket_service::accounts::Rights;
use retrorocket_service::resources::shrink_if_sparse;
use tokio::time::Instant;

use super::call::Call;
use super::link::GrpcLink;
use super::proto::Status;
use super::status::Code;

/// The ordinal of release 5.0.0. The SDKs number their own releases apart from the brokers'.
const FIRST_VERSION_WITH_GRPC: i32 = 413;
/// A receive renews a membership that is this old, since the heartbeats may be going to another broker.
const RENEWAL_TIME: Duration = Duration::from_secs(30);

/// The account is part of it, so that no account can take over the stream of another's client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClientKey {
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

impl Parts {
    fn consumer_in(&self, group: &str) -> Option<&ConsumerData> {
        self.consumer
            .as_ref()
            .filter(|data| data.group_name == group)
    }
}

fn has_topic(data: &ConsumerData, topic: &str) -> bool {
    data.subscription_data_set
        .iter()
        .any(|known| known.topic == topic)
}

/// What the table of members has accepted, and when.
struct Joined {
    parts: Parts,
    renewed: Instant,
}

pub(super) struct Client {
    core: Arc<Core>,
    clients: Arc<Clients>,
    key: ClientKey,
    pub(super) link: Arc<GrpcLink>,
    description: Arc<consumer::Connection>,
    /// The lock is held across a change, so that a heartbeat does not undo new settings.
    joined: Mutex<Joined>,
}

impl Client {
    pub(super) fn holder(&self) -> Holder {
        Holder::of(&self.key.id)
    }

    pub(super) fn take_part(&self, parts: Parts) -> Result<(), Status> {
        self.join(&mut self.joined.lock(), parts)
    }

    /// Joins or renews the groups, which are created if they are new.
    fn join(&self, joined: &mut Joined, parts: Parts) -> Result<(), Status> {
        let member = Member {
            link: self.link.clone(),
            client: self.description.clone(),
        };
        let consumers = Vec::from_iter(parts.consumer.clone());
        let membership = &self.core.consume.membership;
        membership.heartbeat(&member, consumers, &parts.published_topics)?;
        joined.parts = parts;
        joined.renewed = Instant::now();
        Ok(())
    }

    pub(super) fn renew(&self, group: Option<&str>) -> Result<(), Status> {
        let mut joined = self.joined.lock();
        let mut parts = joined.parts.clone();
        if let Some(group) = group {
            parts.consumer = Some(self.consumer_in(&parts, group));
        }
        self.join(&mut joined, parts)
    }

    /// A receive may overtake the client's settings, or be for a topic that it has added since.
    pub(super) fn subscribe(
        &self,
        group: &str,
        topic: &str,
        make: impl FnOnce() -> Subscription,
    ) -> Result<(), Status> {
        let mut joined = self.joined.lock();
        let is_subscribed = joined
            .parts
            .consumer_in(group)
            .is_some_and(|data| has_topic(data, topic));
        if is_subscribed && joined.renewed.elapsed() < RENEWAL_TIME {
            return Ok(());
        }
        let mut data = self.consumer_in(&joined.parts, group);
        if !has_topic(&data, topic) {
            data.subscription_data_set.push(make());
        }
        let parts = Parts {
            consumer: Some(data),
            published_topics: joined.parts.published_topics.clone(),
        };
        self.join(&mut joined, parts)
    }

    /// Until its settings say otherwise, a client subscribes as the rest of its group does.
    fn consumer_in(&self, parts: &Parts, group: &str) -> ConsumerData {
        if let Some(data) = parts.consumer_in(group) {
            return data.clone();
        }
        let as_the_rest = |rest: &ConsumerGroup| ConsumerData {
            subscription_data_set: rest.subscriptions().cloned().collect(),
            ..rest.data().clone()
        };
        let data = self.core.state.members.with_group(group, as_the_rest);
        ConsumerData {
            group_name: group.into(),
            ..data.unwrap_or_default()
        }
    }

    pub(super) fn leave(&self, group: Option<&str>) {
        let mut joined = self.joined.lock();
        let membership = &self.core.consume.membership;
        if let Some(group) = group {
            membership.leave_consumers(group, self.link.connection(), Some(&self.key.id));
            self.core.pops.holds.note_left(group, self.holder());
        }
        membership.disconnect(self.link.connection());
        joined.parts = Parts::default();
    }

    pub(super) fn note_cut_off(&self, group: &str, last_pop: UnixMillis) {
        self.core
            .pops
            .holds
            .note_cut_off(group, self.holder(), last_pop);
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

impl Call {
    pub(super) fn client_key(&self) -> Result<ClientKey, Status> {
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

    pub(super) fn find_or_add_client(&self, key: &ClientKey) -> Arc<Client> {
        let front = self.front();
        let mut clients = front.clients.0.lock();
        if let Some(client) = clients.get(key).and_then(Weak::upgrade) {
            return client;
        }
        let description = consumer::Connection {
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
            description: description.into(),
            joined: Mutex::new(Joined {
                parts: Parts::default(),
                renewed: Instant::now(),
            }),
        });
        clients.insert(key.clone(), Arc::downgrade(&client));
        client
    }
}
