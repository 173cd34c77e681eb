//! One store, handed back and forth between the Java broker and ours.

use std::collections::BTreeSet;

use retrorocket_compat_tests::{Kind, Process, Site, wait_until};
use retrorocket_remoting::bodies::GroupTable;
use serde_json::{Value, json};

/// Each stage leaves a delay and a retry pending at a level of its own, which the next stage shortens.
fn delay_levels(stage: usize) -> String {
    format!(
        "messageDelayLevel={}{}",
        "1s ".repeat(stage),
        "1h ".repeat(6 - stage).trim_end()
    )
}

#[test]
fn java_ours_java_ours_java_on_one_store() {
    let stages = [
        (Kind::Java, true),
        (Kind::Ours, false),
        (Kind::Java, false),
        (Kind::Ours, true),
        (Kind::Java, true),
    ];
    let site = Site::default();
    let sizes = "mapedFileSizeCommitLog=16384\nmapedFileSizeConsumeQueue=1000\nmaxHashSlotNum=10\nmaxIndexNum=5000";
    let mut broker = site.broker(
        Kind::Java,
        "",
        &format!(
            "{sizes}\nflushConsumerOffsetInterval=100\n{}",
            delay_levels(0)
        ),
    );
    let mut sent = Vec::new();
    for (stage, (kind, is_killed)) in stages.into_iter().enumerate() {
        if stage > 0 {
            broker.add_settings(&delay_levels(stage));
            broker.restart(&site, kind);
        }
        let mut wire = broker.wire();
        let groups = wire
            .call(201, Value::Null, b"")
            .json::<GroupTable>()
            .subscription_group_table;
        for earlier in 0..stage {
            assert_eq!(
                wire.read_all(&format!("Topic{earlier}")),
                ["own"],
                "stage {stage}"
            );
            assert_eq!(
                wire.committed(&format!("group{earlier}"), "T"),
                earlier as i64 + 1,
                "stage {stage}"
            );
            assert_eq!(
                groups[&format!("group{earlier}")].retry_max_times,
                3,
                "stage {stage}"
            );
            let key = format!("消息{earlier}-7");
            wait_until(&format!("{key} at stage {stage}"), || {
                wire.find("T", &key).bodies().contains(&key)
            });
        }
        for (topic, kind) in [("Delayed", "delayed"), ("%RETRY%readers", "消息")]
            .into_iter()
            .filter(|_| stage > 0)
        {
            // A killed broker repeats deliveries.
            let expected =
                BTreeSet::from_iter((0..stage).map(|earlier| format!("{kind}{earlier}-0")));
            wait_until(&format!("{topic} at stage {stage}"), || {
                BTreeSet::from_iter(wire.read_all(topic)) == expected
            });
        }

        for number in 0..150 {
            let body = format!("消息{stage}-{number}");
            let answer = wire.send("T", &format!("KEYS={body};TAGS=A"), &body).ok();
            assert_eq!(
                answer.number("queueOffset"),
                sent.len() as i64,
                "stage {stage}"
            );
            if number == 0 {
                wire.send_back(answer.log_offset(), stage as i32 + 1).ok();
            }
            sent.push(body);
        }
        wire.send(
            "Delayed",
            &format!("DELAY={}", stage + 1),
            &format!("delayed{stage}-0"),
        )
        .ok();
        wire.send(&format!("Topic{stage}"), "", "own").ok();
        let group = format!("group{stage}");
        wire.call(
            200,
            Value::Null,
            json!({"groupName": group, "retryMaxTimes": 3})
                .to_string()
                .as_bytes(),
        )
        .ok();
        wire.commit(&group, "T", stage as i64 + 1);
        wait_until(&format!("every message at stage {stage}"), || {
            wire.read_all("T") == sent
        });
        let saved = || {
            std::fs::read_to_string(broker.root.join("config/consumerOffset.json"))
                .unwrap_or_default()
        };
        wait_until("the offset to be saved", || saved().contains(&group));

        let tool =
            |tool: &str| Process::run(site.retrorocket(&["store", tool, "-c"]).arg(&broker.file));
        if kind == Kind::Java {
            assert!(tool("repair").2.contains("in use by a Java broker"));
        }
        if is_killed {
            broker.process.kill()
        } else {
            _ = broker.process.stop()
        }
        let (status, stdout, stderr) = tool(if is_killed && kind == Kind::Ours {
            "repair"
        } else {
            "check"
        });
        assert_eq!(status, Some(0), "stage {stage}: {stdout}{stderr}");
    }
}
