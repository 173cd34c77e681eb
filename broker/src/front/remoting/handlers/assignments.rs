//! Assigning queues to the consumers that leave that to a broker, and saying how they are to be read.

use std::sync::Arc;

use retrorocket_core::settings::ConsumeMode;
use retrorocket_core::state::TopicError;
use retrorocket_message::MessageQueue;
use retrorocket_message::consumer::MessageModel;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{GroupName, RETRY_PREFIX};
use retrorocket_message::shares::{Rank, average_share, circle_share};
use retrorocket_remoting::bodies::{
    Assignment, AssignmentQuery, Assignments, ConsumeModeEntry, ConsumeModeTable, Route,
};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    ALL_QUEUES, GetConsumeModes, QueryAssignment, SetConsumeMode,
};
use retrorocket_service::settings::SettingValue;
use retrorocket_service::tasks::blocking;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

/// The answer covers the queues of all brokers, since a consumer asks only one.
pub(crate) async fn query(
    call: Arc<Call>,
    request: QueryAssignment,
) -> Result<Assignments, Refused> {
    let query = &request.body;
    let Ok(route) = call.other_brokers.route_of(&query.topic).await else {
        return Ok(Assignments::default());
    };
    let mode = match query.message_model {
        MessageModel::Broadcasting => ConsumeMode::Pull,
        _ => blocking(|| mode_of(&call, &query.topic, &query.consumer_group)),
    };
    let mut queues = readable_queues(&query.topic, route);
    if mode == ConsumeMode::Pop {
        queues.retain(|queue| queue.queue_id == 0);
        for queue in &mut queues {
            queue.queue_id = ALL_QUEUES;
        }
    } else if query.message_model != MessageModel::Broadcasting {
        let Some(own) = share_of(&call, query, &queues)? else {
            return Ok(Assignments::default());
        };
        queues = own;
    }
    let assign = |message_queue| Assignment {
        message_queue,
        mode: mode.show(),
    };
    Ok(Assignments {
        message_queue_assignments: Some(queues.into_iter().map(assign).collect()),
    })
}

/// This may wait for the disk.
pub(super) fn mode_of(call: &Call, topic: &str, group: &str) -> ConsumeMode {
    if topic.starts_with(RETRY_PREFIX) {
        return ConsumeMode::Pull;
    }
    let set = call.core.state.consume_modes.get(topic, group);
    set.unwrap_or(call.settings.default_consume_mode)
}

fn readable_queues(topic: &str, route: Route) -> Vec<MessageQueue> {
    let mut queues = Vec::new();
    for broker in route.queue_datas {
        if broker.perm.contains(Permission::READ) {
            let ids = 0..broker.read_queue_nums;
            queues.extend(ids.map(|id| MessageQueue::new(topic, &broker.broker_name, id)));
        }
    }
    queues.sort();
    queues
}

/// Returns none before the member's first heartbeat, as after a restart.
fn share_of(
    call: &Call,
    query: &AssignmentQuery,
    queues: &[MessageQueue],
) -> Result<Option<Vec<MessageQueue>>, Refused> {
    let share = match query.strategy_name.as_str() {
        "AVG" => average_share,
        "AVG_BY_CIRCLE" => circle_share,
        other => {
            return Err(Refused::system(format_args!(
                "a broker assigns queues by AVG or AVG_BY_CIRCLE, and not by {other:.40}"
            )));
        }
    };
    let member_ids = call.core.consume.stalls.consumer_ids(&query.consumer_group);
    Ok(Rank::of(&query.client_id, Vec::from_iter(member_ids)).map(|rank| share(queues, rank)))
}

/// Every member pops every queue, so `popShareQueueNum` has no effect.
pub(crate) fn set_mode(call: &Call, request: SetConsumeMode) -> Result<(), Refused> {
    let topic = &request.body.topic;
    let group = GroupName::new(&request.body.consumer_group).map_err(Refused::system)?;
    if topic.starts_with(RETRY_PREFIX) {
        return Err(Refused::new(
            code::NO_PERMISSION,
            "retry topic is not allowed to set mode",
        ));
    }
    if call.core.state.topics.get(topic).is_none() {
        return Err(TopicError::Unknown(topic.clone()).into());
    }
    let mode = ConsumeMode::parse(&request.body.mode)
        .map_err(|expected| Refused::system(format_args!("the mode must be {expected}")))?;
    let old = mode_of(call, topic, &group);
    call.core.state.consume_modes.set(topic, &group, mode)?;
    call.audit(
        format_args!("mode of {group} in {topic}"),
        old.show(),
        mode.show(),
    );
    Ok(())
}

pub(crate) fn list_modes(call: &Call, _: GetConsumeModes) -> Result<ConsumeModeTable, Refused> {
    let mut table = ConsumeModeTable::default();
    for (topic, group, mode) in call.core.state.consume_modes.all() {
        let entry = ConsumeModeEntry {
            topic: topic.to_string(),
            consumer_group: group.to_string(),
            mode: mode.show(),
            pop_share_queue_num: 0,
        };
        let of_topic = table
            .message_request_mode_map
            .entry(topic.to_string())
            .or_default();
        of_topic.insert(group.to_string(), entry);
    }
    Ok(table)
}
