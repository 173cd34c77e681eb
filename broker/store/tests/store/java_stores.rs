//! Stores that the Java broker wrote, against what a Java broker reads from them.

use std::fs;

use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, compression, properties};
use retrorocket_store::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

struct Fixture {
    name: &'static str,
    log_file_bytes: u64,
    queue_file_entries: u64,
    last_queue_file: &'static str,
}

const CLEAN: Fixture = Fixture {
    name: "store-clean",
    log_file_bytes: 32_768,
    queue_file_entries: 20,
    last_queue_file: "consumequeue/Orders/0/00000000000000001600",
};
const KILLED: Fixture = Fixture {
    name: "store-killed",
    log_file_bytes: 24_576,
    queue_file_entries: 30,
    last_queue_file: "consumequeue/Orders/0/00000000000000001200",
};

impl Fixture {
    fn unpack(&self, folder: &tempfile::TempDir) -> Config {
        let archive = fs::File::open(format!("tests/fixtures/{}.tar.gz", self.name)).unwrap();
        tar::Archive::new(flate2::read::GzDecoder::new(archive))
            .unpack(folder.path())
            .unwrap();
        Config {
            log_file_bytes: self.log_file_bytes,
            queue_file_entries: self.queue_file_entries,
            index_slots: 64,
            index_entries: 256,
            ..config(&folder.path().join(self.name).join("store"))
        }
    }

    /// `kind` is `state` or `manifest`.
    fn lines(&self, kind: &str) -> Vec<Value> {
        let text =
            fs::read_to_string(format!("tests/fixtures/{}.{kind}.jsonl", self.name)).unwrap();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn state_lines(&self, kind: &str) -> Vec<Value> {
        let mut lines = self.lines("state");
        lines.retain(|line| line["kind"] == kind);
        lines
    }

    fn assert_same_messages(&self, store: &Store) {
        assert_eq!(
            self.state_lines("log")[0]["endAtOpen"],
            store.log().end().get()
        );
        let mut served = Vec::new();
        for line in self.state_lines("queue") {
            let id = QueueId::new(line["queue"].as_u64().unwrap() as u32);
            let records = read_records(store, line["topic"].as_str().unwrap(), id).unwrap();
            served.extend(Record::all(&records).map(|record| describe(record.unwrap())));
        }
        let mut expected = self.lines("manifest");
        expected.retain(|line| line["afterOpen"] != true);
        served.sort_by_key(Value::to_string);
        expected.sort_by_key(Value::to_string);
        assert!(expected.len() > 200);
        assert!(served == expected, "{} of {}", served.len(), expected.len());
    }

    fn assert_same_keys(&self, store: &Store) {
        let lines = self.state_lines("key");
        assert!(lines.len() > 3);
        for line in lines {
            let topic = line["topic"].as_str().unwrap();
            let found = find(store, topic, line["key"].as_str().unwrap());
            let ids: Vec<Value> = Record::all(&found)
                .map(|record| record.unwrap().id().to_string().into())
                .collect();
            let expected = line["msgIds"].as_array().unwrap();
            if topic == "Payments" {
                // Where we index again, a commit record is found beside its prepared one.
                assert!(ids.starts_with(expected), "{line} {ids:?}");
            } else {
                assert_eq!(ids, *expected, "{line}");
            }
        }
    }
}

/// A record as the manifest lists it.
fn describe(record: Record) -> Value {
    let mut body = Vec::new();
    if record.sys_flag().contains(RecordFlags::COMPRESSED) {
        compression::inflate(record.sys_flag(), record.body, &mut body).unwrap();
    } else {
        body.extend(record.body);
    }
    json!({
        "topic": record.topic_name(),
        "queue": record.queue_id(),
        "offset": record.queue_offset(),
        "msgId": record.id().to_string(),
        "tags": properties::get_str(record.properties, properties::TAGS),
        "keys": properties::get_str(record.properties, properties::KEYS),
        "sha256": hex::encode(Sha256::digest(&body)),
        "len": body.len(),
        "sysFlag": record.sys_flag().bits(),
        "flag": record.flag(),
        "reconsumeTimes": record.reconsume_times(),
    })
}

#[test]
fn java_stores_open_whole_even_without_what_can_be_rebuilt() {
    for fixture in [CLEAN, KILLED] {
        for removed in [
            None,
            Some("consumequeue"),
            Some(fixture.last_queue_file),
            Some("checkpoint"),
        ] {
            println!("{} without {removed:?}", fixture.name);
            let folder = scratch();
            let config = fixture.unpack(&folder);
            assert_checks_clean(config.clone());
            if let Some(removed) = removed {
                let path = config.root.join(removed);
                fs::remove_file(&path)
                    .or_else(|_| fs::remove_dir_all(&path))
                    .unwrap();
            }
            // The first start takes the store over, and the second resumes from our own checkpoint.
            for _ in 0..2 {
                let store = open(config.clone());
                fixture.assert_same_messages(&store);
                fixture.assert_same_keys(&store);
                close(store);
            }
            assert!(!config.root.join("abort").exists());
        }
    }
}

#[test]
fn inherited_transactions_are_found_only_on_request() {
    let folder = scratch();
    let store = open(CLEAN.unpack(&folder));
    assert_eq!(store.transactions().open_count(), 0);
    assert_eq!(store.transactions().horizon(), store.log().end());

    store.search_transactions(LogOffset::ZERO).unwrap();
    let [open] = store.transactions().open(LogOffset::ZERO, usize::MAX)[..] else {
        panic!("exactly one transaction was left pending");
    };
    let mut buffer = Vec::new();
    let record = store.record_at(open, &mut buffer).unwrap().unwrap();
    assert_eq!(
        properties::get_str(record.properties, properties::KEYS),
        Some("tx-pending")
    );
}
