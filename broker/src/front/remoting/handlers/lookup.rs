//! Finding offsets and single messages.

use retrorocket_core::consume::Boundary;
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};
use retrorocket_remoting::bodies::{QueueEntries, QueueEntry};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;
use crate::front::remoting::rules;

const MAX_LISTED_ENTRIES: i32 = 10_000;

/// The original answers for a negative id as for any queue that it does not have.
pub(super) fn queue_id_or_none(wire: i32) -> QueueId {
    QueueId::from_wire(wire).unwrap_or(QueueId::new(u32::MAX))
}

/// The original's form of a time that may be unknown.
pub(super) fn millis_or_minus_one(time: Option<UnixMillis>) -> i64 {
    time.map_or(-1, UnixMillis::get)
}

pub(crate) fn min_offset(call: &Call, request: GetMinOffset) -> Result<Offset, Refused> {
    let range = call
        .core
        .consume
        .lookup
        .range(&request.topic, queue_id_or_none(request.queue_id));
    Ok(Offset {
        offset: range.start.to_wire(),
    })
}

pub(crate) fn max_offset(call: &Call, request: GetMaxOffset) -> Result<Offset, Refused> {
    let end = call
        .core
        .consume
        .lookup
        .visible_end(&request.topic, queue_id_or_none(request.queue_id))?;
    Ok(Offset {
        offset: end.to_wire(),
    })
}

pub(crate) fn earliest_time(call: &Call, request: GetEarliestTime) -> Result<Timestamp, Refused> {
    let lookup = &call.core.consume.lookup;
    let queue_id = queue_id_or_none(request.queue_id);
    let first = lookup.range(&request.topic, queue_id).start;
    Ok(Timestamp {
        time: millis_or_minus_one(lookup.store_time(&request.topic, queue_id, first)?),
    })
}

pub(super) fn boundary_named(name: Option<&str>) -> Boundary {
    match name {
        Some(name) if name.eq_ignore_ascii_case("upper") => Boundary::Upper,
        Some(_) => Boundary::Lower,
        None => Boundary::Nearest,
    }
}

pub(crate) fn search_offset(call: &Call, request: SearchOffset) -> Result<Offset, Refused> {
    let boundary = boundary_named(request.boundary.as_deref());
    let queue_id = queue_id_or_none(request.queue_id);
    let time = UnixMillis::new(request.time);
    let offset = call
        .core
        .consume
        .lookup
        .offset_at(&request.topic, queue_id, time, boundary)?;
    Ok(Offset {
        offset: offset.to_wire(),
    })
}

pub(crate) fn view_message(call: &Call, request: ViewMessage) -> Result<Vec<u8>, Refused> {
    let log_offset = LogOffset::from_wire(request.log_offset).unwrap_or(LogOffset::MAX);
    let is_there = call.judge_by_record(log_offset, |record, demand| {
        rules::read_record(record, &call.core.store, demand);
    })?;
    let record = call.core.consume.lookup.record(log_offset)?;
    record.filter(|_| is_there).ok_or_else(|| {
        Refused::system(format_args!(
            "can not find message by the offset, {}",
            request.log_offset
        ))
    })
}

pub(crate) fn find_by_key(call: &Call, request: FindByKey) -> Result<FoundByKey, Refused> {
    let times = UnixMillis::new(request.begin_time)..=UnixMillis::new(request.end_time);
    let max_messages = request.max_messages.max(0) as usize;
    let body = call.core.consume.lookup.records_by_key(
        &call.settings,
        &request.topic,
        &request.key,
        times,
        max_messages,
    )?;
    if body.is_empty() {
        return Err(Refused::new(
            code::QUERY_NOT_FOUND,
            "can not find message, maybe time range not correct",
        ));
    }
    let index_end = call.core.store.index_end();
    Ok(FoundByKey {
        index_time: index_end.store_time.get(),
        index_offset: index_end.log_offset.to_wire(),
        body,
    })
}

pub(crate) fn queue_entries(
    call: &Call,
    request: GetQueueEntries,
) -> Result<QueueEntries, Refused> {
    let GetQueueEntries {
        topic, queue_id, ..
    } = &request;
    let store = &call.core.store;
    let Some(queue) = store.queues().find(topic, queue_id_or_none(*queue_id)) else {
        return Err(Refused::system(format_args!(
            "{queue_id}@{topic} is not exist!"
        )));
    };
    let first = QueueOffset::from_wire(request.first).unwrap_or(QueueOffset::MAX);
    let count = request.count.clamp(0, MAX_LISTED_ENTRIES) as u64;
    let mut queue_data = Vec::new();
    for entry in store.entries_of(&queue, first, count)? {
        queue_data.push(QueueEntry {
            physic_offset: entry.log_offset().to_wire(),
            physic_size: entry.length() as i32,
            tags_code: entry.tag(),
        });
    }
    let range = queue.range();
    Ok(QueueEntries {
        max_queue_index: range.end.to_wire(),
        min_queue_index: range.start.to_wire(),
        queue_data,
    })
}
