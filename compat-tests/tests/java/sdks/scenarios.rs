//! What each SDK does with each type of message. Apache's proxy passing the same is what proves them right.

use std::thread;

use retrorocket_message::UnixMillis;
use serde_json::json;

use super::*;

const SETTINGS: &str = "messageDelayLevel=1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s\n\
    enablePropertyFilter=true\n\
    recallMessageEnable=true\n\
    transactionTimeOut=2000\n\
    transactionCheckInterval=2000";

/// One SDK's application, with topics and groups of its own.
struct Trial<'a> {
    sdk: Sdk,
    name_server: &'a NameServer,
    broker: &'a Broker,
    driver: Driver,
}

impl Trial<'_> {
    /// Makes a topic of this type, and a group of the same name.
    fn prepare(&self, purpose: &str, kind: &str) -> String {
        let name = format!("{:?}{purpose}", self.sdk);
        self.broker.create_typed_topic(&name, 2, kind);
        let settings = json!({"retryMaxTimes": 2, "consumeMessageOrderly": kind == "FIFO"});
        self.broker.create_group(&name, settings);
        self.name_server.await_route(&name, &["broker-a:0"]);
        name
    }

    #[track_caller]
    fn run(&mut self, command: &str, name: &str, words: &str) {
        let line = format!("{command} topic={name} group={name} {words}");
        self.driver.run(line.trim());
        assert_eq!(self.failures(), [""; 0], "{:?}: {line}", self.sdk);
    }

    /// Apache fails a receive that overtakes its client's settings.
    fn failures(&self) -> Vec<String> {
        let causes = self
            .driver
            .events("FAILED")
            .into_iter()
            .map(|failed| failed["cause"].clone());
        causes
            .filter(|cause| !cause.contains("ReceiveMessageActivity"))
            .collect()
    }

    fn attempts(&self, group: &str, body: &str) -> Vec<String> {
        let events = deliveries(&self.driver, group, body).into_iter();
        events.map(|got| got["attempt"].clone()).collect()
    }

    fn await_dead_letter(&self, group: &str) {
        let topic = format!("%DLQ%{group}");
        wait_until(&format!("a message in {topic}"), || {
            self.broker.wire().max_offset(&topic) == 1
        });
    }

    fn a_simple_consumer_gets_its_tags_whole_and_may_give_one_back(&mut self) {
        let name = self.prepare("Simple", "NORMAL");
        self.run("receive", &name, "tags=A||B");
        self.run("send", &name, "body=other tag=C");
        self.run("send", &name, "body=again");
        self.run("send", &name, "body=whole tag=B sequence=7 size=300000");
        let got = await_delivery(&self.driver, &name, "whole");
        assert_eq!(got["id"], self.driver.events("SENT").pop().unwrap()["id"]);
        assert_eq!(got["tag"], "B");
        assert_eq!(got["keys"], "key-whole");
        assert_eq!(got["sequence"], "7");
        assert_eq!(got["size"], "300000");
        wait_until("the second delivery", || {
            self.attempts(&name, "again") == ["1", "2"]
        });
        assert_eq!(deliveries(&self.driver, &name, "other"), []);
    }

    fn a_push_consumer_filters_by_sql_and_its_failures_end_as_dead_letters(&mut self) {
        let name = self.prepare("Push", "NORMAL");
        self.run("push", &name, "sql=SequenceId>5");
        self.run("send", &name, "body=low sequence=5");
        self.run("send", &name, "body=high sequence=6");
        self.run("send", &name, "body=poison sequence=9");
        self.await_dead_letter(&name);
        assert_eq!(self.attempts(&name, "poison"), ["1", "2", "3"]);
        assert_eq!(self.attempts(&name, "high"), ["1"]);
        assert_eq!(deliveries(&self.driver, &name, "low"), []);
    }

    fn a_message_group_keeps_its_order_around_a_failing_message(&mut self) {
        let name = self.prepare("Fifo", "FIFO");
        self.run("push", &name, "");
        for body in ["first", "poison", "third", "fourth"] {
            self.run("send", &name, &format!("body={body} messageGroup=order-1"));
        }
        assert_eq!(
            await_delivery(&self.driver, &name, "fourth")["messageGroup"],
            "order-1"
        );
        // Node's SDK cannot read the backoff of a consumer, and so gives up at once.
        let attempts = if self.sdk == Sdk::Node { 1 } else { 3 };
        let in_order = [
            &["first"],
            &["poison"].repeat(attempts)[..],
            &["third", "fourth"],
        ]
        .concat();
        assert_eq!(self.driver.received(&name), in_order);
        self.await_dead_letter(&name);
    }

    fn a_timed_message_waits_and_a_recalled_one_never_comes(&mut self) {
        let name = self.prepare("Timed", "DELAY");
        self.run("push", &name, "");
        self.run("send", &name, "body=past due=1000");
        // Python sends whole seconds, and Apache may deliver up to a second early.
        let due = (UnixMillis::now().get() / 1000 + 10) * 1000;
        self.run("send", &name, &format!("body=recalled due={due}"));
        let handle = self.driver.events("SENT").pop().unwrap()["handle"].clone();
        self.run("recall", &name, &format!("handle={handle}"));
        self.run("send", &name, &format!("body=timed due={}", due + 2000));
        let got = await_delivery(&self.driver, &name, "timed");
        assert!(got["at"].parse::<i64>().unwrap() >= due + 1000, "{got:?}");
        await_delivery(&self.driver, &name, "past");
        assert_eq!(deliveries(&self.driver, &name, "recalled"), []);
    }

    fn a_transaction_is_committed_rolled_back_or_asked_about(&mut self) {
        let name = self.prepare("Transaction", "TRANSACTION");
        self.run("push", &name, "");
        for decision in ["rollback", "commit", "none"] {
            self.run(
                "send",
                &name,
                &format!("body={decision} transaction={decision}"),
            );
        }
        self.driver.wait_to_receive(&name, &set(["commit", "none"]));
        assert_eq!(deliveries(&self.driver, &name, "rollback"), []);
    }

    fn a_topic_refuses_another_type(&mut self) {
        let name = self.prepare("Typed", "FIFO");
        self.driver.run(&format!("send topic={name} body=plain"));
        assert_contains(&self.failures()[0], "message_type");
    }
}

fn run_all(kind: Kind) {
    let site = Site::default();
    let name_server = site.name_server(kind);
    let broker = site.grpc_broker(kind, &name_server.address, SETTINGS);
    thread::scope(|scope| {
        for sdk in ALL_SDKS {
            let mut trial = Trial {
                sdk,
                name_server: &name_server,
                broker: &broker,
                driver: start(&site, sdk, &broker.grpc_address()),
            };
            let named = thread::Builder::new().name(format!("{sdk:?} on {kind:?}"));
            let run = move || {
                trial.a_simple_consumer_gets_its_tags_whole_and_may_give_one_back();
                trial.a_push_consumer_filters_by_sql_and_its_failures_end_as_dead_letters();
                trial.a_message_group_keeps_its_order_around_a_failing_message();
                trial.a_timed_message_waits_and_a_recalled_one_never_comes();
                trial.a_transaction_is_committed_rolled_back_or_asked_about();
                trial.a_topic_refuses_another_type();
            };
            named.spawn_scoped(scope, run).unwrap();
        }
    });
}

#[test]
fn on_our_broker() {
    run_all(Kind::Ours);
}

#[test]
fn on_apaches_proxy() {
    run_all(Kind::Apache);
}
