//! Whether a later snapshot still has all that an earlier one had. Traffic goes on in between, so
//! new topics, new messages and offsets that have advanced are no differences.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::snapshot_file::{BrokerTables, Entry, QueueExtent, QueueName, SnapshotReader, Tables};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Comparison {
    pub(crate) differences: Vec<String>,
    /// The messages that both have, byte for byte.
    pub(crate) equal_messages: u64,
    /// Those that lie before the start of the later log.
    pub(crate) expired_messages: u64,
    /// Those that one of the snapshots has not read.
    pub(crate) uncompared_messages: u64,
}

/// Messages of one queue that have gone wrong in one way.
struct Faulty {
    first: i64,
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Missing,
    /// They lie before the start of the later log, and some group had yet to read them.
    GoneUnread,
    Altered,
}

/// A sentence for each difference that shows without the messages' checksums.
pub(crate) fn compare_tables(earlier: &Tables, later: &Tables) -> Vec<String> {
    let mut differences = compare_entries(
        "the order list of",
        &earlier.order_lists,
        &later.order_lists,
    );
    for (name, earlier) in &earlier.brokers {
        let Some(later) = later.brokers.get(name) else {
            differences.push(format!("{name} is missing"));
            continue;
        };
        let mut of_broker = compare_entries("the topic", &earlier.topics, &later.topics);
        of_broker.extend(compare_entries("the group", &earlier.groups, &later.groups));
        of_broker.extend(compare_entries(
            "the quota of",
            &earlier.quotas,
            &later.quotas,
        ));
        of_broker.extend(compare_queues(earlier, later));
        of_broker.extend(compare_offsets(earlier, later));
        differences.extend(
            of_broker
                .iter()
                .map(|difference| format!("{name}: {difference}")),
        );
    }
    differences
}

fn compare_entries<T: PartialEq + Serialize>(
    kind: &str,
    earlier: &BTreeMap<String, T>,
    later: &BTreeMap<String, T>,
) -> Vec<String> {
    let json = |entry: &T| serde_json::to_string(entry).unwrap_or_default();
    let compare = |(name, old): (&String, &T)| match later.get(name) {
        None => Some(format!("{kind} {name} is missing")),
        Some(new) if new != old => Some(format!(
            "{kind} {name} is {} in place of {}",
            json(new),
            json(old)
        )),
        Some(_) => None,
    };
    earlier.iter().filter_map(compare).collect()
}

fn extent_of(broker: &BrokerTables, topic: &str, id: i32) -> QueueExtent {
    let extent = broker.queues.get(topic).and_then(|queues| queues.get(&id));
    extent.cloned().unwrap_or_default()
}

fn compare_queues(earlier: &BrokerTables, later: &BrokerTables) -> Vec<String> {
    let has_expired_files = later.log.start > earlier.log.start;
    let mut differences = Vec::new();
    for (topic, queues) in earlier
        .queues
        .iter()
        .filter(|(topic, _)| later.topics.contains_key(*topic))
    {
        for (&id, QueueExtent { held: old, .. }) in queues {
            let new = extent_of(later, topic, id).held;
            if new.end < old.end {
                differences.push(format!(
                    "queue {id} of {topic} ends at {} in place of {}",
                    new.end, old.end
                ));
            } else if new.start > old.start && !old.is_empty() && !has_expired_files {
                differences.push(format!(
                    "queue {id} of {topic} starts at {} in place of {}, though no log file has expired",
                    new.start, old.start
                ));
            }
        }
    }
    differences
}

