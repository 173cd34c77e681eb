//! Who is connected, and what a consumer brings to its group: locks and filter classes.

use std::sync::Arc;

use retrorocket_core::consume::HeartbeatError;
use retrorocket_core::state::{ConsumerGroup, Expression, ExpressionType, Member, Upload};
use retrorocket_remoting::bodies::{
    AllProducers, Connection, ConsumerConnections, ConsumerIds, LockRequest, LockedQueues,
    ProducerConnections, ProducerInfo,
};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::LAST_3_X;
use retrorocket_remoting::requests::*;
use retrorocket_service::tasks::blocking;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn heartbeat(call: &Call, request: SendHeartbeat) -> Result<(), Refused> {
    let heartbeat = request.body;
    let client = Connection {
        client_addr: call.link.peer.address().to_string(),
        client_id: heartbeat.client_id,
        language: call.language,
        version: call.version,
    };
    let member = Member {
        link: call.link.clone(),
        client: client.into(),
    };
    let producer_groups: Vec<String> = heartbeat
        .producer_data_set
        .into_iter()
        .map(|producer| producer.group_name)
        .collect();
    let membership = &call.core.consume.membership;
    let mut joined = membership.heartbeat(&member, heartbeat.consumer_data_set, &producer_groups);
    // Only later clients send requests.
    if call.version > LAST_3_X {
        joined = joined.and_then(|()| membership.join_requesters(&member));
    }
    match joined {
        Ok(()) => Ok(()),
        Err(HeartbeatError::Group(error)) => Err(error.into()),
        Err(error) => Err(Refused::system(error)),
    }
}

pub(crate) fn unregister(call: &Call, request: UnregisterClient) -> Result<(), Refused> {
    let membership = &call.core.consume.membership;
    if let Some(group) = &request.producer_group {
        membership.leave_producers(group, call.connection());
    }
    if let Some(group) = &request.consumer_group {
        membership.leave_consumers(group, call.connection(), request.client_id.as_deref());
    }
    Ok(())
}

/// Later clients ask before they subscribe with anything but tags.
pub(crate) fn check(call: &Call, request: CheckClient) -> Result<(), Refused> {
    let subscription = request.body.subscription_data;
    let kind = ExpressionType::named(subscription.expression_type.as_deref())?;
    if kind.if_enabled(&call.settings)? == ExpressionType::Sql {
        Expression::parse(kind, &subscription.sub_string)?;
    }
    Ok(())
}

pub(crate) fn consumer_ids(call: &Call, request: ListConsumerIds) -> Result<ConsumerIds, Refused> {
    let group = &request.group;
    let ids = call.core.consume.stalls.consumer_ids(group);
    if ids.is_empty() {
        return Err(Refused::system(format_args!(
            "no consumer for this group, {group}"
        )));
    }
    Ok(ConsumerIds {
        consumer_id_list: ids.into_iter().collect(),
    })
}

pub(crate) fn lock(call: &Call, request: LockQueues) -> Result<LockedQueues, Refused> {
    let LockRequest {
        client_id,
        consumer_group,
        mq_set,
    } = request.body;
    let locks = &call.core.state.locks;
    let queues = locks
        .lock(&consumer_group, &client_id, mq_set)
        .map_err(Refused::system)?;
    Ok(LockedQueues { queues })
}

pub(crate) fn unlock(call: &Call, request: UnlockQueues) -> Result<(), Refused> {
    let LockRequest {
        client_id,
        consumer_group,
        mq_set,
    } = request.body;
    call.core
        .state
        .locks
        .unlock(&consumer_group, &client_id, mq_set);
    Ok(())
}

/// Even a source that is too long must displace the one before it, so the row takes any length.
/// The source is cut short here, before the request is kept.
pub(crate) fn upload_filter(
    call: Arc<Call>,
    request: UploadFilter,
) -> impl Future<Output = Result<(), Refused>> {
    let upload = Upload::new(
        request.topic,
        request.group,
        &request.class_name,
        &request.body,
    );
    async move {
        blocking(|| {
            call.core
                .state
                .filter_classes
                .upload(upload, &call.settings)
        })
        .map_err(Refused::system)
    }
}

pub(crate) fn add_filter_server(
    call: &Call,
    request: RegisterFilterServer,
) -> Result<FilterServerRegistered, Refused> {
    let registered = call
        .core
        .consume
        .membership
        .register_filter_server(&request.address, call.connection());
    registered
        .map_err(|error| Refused::system(format_args!("the field filterServerAddr {error}")))?;
    Ok(FilterServerRegistered {
        broker_name: call.settings.name.clone(),
        broker_id: call.shown_broker_id(),
    })
}

pub(crate) fn producers(
    call: &Call,
    request: GetProducerConnections,
) -> Result<ProducerConnections, Refused> {
    let group = &request.group;
    let members = call.core.state.members.producers(group);
    if members.is_empty() {
        return Err(Refused::system(format_args!(
            "the producer group[{group}] not exist"
        )));
    }
    Ok(ProducerConnections {
        connection_set: members.iter().map(connection_of).collect(),
    })
}

pub(crate) fn all_producers(call: &Call, _: GetAllProducers) -> Result<AllProducers, Refused> {
    let members = &call.core.state.members;
    let now = call.core.store.config().clock.wall_time();
    let mut all = AllProducers::default();
    for group in members.producer_group_names() {
        let mut producers = Vec::new();
        for (Member { client, .. }, silence) in members.producers_with_silence(&group) {
            producers.push(ProducerInfo {
                client_id: client.client_id.clone(),
                language: client.language,
                last_update_timestamp: (now - silence).get(),
                remote_ip: format!("/{}", client.client_addr),
                version: client.version,
            });
        }
        all.data.insert(group, producers);
    }
    Ok(all)
}

pub(crate) fn consumers(
    call: &Call,
    request: GetConsumerConnections,
) -> Result<ConsumerConnections, Refused> {
    let group = &request.group;
    let connections = call.core.state.members.with_group(group, describe);
    connections.ok_or_else(|| {
        Refused::new(
            code::CONSUMER_NOT_ONLINE,
            format_args!("the consumer group[{group}] not online"),
        )
    })
}

fn describe(group: &ConsumerGroup) -> ConsumerConnections {
    let by_topic = group
        .subscriptions()
        .map(|subscription| (subscription.topic.clone(), subscription.clone()));
    ConsumerConnections {
        connection_set: group.members().map(connection_of).collect(),
        consume_from_where: group.data().consume_from_where,
        consume_type: group.data().consume_type,
        message_model: group.data().message_model,
        subscription_table: by_topic.collect(),
    }
}

fn connection_of(member: &Member) -> Connection {
    Connection::clone(&member.client)
}
