//! Reading the tables beside the log: in pages for our own slaves, and whole for Java's and for
//! tools. A whole table is left out if the caller says that it has this revision.

use std::hash::BuildHasher;

use retrorocket_core::table::{Cursor, PageLimits, Table, Timing};
use retrorocket_remoting::bodies::OffsetTable;
use retrorocket_remoting::bodies::{DataVersion, DelayOffsets};
use retrorocket_remoting::requests::*;
use retrorocket_service::warn_throttled;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

/// A 3.2.6 peer closes its connection at a longer frame.
const JAVA_FRAME_BYTES: usize = 8 << 20;

pub(super) fn parse_cursor(body: &[u8]) -> Result<Cursor, Refused> {
    serde_json::from_slice(body)
        .map_err(|error| Refused::system(format_args!("the cursor is malformed: {error}")))
}

pub(crate) fn changes(call: &Call, request: GetTableChanges) -> Result<TableChanges, Refused> {
    let cursor = parse_cursor(&request.body)?;
    let mut reply = TableChanges::default();
    // A slave of a later release may ask for a table that this one does not have.
    if let Some(table) = call.core.state.tables.named(&request.table) {
        let page = table.changes_since(cursor, PageLimits::DEFAULT);
        if !page.is_empty() {
            page.encode(&mut reply.body);
        }
        if table.timing() == Timing::AfterLog {
            reply.log_end = call.core.store.log().end().to_wire();
        }
    }
    Ok(reply)
}

pub(crate) fn topics(call: &Call, request: GetTopics) -> Result<Topics, Refused> {
    let topics = &call.core.state.topics;
    let revision = Some(revision_of(topics.version()));
    Ok(Topics {
        revision,
        body: (revision != request.known).then(|| topics.java_table()),
    })
}

pub(crate) fn groups(call: &Call, request: GetGroups) -> Result<Groups, Refused> {
    let groups = &call.core.state.groups;
    let revision = Some(revision_of(groups.version()));
    Ok(Groups {
        revision,
        body: (revision != request.known).then(|| groups.java_table()),
    })
}

pub(crate) fn offsets(call: &Call, request: GetAllOffsets) -> Result<AllOffsets, Refused> {
    let offsets = &call.core.state.offsets;
    let revision = Some(offsets.cursor().revision());
    let body = (revision != request.known).then(|| offsets.java_table());
    if let Some(bytes) = body
        .as_ref()
        .map(json_bytes)
        .filter(|bytes| *bytes > JAVA_FRAME_BYTES)
    {
        warn_throttled!(
            bytes,
            limit = JAVA_FRAME_BYTES,
            "the consumer offsets are too many for a Java slave, which stops copying them; \
             replace that slave, or delete unused groups with their offsets"
        );
    }
    Ok(AllOffsets { revision, body })
}

/// How long the table is in Java's JSON, to within a few bytes.
fn json_bytes(table: &OffsetTable) -> usize {
    let digits = |number: i64| number.checked_ilog10().unwrap_or(0) as usize + 1;
    let mut bytes = 0;
    for (key, queues) in &table.offset_table {
        bytes += key.len() + r#""":{}"#.len();
        for (id, offset) in queues {
            bytes += digits((*id).into()) + digits(*offset) + ":,".len();
        }
    }
    bytes
}

pub(crate) fn tombstones(call: &Call, request: GetTombstones) -> Result<AllTombstones, Refused> {
    let revision = Some(call.core.state.deletions.cursor().revision());
    Ok(AllTombstones {
        revision,
        body: (revision != request.known).then(|| call.core.store.tombstones().table()),
    })
}

pub(crate) fn delay_offsets(call: &Call, _: GetDelayOffsets) -> Result<DelayOffsets, Refused> {
    Ok(call.core.state.delay_progress.java_table())
}

fn revision_of(version: DataVersion) -> i64 {
    foldhash::fast::FixedState::default().hash_one(version) as i64
}
