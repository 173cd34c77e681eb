//! Admin requests that the broker passes on to a group's members.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::record::MessageId;
use retrorocket_remoting::bodies::{ConsumerStatus, QueueOffsets};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::version_name;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;

use crate::Broker;
use crate::clients::Member;

const FIRST_VERSION_WITH_RESET: i32 = 28;
const FIRST_VERSION_WITH_RUNNING_INFO: i32 = 62;
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);
const RELAY_TIMEOUT: Duration = Duration::from_secs(10);

fn require_reset_support(members: &[Member]) -> Result<(), Refusal> {
    match members
        .iter()
        .find(|member| member.connection.version < FIRST_VERSION_WITH_RESET)
    {
        Some(old) => Err(Refusal::system(format!(
            "the client does not support this feature. version={}",
            version_name(old.connection.version)
        ))),
        None => Ok(()),
    }
}

impl Broker {
    /// Tells the members where to go on. They commit the new offsets themselves.
    pub(super) fn reset_offsets(&self, request: ResetOffsets) -> Result<QueueOffsets, Refusal> {
        let ResetOffsets {
            topic,
            group,
            time,
            force,
            ..
        } = request;
        let no_topic = || {
            Refusal::system(format!(
                "[reset-offset] reset offset failed, no topic in this broker. topic={topic}"
            ))
        };
        let config = self.topics.get(&topic).ok_or_else(no_topic)?;
        let mut table = QueueOffsets::default();
        for queue_id in (0..config.queue_count())
            .filter(|id| request.queue_id.is_none_or(|only| only < 0 || only == *id))
        {
            let stored = match self.offsets.get(&topic, &group, queue_id) {
                Some(stored) => stored,
                // Nobody reads a queue that is only written, so nobody has an offset in it.
                None if queue_id >= config.read_queue_nums => continue,
                None => {
                    return Err(Refusal::system(format!(
                        "THe consumer group <{group}> not exist"
                    )));
                }
            };
            let target = match request.offset.filter(|offset| *offset >= 0) {
                Some(offset) => offset,
                None if time == -1 => self.queue_range(&topic, queue_id).end,
                None => {
                    self.search_offset(SearchOffset {
                        topic: topic.clone(),
                        queue_id,
                        time,
                        boundary: None,
                    })?
                    .offset
                }
            };
            table.offset_table.insert(
                self.message_queue(&topic, queue_id),
                if force { target } else { target.min(stored) },
            );
        }
        let members = self.members(&group);
        if members.is_empty() {
            let remark = format!(
                "Consumer not online, so can not reset offset, Group: {group} Topic: {topic} Timestamp: {time}"
            );
            return Err(Refusal::new(code::CONSUMER_NOT_ONLINE, remark));
        }
        require_reset_support(&members)?;
        let notice = ApplyOffsets {
            topic,
            group,
            time,
            force: false,
            body: table,
        };
        let unreached = members
            .iter()
            .filter(|member| member.peer.notify(&notice).is_err())
            .count();
        if unreached > 0 {
            return Err(Refusal::system(format!(
                "{unreached} of the group's {} members could not be told",
                members.len()
            )));
        }
        Ok(notice.body)
    }
}

pub(super) async fn status(
    broker: Arc<Broker>,
    request: GetConsumerStatus,
) -> Result<ConsumerStatus, Refusal> {
    let mut members = broker.members(&request.group);
    if members.is_empty() {
        return Err(Refusal::system(format!(
            "No Any Consumer online in the consumer group: [{}]",
            request.group
        )));
    }
    require_reset_support(&members)?;
    members.retain(|member| {
        request
            .client_id
            .as_ref()
            .is_none_or(|id| id.trim().is_empty() || *id == member.connection.client_id)
    });
    let question = ReportOffsets {
        topic: request.topic,
        group: request.group,
    };
    let asked: Vec<_> = members
        .iter()
        .map(|member| (member, member.peer.exchange(&question, STATUS_TIMEOUT)))
        .collect();
    let mut status = ConsumerStatus::default();
    for (member, answer) in asked {
        if let Ok((_, answer)) = answer.finish().await {
            status.consumer_table.insert(
                member.connection.client_id.clone(),
                answer.message_queue_table,
            );
        }
    }
    Ok(status)
}

pub(super) async fn running_info(
    broker: Arc<Broker>,
    request: GetRunningInfo,
) -> Result<Vec<u8>, Refusal> {
    relay(&broker, &request.group, &request.client_id, &request).await
}

pub(super) async fn consume_directly(
    broker: Arc<Broker>,
    mut request: ConsumeDirectly,
) -> Result<Vec<u8>, Refusal> {
    let id: MessageId = request
        .message_id
        .parse()
        .map_err(|cause| Refusal::system(format!("the field msgId: {cause}")))?;
    request.body = tokio::task::block_in_place(|| broker.view_message(id.log_offset as i64))?;
    request.broker_name = Some(broker.name.clone());
    relay(&broker, &request.group, &request.client_id, &request).await
}

async fn relay<R: Request>(
    broker: &Broker,
    group: &str,
    client_id: &str,
    request: &R,
) -> Result<R::Reply, Refusal> {
    let member = broker
        .members(group)
        .into_iter()
        .rfind(|member| member.connection.client_id == client_id);
    let member = member.ok_or_else(|| {
        Refusal::system(format!("The Consumer <{group}> <{client_id}> not online"))
    })?;
    if member.connection.version < FIRST_VERSION_WITH_RUNNING_INFO {
        let version = version_name(member.connection.version);
        return Err(Refusal::system(format!(
            "The Consumer <{client_id}> Version <{version}> too low to finish, please upgrade it to V3_1_8_SNAPSHOT"
        )));
    }
    member
        .peer
        .call(request, RELAY_TIMEOUT)
        .await
        .map_err(|error| match error {
            CallError::Refused(refusal) => refusal,
            CallError::Timeout(_) => Refusal::new(
                code::CONSUMER_TIMEOUT,
                format!("consumer <{group}> <{client_id}> Timeout: {error}"),
            ),
            _ => Refusal::system(format!(
                "invoke consumer <{group}> <{client_id}> Exception: {error}"
            )),
        })
}
