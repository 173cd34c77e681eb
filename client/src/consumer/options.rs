//! What the application has chosen for a consumer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use retrorocket_remoting::bodies::MessageModel;

use super::allocation::Allocation;
use crate::position::Position;
use crate::selection::Selection;

const DEFAULT_MAX_UNACKED_MESSAGES: usize = 1000;
const DEFAULT_MAX_UNACKED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) group: String,
    /// By topic.
    pub(super) subscriptions: BTreeMap<String, Selection>,
    pub(super) start: Position,
    pub(super) is_orderly: bool,
    /// Only a broadcasting consumer has an offset file.
    pub(super) offset_file: Option<PathBuf>,
    pub(super) allocation: Allocation,
    /// This limit and the next are for each queue.
    pub(super) max_unacked_messages: usize,
    pub(super) max_unacked_bytes: usize,
}

impl Options {
    pub(super) fn new(group: String) -> Self {
        Self {
            group,
            subscriptions: BTreeMap::new(),
            start: Position::Last,
            is_orderly: false,
            offset_file: None,
            allocation: Allocation::Average,
            max_unacked_messages: DEFAULT_MAX_UNACKED_MESSAGES,
            max_unacked_bytes: DEFAULT_MAX_UNACKED_BYTES,
        }
    }

    pub(super) fn is_broadcasting(&self) -> bool {
        self.offset_file.is_some()
    }

    pub(super) fn message_model(&self) -> MessageModel {
        if self.is_broadcasting() {
            MessageModel::Broadcasting
        } else {
            MessageModel::Clustering
        }
    }

    /// Order needs the broker's lock on a queue only where members share the queues.
    pub(super) fn needs_lock(&self) -> bool {
        self.is_orderly && !self.is_broadcasting()
    }

    /// The retry topic would break the order of a queue. And it is the whole group's, so it cannot
    /// bring a message back to one member of a broadcast.
    pub(super) fn retries_through_broker(&self) -> bool {
        !self.is_orderly && !self.is_broadcasting()
    }
}
