//! What each request needs of its account. These are a column of the table in `routes`.

use retrorocket_core::settings::BrokerSettings;
use retrorocket_message::names::{self, RETRY_PREFIX, SCHEDULE_TOPIC};
use retrorocket_message::properties::{self, REAL_TOPIC, RETRY_TOPIC};
use retrorocket_message::record::Record;
use retrorocket_remoting::bodies::LockRequest;
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Decode;
use retrorocket_service::accounts::Demand::{self, Join, Publish, Subscribe, Use};
use retrorocket_store::Store;

/// It is told each thing that a request needs.
pub(super) type Demands<'a> = &'a mut dyn FnMut(Demand<'_>);

type NameDemands = fn(&Frame<'_>, &BrokerSettings, Demands<'_>) -> Result<(), Refusal>;

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// A valid signature, and the permissions that the function names.
    Account(NameDemands),
    Admin,
    /// An admin, even while refusals are only reported. Otherwise anybody could make an account
    /// then, and keep it.
    AlwaysAdmin,
    /// Any account, by its signature alone and in any mode.
    Login,
    /// It needs no account, since it tells only what routes tell.
    Public,
    /// No account will do, but only a server of the cluster.
    Server,
}

impl Rule {
    /// It is an error if the request cannot be decoded.
    pub(super) fn name_demands(
        self,
        frame: &Frame<'_>,
        settings: &BrokerSettings,
        demand: Demands<'_>,
    ) -> Result<(), Refusal> {
        match self {
            Self::Account(name_demands) => name_demands(frame, settings, demand)?,
            Self::Login | Self::Public => {}
            Self::Admin | Self::AlwaysAdmin | Self::Server => demand(Demand::Administer),
        }
        Ok(())
    }
}

/// Declares a rule by what it demands of the decoded request.
macro_rules! rules {
    ($($(#[$meta:meta])* $name:ident: |$request:ident: $type:ty, $demand:ident| $body:block)*) => {$(
        $(#[$meta])*
        pub(super) const $name: Rule = Rule::Account(|frame, _, $demand| {
            let $request = <$type>::decode(frame)?;
            $body
            Ok(())
        });
    )*};
}

/// Clients write their traces under their own accounts, so every account may.
pub(super) const SEND: Rule = Rule::Account(|frame, settings, demand| {
    let topic = SendMessage::decode(frame)?.topic;
    if !(settings.has_trace_topic && topic == settings.trace_topic) {
        demand(Publish(&topic));
    }
    Ok(())
});

/// Any account may reply, but only into the cluster's reply topic.
pub(super) const REPLY: Rule = Rule::Account(|frame, settings, demand| {
    let topic = SendMessage::decode(frame)?.topic;
    if topic != names::reply_topic(&settings.cluster) {
        demand(Publish(&topic));
    }
    Ok(())
});

/// The request names only a log offset, so its handler judges it by the record that is there.
pub(super) const BY_RECORD: Rule = Rule::Account(|_, _, _| Ok(()));

rules! {
    RECALL: |request: RecallMessage, demand| { demand(Publish(&request.topic)); }
    PULL: |request: PullMessage<'_>, demand| { consume(&request.group, &request.topic, demand); }
    POP: |request: PopMessage, demand| { consume(&request.group, &request.topic, demand); }
    ACK: |request: AckMessage, demand| { consume(&request.group, &request.topic, demand); }
    HIDE: |request: ChangeHiddenTime, demand| { consume(&request.group, &request.topic, demand); }
    ASSIGN: |request: QueryAssignment, demand| { consume(&request.body.consumer_group, &request.body.topic, demand); }
    READ_OFFSET: |request: GetConsumerOffset, demand| { consume(&request.group, &request.topic, demand); }
    COMMIT: |request: CommitOffset, demand| { consume(&request.group, &request.topic, demand); }
    UPLOAD: |request: UploadFilter, demand| { consume(&request.group, &request.topic, demand); }
    CHECK: |request: CheckClient, demand| {
        consume(&request.body.group, &request.body.subscription_data.topic, demand);
    }
    /// Anybody may be in a producer group, but a check-back goes only to those who may publish.
    HEARTBEAT: |request: SendHeartbeat, demand| {
        for consumer in &request.body.consumer_data_set {
            demand(Join(&consumer.group_name));
            for subscription in &consumer.subscription_data_set {
                demand(Subscribe(&subscription.topic));
            }
        }
    }
    LEAVE: |request: UnregisterClient, demand| {
        if let Some(group) = request.consumer_group.filter(|group| !group.is_empty()) {
            demand(Join(&group));
        }
    }
    MEMBERS: |request: ListConsumerIds, demand| { demand(Join(&request.group)); }
    /// The handler also judges the record.
    SEND_BACK: |request: SendBack, demand| { demand(Join(&request.group)); }
    LOCK: |request: LockQueues, demand| { lock(&request.body, demand); }
    UNLOCK: |request: UnlockQueues, demand| { lock(&request.body, demand); }
    FIND: |request: FindByKey, demand| { demand(Subscribe(&request.topic)); }
    MIN_OFFSET: |request: GetMinOffset, demand| { demand(Use(&request.topic)); }
    MAX_OFFSET: |request: GetMaxOffset, demand| { demand(Use(&request.topic)); }
    EARLIEST: |request: GetEarliestTime, demand| { demand(Use(&request.topic)); }
    SEARCH: |request: SearchOffset, demand| { demand(Use(&request.topic)); }
    TOPIC_STATS: |request: GetTopicStats, demand| { demand(Use(&request.topic)); }
}

#[inline]
fn consume(group: &str, topic: &str, demand: Demands<'_>) {
    demand(Join(group));
    demand(Subscribe(topic));
}

fn lock(request: &LockRequest, demand: Demands<'_>) {
    demand(Join(&request.consumer_group));
    for queue in &request.mq_set {
        demand(Subscribe(&queue.topic));
    }
}

/// Names what it takes to read a record that a request has named by its log offset.
pub(super) fn read_record(record: &Record<'_>, store: &Store, demand: Demands<'_>) {
    // A body can imitate a record that is in no queue, and make its properties reach over the
    // messages that follow.
    if !record.is_queued() && !store.transactions().is_open(record.log_offset()) {
        return demand(Demand::Administer);
    }
    demand(Use(destination_of(record)));
}

/// The same for sending a record back, which brings it to the group's consumers.
pub(super) fn retry_record(record: &Record<'_>, demand: Demands<'_>) {
    if !record.is_queued() {
        return demand(Demand::Administer);
    }
    let destination = destination_of(record);
    demand(Subscribe(destination));
    if destination.starts_with(RETRY_PREFIX)
        && let Some(origin) = properties::get_str(record.properties, RETRY_TOPIC)
    {
        demand(Subscribe(origin));
    }
}

/// The topic that a record was sent to, also while it waits for its delay or its time.
fn destination_of<'a>(record: &Record<'a>) -> &'a str {
    let topic = str::from_utf8(record.topic).unwrap_or(SCHEDULE_TOPIC);
    if !names::holds_waiting_messages(topic) {
        return topic;
    }
    properties::get_str(record.properties, REAL_TOPIC).unwrap_or(topic)
}
