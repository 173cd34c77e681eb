//! Stores that the Java broker wrote, against what a Java broker reads from them.

use retrorocket_message::compression;
use retrorocket_message::properties;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::*;

fn unpack(name: &str, log_file_bytes: u64, queue_file_entries: u64) -> (tempfile::TempDir, Config) {
    let folder = scratch();
    let archive = std::fs::File::open(format!("tests/fixtures/{name}.tar.gz")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive))
        .unpack(folder.path())
        .unwrap();
    let base = config(&folder.path().join(name).join("store"));
    (
        folder,
        Config {
            log_file_bytes,
            queue_file_entries,
            index_slots: 64,
            index_entries: 256,
            ..base
        },
    )
}

fn lines(name: &str, kind: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("tests/fixtures/{name}.{kind}.jsonl")).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn describe(record: Record) -> Value {
    let mut body = record.body.to_vec();
    if record.sys_flag() & 1 == 1 {
        body.clear();
        compression::inflate(1, record.body, &mut body).unwrap();
    }
    json!({
        "topic": record.topic_name(), "queue": record.queue_id(), "offset": record.queue_offset(),
        "msgId": record.id().to_string(), "tags": properties::get_str(record.properties, properties::TAGS),
        "keys": properties::get_str(record.properties, properties::KEYS), "sha256": hex::encode(Sha256::digest(&body)),
        "len": body.len(), "sysFlag": record.sys_flag(), "flag": record.flag(), "reconsumeTimes": record.reconsume_times(),
    })
}

fn compare(store: &Store, name: &str) {
    let (mut served, mut keys) = (Vec::new(), 0);
    for line in lines(name, "state") {
        let topic = line["topic"].as_str().unwrap_or_default();
        match line["kind"].as_str().unwrap() {
            "log" => assert_eq!(line["endAtOpen"], store.log_end()),
            "queue" => {
                let records =
                    read_records(store, topic, line["queue"].as_u64().unwrap() as u32).unwrap();
                served.extend(Record::all(&records).map(|record| describe(record.unwrap())));
            }
            "key" => {
                let found = find(store, topic, line["key"].as_str().unwrap());
                let ids: Vec<Value> = Record::all(&found)
                    .map(|record| record.unwrap().id().to_string().into())
                    .collect();
                let expected = line["msgIds"].as_array().unwrap();
                // Where we index again, a commit record is found beside its prepared one.
                assert!(
                    ids == *expected || (topic == "Payments" && ids.starts_with(expected)),
                    "{line} {ids:?}"
                );
                keys += 1;
            }
            _ => {}
        }
    }
    let mut expected: Vec<Value> = lines(name, "manifest")
        .into_iter()
        .filter(|line| line["afterOpen"] != true)
        .collect();
    [&mut served, &mut expected]
        .iter_mut()
        .for_each(|lines| lines.sort_by_key(Value::to_string));
    assert!(
        served == expected && expected.len() > 200 && keys > 3,
        "{} of {}",
        served.len(),
        expected.len()
    );
}

#[test]
fn java_stores_open_whole() {
    for (name, log_file_bytes, queue_file_entries) in
        [("store-clean", 32768, 20), ("store-killed", 24576, 30)]
    {
        for removed in [
            None,
            Some("consumequeue"),
            Some("consumequeue/Orders/0/00000000000000001200"),
            Some("checkpoint"),
        ] {
            println!("{name} without {removed:?}");
            let (_folder, config) = unpack(name, log_file_bytes, queue_file_entries);
            assert_eq!(problems(config.clone()), [""; 0]);
            if let Some(path) = removed.map(|removed| config.root.join(removed)) {
                let path = if name == "store-clean" {
                    path.to_str()
                        .unwrap()
                        .replace("00000000000000001200", "00000000000000001600")
                        .into()
                } else {
                    path
                };
                std::fs::remove_file(&path)
                    .or_else(|_| std::fs::remove_dir_all(&path))
                    .unwrap();
            }
            for _ in 0..2 {
                let store = Store::open(config.clone()).unwrap();
                compare(&store, name);
                store.close().unwrap();
            }
            assert!(!config.root.join("abort").exists());
        }
    }
}

#[test]
fn inherited_transactions_are_found_only_on_request() {
    let (_folder, config) = unpack("store-clean", 32768, 20);
    let store = Store::open(config).unwrap();
    assert_eq!(
        (store.open_transaction_count(), store.transaction_horizon()),
        (0, store.log_end())
    );
    store.learn_transactions(0).unwrap();
    let [open] = store.open_transactions(0, 9)[..] else {
        panic!("one transaction was left pending")
    };
    let mut buffer = Vec::new();
    let record = store.record_at(open, &mut buffer).unwrap().unwrap();
    assert_eq!(
        properties::get_str(record.properties, properties::KEYS),
        Some("tx-pending")
    );
}
