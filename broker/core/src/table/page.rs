//! A follower's place in a table, and the pages that move it on.

use std::io;

use serde::{Deserialize, Serialize};

/// How far the copy of the whole table has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Copying {
    #[default]
    NotStarted,
    /// This many entries are still to be sent.
    Left(usize),
    Done,
}

/// What a follower has of one table. The default has nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    /// Versions are counted anew at each start of the master. This random number names that start.
    pub(super) incarnation: u64,
    /// The follower has every change up to this one.
    pub(super) version: u64,
    pub(super) copying: Copying,
    /// The follower has missed changes that the table no longer lists. Only the copy makes up for
    /// them.
    pub(super) has_gap: bool,
}

impl Cursor {
    /// Whether the follower has been sent the whole table.
    pub fn has_copy(self) -> bool {
        self.copying == Copying::Done
    }

    /// The cursor of someone who has the table as it was at this one.
    pub fn with_copy(self) -> Self {
        Self {
            copying: Copying::Done,
            ..self
        }
    }

    /// A number that changes whenever the table does, and does not repeat after a restart.
    pub fn revision(self) -> i64 {
        self.incarnation.wrapping_add(self.version) as i64
    }
}

/// About how many bytes a page may take. It always takes at least one change, and unless
/// `copy_bytes` is 0, one entry.
#[derive(Clone, Copy)]
pub struct PageLimits {
    pub change_bytes: usize,
    pub copy_bytes: usize,
}

impl PageLimits {
    /// A page is made under its table's lock, so these keep that to about a millisecond.
    pub const DEFAULT: Self = Self {
        change_bytes: 256 << 10,
        copy_bytes: 64 << 10,
    };
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageHead {
    pub(super) next: Cursor,
    pub(super) starts_copy: bool,
    /// After this page, the follower removes every entry that it has not been sent since the copy
    /// began.
    pub(super) ends_copy: bool,
    /// No change was left out for want of room.
    pub(super) has_latest_change: bool,
}

/// Changes and copied entries of one table.
#[derive(Clone, Debug)]
pub struct Page {
    pub(super) head: PageHead,
    /// One line of JSON for each entry: its key, and its value or `null` for a removal.
    pub(super) lines: Vec<u8>,
}

impl Page {
    /// The follower's cursor once it has applied this page.
    pub fn next(&self) -> Cursor {
        self.head.next
    }

    /// Whether applying it would do nothing.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && !self.head.starts_copy && !self.head.ends_copy
    }

    pub(crate) fn starts_copy(&self) -> bool {
        self.head.starts_copy
    }

    pub fn has_latest_change(&self) -> bool {
        self.head.has_latest_change
    }

    /// Whether a follower that applies it has every change that was made before it.
    pub fn is_up_to_date(&self) -> bool {
        self.head.has_latest_change && !self.head.next.has_gap
    }

    pub(crate) fn lines(&self) -> &[u8] {
        &self.lines
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        write_line(&self.head, out);
        out.extend_from_slice(&self.lines);
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let head_length = bytes
            .iter()
            .position(|&byte| byte == b'\n')
            .map_or(bytes.len(), |at| at + 1);
        let (head, lines) = bytes.split_at(head_length);
        Ok(Self {
            head: serde_json::from_slice(head)?,
            lines: lines.into(),
        })
    }
}

pub(super) fn write_line(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, value)
        .expect("tables have only strings and numbers as map keys");
    out.push(b'\n');
}