fn compare_offsets(earlier: &BrokerTables, later: &BrokerTables) -> Vec<String> {
    let mut differences = Vec::new();
    // A Java broker keeps the offsets of topics that were deleted.
    for (topic, by_group) in earlier
        .offsets
        .iter()
        .filter(|(topic, _)| earlier.topics.contains_key(*topic))
    {
        for (group, by_queue) in by_group {
            let new_offsets = later
                .offsets
                .get(topic)
                .and_then(|by_group| by_group.get(group));
            for (&id, &old) in by_queue.iter().filter(|(_, old)| **old >= 0) {
                // An offset beyond its queue's end is rightly brought back to that end.
                let old = old.min(extent_of(earlier, topic, id).held.end);
                let place = format!("the offset of {group} in queue {id} of {topic}");
                match new_offsets.and_then(|by_queue| by_queue.get(&id)) {
                    None => differences.push(format!("{place} is missing")),
                    Some(new) if *new < old => {
                        differences.push(format!("{place} is {new}, which is behind {old}"))
                    }
                    Some(_) => {}
                }
            }
        }
    }
    differences
}

/// `on_progress` is told how many of the earlier snapshot's messages are done.
pub(crate) fn compare_files(
    mut earlier: SnapshotReader,
    mut later: SnapshotReader,
    mut on_progress: impl FnMut(u64),
) -> Result<Comparison> {
    let mut comparison = Comparison {
        differences: compare_tables(&earlier.tables, &later.tables),
        uncompared_messages: earlier.tables.unread_count(),
        ..Comparison::default()
    };
    let mut faults: BTreeMap<(QueueName, Fault), Faulty> = BTreeMap::new();
    let mut done = 0;
    while let Some(old) = earlier.take()? {
        done += 1;
        on_progress(done);
        let fault = match find(&mut later, &old)? {
            Some(crc32) if crc32 == old.crc32 => {
                comparison.equal_messages += 1;
                continue;
            }
            Some(_) => Fault::Altered,
            None => match absence_of(&old, &later.tables) {
                Absence::Expired => {
                    comparison.expired_messages += 1;
                    continue;
                }
                Absence::Unread => {
                    comparison.uncompared_messages += 1;
                    continue;
                }
                Absence::ExpiredUnread => Fault::GoneUnread,
                Absence::Lost => Fault::Missing,
            },
        };
        let first = old.offset;
        let key = (QueueName::clone(&old.queue), fault);
        faults
            .entry(key)
            .or_insert(Faulty { first, count: 0 })
            .count += 1;
    }
    // The rest is read so that a file which was cut short does not pass.
    while later.take()?.is_some() {}

    for ((QueueName { broker, topic, id }, fault), Faulty { first, count }) in faults {
        let fate = match fault {
            Fault::Missing => "are missing",
            Fault::GoneUnread => "lie before the log's start, and a group has not read them",
            Fault::Altered => "are different",
        };
        comparison.differences.push(format!(
            "{broker}: {count} messages in queue {id} of {topic} {fate}, from offset {first} on"
        ));
    }
    Ok(comparison)
}

/// Moves on to a message's place, and returns the checksum that is there.
fn find(snapshot: &mut SnapshotReader, wanted: &Entry) -> Result<Option<u32>> {
    let wanted = (&wanted.queue, wanted.offset);
    while let Some(entry) = snapshot.peek()? {
        let place = (&entry.queue, entry.offset);
        if place >= wanted {
            return Ok((place == wanted).then_some(entry.crc32));
        }
        snapshot.take()?;
    }
    Ok(None)
}

/// Why the later snapshot has no checksum of a message.
enum Absence {
    Expired,
    ExpiredUnread,
    Unread,
    Lost,
}

