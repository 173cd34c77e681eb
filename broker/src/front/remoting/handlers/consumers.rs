//! Requests of tools that the broker passes on to a group's members.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::admin::{Reset, ResetError, ResetTarget, Resets};
use retrorocket_core::link::OffsetReset;
use retrorocket_core::settings::ConsumeMode;
use retrorocket_core::state::Member;
use retrorocket_message::{MessageId, QueueId, QueueOffset, UnixMillis};
use retrorocket_remoting::bodies::{ConsumerStatus, QueueOffsets};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::version_name;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;
use retrorocket_service::tasks::blocking;

use super::assignments::mode_of;
use super::lookup::boundary_named;
use super::lookup::view_message;
use crate::front::remoting::call::Call;
use crate::front::remoting::link::{peer_of, queue_offsets};
use crate::front::remoting::refused::Refused;

const FIRST_VERSION_WITH_RESET: i32 = 28;
const FIRST_VERSION_WITH_RUNNING_INFO: i32 = 62;
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);
const ASK_TIMEOUT: Duration = Duration::from_secs(10);
/// As a reset's time, this means the queues' ends.
const NOW: i64 = -1;

pub(crate) fn reset_offsets(call: &Call, request: ResetOffsets) -> Result<QueueOffsets, Refused> {
    let ResetOffsets { topic, group, .. } = &request;
    let time = (request.time != NOW).then(|| UnixMillis::new(request.time));
    let boundary = boundary_named(request.boundary.as_deref());
    let target = match request.offset.and_then(QueueOffset::from_wire) {
        Some(offset) => ResetTarget::Offset(offset),
        None => time.map_or(ResetTarget::End, |time| ResetTarget::Time(time, boundary)),
    };
    let reset = Reset {
        topic,
        group,
        queue_id: request.queue_id.and_then(QueueId::from_wire),
        target,
        may_skip: request.force == Some(true),
    };
    let offsets = call
        .core
        .admin
        .resets
        .plan(reset)
        .map_err(|error| match error {
            ResetError::UnknownTopic => Refused::system(format_args!(
                "[reset-offset] reset offset failed, no topic in this broker. topic={topic}"
            )),
            ResetError::UnknownGroup => {
                Refused::system(format_args!("THe consumer group <{group}> not exist"))
            }
            ResetError::Io(error) => error.into(),
        })?;

    let members = call.core.state.members.consumers(group);
    if members.is_empty() {
        let remark = format!(
            "Consumer not online, so can not reset offset, Group: {group} Topic: {topic} \
             Timestamp: {}",
            request.time
        );
        return Err(Refused::new(code::CONSUMER_NOT_ONLINE, remark));
    }
    require_reset_support(&members)?;
    if offsets.is_empty() && !reset.may_skip {
        return Err(Refused::system(format_args!(
            "the group {group} has no offset in {topic}, so only a forced reset can move it"
        )));
    }
    let moved = OffsetReset {
        topic,
        group,
        time,
        offsets: &offsets,
    };
    // A 3.2.6 consumer stops all queues of the topic, and takes up only those that it is told of.
    let committed = call.core.state.offsets.of_group(topic, group);
    let mut all_offsets = committed.clone();
    all_offsets.extend(&offsets);
    let notice = OffsetReset {
        offsets: if reset.queue_id.is_some() {
            &all_offsets
        } else {
            &offsets
        },
        ..moved
    };
    let resets = &call.core.admin.resets;
    let pops = members.iter().any(|member| member.link.always_pops())
        || mode_of(call, topic, group) == ConsumeMode::Pop
        || resets.is_popping(topic, group);
    if pops && call.role.is_leader() {
        resets.move_popping_group(&moved).map_err(Refused::system)?;
    }
    let told = Resets::tell(&members, &notice);
    call.audit(
        format_args!("offsets of {group} in {topic}"),
        committed,
        &all_offsets,
    );
    told.map_err(Refused::system)?;
    Ok(queue_offsets(&moved, &call.settings.name))
}

