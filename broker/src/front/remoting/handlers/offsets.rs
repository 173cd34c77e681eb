//! Consumer offsets.

use retrorocket_core::admin::TopicChoice;
use retrorocket_core::consume::NewGroupStart;
use retrorocket_core::consume::QueueReader;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_remoting::bodies::CorrectionOffsets;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    CloneOffsets, CommitOffset, GetConsumerOffset, GetCorrectionOffsets, Offset,
};

use super::lookup::queue_id_or_none;
use super::progress::named_topic;
use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn commit(call: &Call, request: CommitOffset) -> Result<(), Refused> {
    // No queue has a negative id, so there is nothing to remember.
    let Some(queue_id) = QueueId::from_wire(request.queue_id) else {
        return Ok(());
    };
    let reader = QueueReader {
        connection: call.connection(),
        group: &request.group,
        topic: &request.topic,
        queue_id,
    };
    let offset = QueueOffset::from_wire(request.offset);
    let commit = || {
        let positions = &call.core.consume.positions;
        positions
            .commit(&call.role, reader, offset)
            .map_err(Refused::system)
    };
    if request.is_operators != Some(true) {
        return commit();
    }
    let QueueReader { group, topic, .. } = reader;
    let stored = || call.core.state.offsets.get(topic, group, queue_id);
    let old = stored();
    commit()?;
    let what = format_args!("offset of {group} in queue {queue_id} of {topic}");
    call.audit(what, old, stored());
    Ok(())
}

pub(crate) fn get(call: &Call, request: GetConsumerOffset) -> Result<Offset, Refused> {
    let reader = QueueReader {
        connection: call.connection(),
        group: &request.group,
        topic: &request.topic,
        queue_id: queue_id_or_none(request.queue_id),
    };
    let if_new = match request.zero_if_absent {
        Some(false) => NewGroupStart::Undecided,
        Some(true) | None => NewGroupStart::FirstIfYoung,
    };
    match call
        .core
        .consume
        .positions
        .start(&call.role, &call.settings, reader, if_new)
    {
        Some(offset) => Ok(Offset {
            offset: offset.to_wire(),
        }),
        None => Err(Refused::new(
            code::QUERY_NOT_FOUND,
            "Not found, V3_0_6_SNAPSHOT maybe this group consumer boot first",
        )),
    }
}

pub(crate) fn lowest_needed(
    call: &Call,
    request: GetCorrectionOffsets,
) -> Result<CorrectionOffsets, Refused> {
    let topic = &request.topic;
    let excluded: Vec<&str> = request
        .excluded_groups
        .iter()
        .flat_map(|groups| groups.split(','))
        .collect();
    let mut reply = CorrectionOffsets::default();
    for (queue_id, lowest) in call.core.admin.progress.lowest_needed(topic, &excluded) {
        let compared = request
            .compare_group
            .as_ref()
            .and_then(|group| call.core.state.offsets.get(topic, group, queue_id));
        // This is how the original says that the compared group is behind all others.
        let is_behind = compared.is_some_and(|compared| compared < lowest);
        let offset = if is_behind {
            i64::MAX
        } else {
            lowest.to_wire()
        };
        reply.correction_offsets.insert(queue_id.to_wire(), offset);
    }
    Ok(reply)
}

pub(crate) fn clone(call: &Call, request: CloneOffsets) -> Result<(), Refused> {
    let choice = TopicChoice {
        name: named_topic(request.topic.as_deref()),
        with_unsubscribed: request.offline == Some(true),
    };
    let CloneOffsets {
        source,
        destination,
        ..
    } = &request;
    let progress = &call.core.admin.progress;
    let old = call.core.state.offsets.all_of_group(destination);
    let result = progress.clone_offsets(source, destination, choice);
    let new = call.core.state.offsets.all_of_group(destination);
    call.audit(format_args!("offsets of {destination}"), old, new);
    result.map_err(Refused::system)
}