fn absence_of(message: &Entry, later: &Tables) -> Absence {
    let QueueName { broker, topic, id } = &*message.queue;
    let Some(broker) = later.brokers.get(broker) else {
        return Absence::Lost;
    };
    let extent = extent_of(broker, topic, *id);
    if (extent.held.start..extent.read_from).contains(&message.offset) {
        return Absence::Unread;
    }
    if message.log_offset >= broker.log.start {
        return Absence::Lost;
    }
    let by_group = broker.offsets.get(topic).into_iter().flatten();
    let mut committed = by_group
        .filter(|(group, _)| broker.groups.contains_key(*group))
        .filter_map(|(_, by_queue)| by_queue.get(id));
    if committed.any(|next| (0..=message.offset).contains(next)) {
        Absence::ExpiredUnread
    } else {
        Absence::Expired
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_remoting::bodies::{GroupConfig, TopicConfig};

    use super::super::snapshot_file::{Checksums, FORMAT, Line};
    use super::*;

    /// One queue, whose messages from `first` on have these checksums, and one group's offset in it.
    /// Each message takes 100 bytes of the log.
    fn snapshot(log_start: u64, first: i64, crc32: &[u32], committed: i64) -> SnapshotReader {
        let extent = QueueExtent {
            held: first..first + crc32.len() as i64,
            read_from: first,
        };
        let broker = BrokerTables {
            log: log_start..1000,
            topics: [("T".into(), TopicConfig::default())].into(),
            groups: [("g".into(), GroupConfig::default())].into(),
            offsets: [("T".into(), [("g".into(), [(0, committed)].into())].into())].into(),
            queues: [("T".into(), [(0, extent)].into())].into(),
            ..BrokerTables::default()
        };
        let tables = Tables {
            format: FORMAT,
            taken_at: 0,
            since: None,
            order_lists: BTreeMap::new(),
            brokers: [("b".into(), broker)].into(),
        };
        let queue = QueueName {
            broker: "b".into(),
            topic: "T".into(),
            id: 0,
        };
        let log_offsets = (first as u64..)
            .take(crc32.len())
            .map(|offset| offset * 100);
        let log_offsets = log_offsets.collect();
        let crc32 = crc32.to_vec();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        for line in [
            Line::Tables(tables),
            Line::Checksums(Checksums {
                queue,
                first,
                crc32,
                log_offsets,
            }),
            Line::End,
        ] {
            line.write(&mut file).unwrap();
        }
        SnapshotReader::open(file.path()).unwrap()
    }

    fn compare_with(later: SnapshotReader) -> Comparison {
        compare_files(snapshot(0, 0, &[10, 11, 12], 2), later, |_| {}).unwrap()
    }

    #[test]
    fn traffic_and_retention_are_no_differences() {
        let comparison = compare_with(snapshot(100, 1, &[11, 12, 13], 4));
        assert_eq!(comparison.differences, [""; 0]);
        assert_eq!(comparison.equal_messages, 2);
        assert_eq!(comparison.expired_messages, 1);
    }

    #[test]
    fn an_offset_that_was_given_again_shows() {
        let comparison = compare_with(snapshot(0, 0, &[10, 11, 99, 13], 2));
        let expected = "b: 1 messages in queue 0 of T are different, from offset 2 on";
        assert_eq!(comparison.differences, [expected]);
    }

    #[test]
    fn a_queue_that_has_lost_its_start_has_not_expired() {
        let comparison = compare_with(snapshot(0, 2, &[12], 2));
        let expected = "b: 2 messages in queue 0 of T are missing, from offset 0 on";
        assert_eq!(comparison.differences.last().unwrap(), expected);
    }

    #[test]
    fn an_offset_that_went_back_shows() {
        let comparison = compare_with(snapshot(0, 0, &[10, 11, 12], 1));
        let expected = "b: the offset of g in queue 0 of T is 1, which is behind 2";
        assert_eq!(comparison.differences, [expected]);
    }

    #[test]
    fn an_expired_file_excuses_no_message_after_it() {
        let comparison = compare_with(snapshot(100, 2, &[12], 2));
        let expected = "b: 1 messages in queue 0 of T are missing, from offset 1 on";
        assert_eq!(comparison.differences, [expected]);
    }

    #[test]
    fn a_message_that_expires_unread_is_a_difference() {
        let comparison = compare_with(snapshot(300, 3, &[13], 2));
        assert_eq!(comparison.expired_messages, 2);
        assert!(comparison.differences[0].contains("a group has not read them, from offset 2"));
    }
}