fn require_reset_support(members: &[Member]) -> Result<(), Refused> {
    match members
        .iter()
        .find(|member| member.client.version < FIRST_VERSION_WITH_RESET)
    {
        Some(old) => Err(Refused::system(format_args!(
            "the client does not support this feature. version={}",
            version_name(old.client.version)
        ))),
        None => Ok(()),
    }
}

/// A member that does not answer in time is left out, as the original leaves it out.
pub(crate) async fn status(
    call: Arc<Call>,
    request: GetConsumerStatus,
) -> Result<ConsumerStatus, Refused> {
    let GetConsumerStatus {
        topic,
        group,
        client_id,
    } = request;
    let members = call.core.state.members.consumers(&group);
    if members.is_empty() {
        return Err(Refused::system(format_args!(
            "No Any Consumer online in the consumer group: [{group}]"
        )));
    }
    require_reset_support(&members)?;

    // All members are asked before any answer is awaited.
    let only = client_id.filter(|id| !id.trim().is_empty());
    let question = ReportOffsets { topic, group };
    let mut asked = Vec::new();
    for member in &members {
        let id = &member.client.client_id;
        if only.as_ref().is_none_or(|only| only == id)
            && let Some(peer) = peer_of(member)
        {
            asked.push((id, peer.exchange(&question, STATUS_TIMEOUT)));
        }
    }
    let mut status = ConsumerStatus::default();
    for (id, exchange) in asked {
        if let Ok((_, answer)) = exchange.finish().await {
            status
                .consumer_table
                .insert(id.clone(), answer.message_queue_table);
        }
    }
    Ok(status)
}

pub(crate) async fn running_info(
    call: Arc<Call>,
    request: GetRunningInfo,
) -> Result<Vec<u8>, Refused> {
    ask_member(&call, &request.group, &request.client_id, &request).await
}

pub(crate) async fn consume_directly(
    call: Arc<Call>,
    mut request: ConsumeDirectly,
) -> Result<Vec<u8>, Refused> {
    let id: MessageId = request
        .message_id
        .parse()
        .map_err(|cause| Refused::system(format_args!("the field msgId: {cause}")))?;
    let log_offset = id.log_offset.to_wire();
    request.body = blocking(|| view_message(&call, ViewMessage { log_offset }))?;
    request.broker_name = Some(call.settings.name.clone());
    ask_member(&call, &request.group, &request.client_id, &request).await
}

/// If several members have the id, the one that connected last is asked.
async fn ask_member<R: Request>(
    call: &Call,
    group: &str,
    client_id: &str,
    request: &R,
) -> Result<R::Reply, Refused> {
    let members = call.core.state.members.consumers(group);
    let offline = || {
        Refused::system(format_args!(
            "The Consumer <{group}> <{client_id}> not online"
        ))
    };
    let member = members
        .iter()
        .rfind(|member| member.client.client_id == client_id)
        .ok_or_else(offline)?;
    if member.client.version < FIRST_VERSION_WITH_RUNNING_INFO {
        let version = version_name(member.client.version);
        return Err(Refused::system(format_args!(
            "The Consumer <{client_id}> Version <{version}> too low to finish, please upgrade it \
             to V3_1_8_SNAPSHOT"
        )));
    }
    let peer = peer_of(member).ok_or_else(|| {
        Refused::not_offered(code::SYSTEM_ERROR, "calls from tools to a consumer on gRPC")
    })?;
    peer.call(request, ASK_TIMEOUT)
        .await
        .map_err(|error| match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::Timeout(_) => Refused::new(
                code::CONSUMER_TIMEOUT,
                format_args!("consumer <{group}> <{client_id}> Timeout: {error}"),
            ),
            _ => Refused::system(format_args!(
                "invoke consumer <{group}> <{client_id}> Exception: {error}"
            )),
        })
}
