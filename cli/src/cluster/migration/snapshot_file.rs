//! A snapshot's file. Its first line has the tables. The next ones have a checksum of each message,
//! sorted by broker, topic, queue and offset, so that two files can be compared as they are read.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use retrorocket_remoting::bodies::{GroupConfig, Quota, TopicConfig};
use serde::{Deserialize, Serialize};

use crate::cluster::remote::GroupOffsets;

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tables {
    pub(super) format: u32,
    pub(crate) taken_at: i64,
    /// The messages from before this time were not read.
    pub(crate) since: Option<u64>,
    pub(super) order_lists: BTreeMap<String, String>,
    /// By broker name.
    pub(crate) brokers: BTreeMap<String, BrokerTables>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BrokerTables {
    /// The server that was read.
    pub(super) address: String,
    /// The addresses of all registered servers of this broker.
    pub(super) servers: Vec<String>,
    pub(crate) log: Range<u64>,
    pub(crate) topics: BTreeMap<String, TopicConfig>,
    pub(crate) groups: BTreeMap<String, GroupConfig>,
    pub(super) quotas: BTreeMap<String, Quota>,
    pub(super) offsets: GroupOffsets,
    /// By topic and queue id. A queue that has never had a message is left out.
    pub(super) queues: BTreeMap<String, BTreeMap<i32, QueueExtent>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueExtent {
    pub(super) held: Range<i64>,
    /// The messages before this offset have no checksum in the snapshot.
    pub(super) read_from: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct QueueName {
    pub(super) broker: String,
    pub(super) topic: String,
    pub(super) id: i32,
}

/// The checksums of messages that follow each other.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Checksums {
    pub(super) queue: QueueName,
    pub(super) first: i64,
    pub(super) crc32: Vec<u32>,
    /// Where each lies in the log.
    pub(super) log_offsets: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Line {
    Tables(Tables),
    Checksums(Checksums),
    /// A file without this has been cut short.
    End,
}

impl Line {
    pub(super) fn write(&self, file: &mut impl Write) -> Result<()> {
        serde_json::to_writer(&mut *file, self)?;
        Ok(writeln!(file)?)
    }
}

/// One message of a snapshot.
pub(super) struct Entry {
    pub(super) queue: Rc<QueueName>,
    pub(super) offset: i64,
    pub(super) crc32: u32,
    pub(super) log_offset: u64,
}

pub(crate) struct SnapshotReader {
    name: String,
    file: BufReader<File>,
    pub(crate) tables: Tables,
    entries: VecDeque<Entry>,
    has_ended: bool,
}

impl SnapshotReader {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut file =
            BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
        let Ok(Line::Tables(tables)) = read_line(&mut file) else {
            bail!("{name} is not a snapshot");
        };
        ensure!(
            tables.format <= FORMAT,
            "{name} was made by a later release"
        );
        Ok(Self {
            name,
            file,
            tables,
            entries: VecDeque::new(),
            has_ended: false,
        })
    }

    /// The next message, without taking it.
    pub(super) fn peek(&mut self) -> Result<Option<&Entry>> {
        while self.entries.is_empty() && !self.has_ended {
            match read_line(&mut self.file) {
                Ok(Line::Checksums(Checksums {
                    queue,
                    first,
                    crc32,
                    log_offsets,
                })) if crc32.len() == log_offsets.len() => {
                    let queue = Rc::new(queue);
                    let messages = crc32.into_iter().zip(log_offsets);
                    for (offset, (crc32, log_offset)) in (first..i64::MAX).zip(messages) {
                        let queue = queue.clone();
                        self.entries.push_back(Entry {
                            queue,
                            offset,
                            crc32,
                            log_offset,
                        });
                    }
                }
                Ok(Line::End) => self.has_ended = true,
                _ => bail!("{} is damaged or incomplete", self.name),
            }
        }
        Ok(self.entries.front())
    }

    pub(super) fn take(&mut self) -> Result<Option<Entry>> {
        self.peek()?;
        Ok(self.entries.pop_front())
    }
}

fn read_line(file: &mut impl BufRead) -> Result<Line> {
    let mut line = String::new();
    file.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

impl Tables {
    fn extents(&self) -> impl Iterator<Item = &QueueExtent> {
        let topics = self
            .brokers
            .values()
            .flat_map(|broker| broker.queues.values());
        topics.flat_map(BTreeMap::values)
    }

    /// How many messages are to have a checksum.
    pub(crate) fn read_count(&self) -> u64 {
        self.extents()
            .map(|extent| (extent.held.end - extent.read_from).max(0) as u64)
            .sum()
    }

    /// How many are held, and were left out.
    pub(crate) fn unread_count(&self) -> u64 {
        self.extents()
            .map(|extent| (extent.read_from - extent.held.start).max(0) as u64)
            .sum()
    }
}
