//! The state of a replica that outlives its process.

use std::ops::{Index, Range};

use retrorocket_failover::History;
use retrorocket_message::{LogOffset, StoreId};

use crate::ids::{ClientId, Message};

/// Each message takes up one offset in the log.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Log {
    messages: Vec<Message>,
}

impl Log {
    pub(crate) fn end(&self) -> LogOffset {
        LogOffset::new(self.messages.len() as u64)
    }

    pub(crate) fn get(&self, offset: LogOffset) -> Option<Message> {
        self.messages.get(index_of(offset)).copied()
    }

    pub(crate) fn read(&self, range: Range<LogOffset>) -> &[Message] {
        &self.messages[index_of(range.start)..index_of(range.end)]
    }

    pub(crate) fn append(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Appends those of `messages`, which begin at `start`, that lie beyond the end of the log.
    pub(crate) fn append_missing(&mut self, start: LogOffset, messages: &[Message]) {
        assert!(start <= self.end(), "the messages would leave a gap");
        let present_count = self.messages.len() - index_of(start);
        self.messages.extend(messages.iter().skip(present_count));
    }

    pub(crate) fn truncate(&mut self, end: LogOffset) {
        self.messages.truncate(index_of(end));
    }
}

impl Index<LogOffset> for Log {
    type Output = Message;

    fn index(&self, offset: LogOffset) -> &Message {
        &self.messages[index_of(offset)]
    }
}

fn index_of(offset: LogOffset) -> usize {
    offset.get() as usize
}

#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(crate) store: StoreId,
    pub(crate) log: Log,
    /// The log survives a power loss up to this offset.
    pub(crate) synced_end: LogOffset,
    pub(crate) history: History,
    /// The replica has not crashed since it last held all that it should.
    pub(crate) is_clean: bool,
    /// The owner of the queue lock survives a clean stop, but not a crash.
    pub(crate) lock_owner: Option<ClientId>,
}

impl Disk {
    pub(crate) fn empty(store: StoreId) -> Self {
        Self {
            store,
            ..Self::default()
        }
    }

    pub(crate) fn sync(&mut self) {
        self.synced_end = self.log.end();
    }

    /// The log is synced before a changed history is saved.
    pub(crate) fn save_history(&mut self, history: History) {
        if history != self.history {
            self.sync();
            self.history = history;
        }
    }

    pub(crate) fn describe(&self) -> String {
        format!(
            "store {}: is_clean {}, log_end {}, {:?}",
            self.store,
            self.is_clean,
            self.log.end(),
            self.history
        )
    }
}
