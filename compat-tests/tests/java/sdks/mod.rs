//! Apache's gRPC SDKs for Java, Python and Node, on their default settings.

mod clusters;
mod scenarios;

use std::collections::BTreeSet;

use retrorocket_compat_tests::{
    Account, Broker, Driver, Event, Kind, NameServer, Sdk, Site, assert_contains, wait_for,
    wait_until,
};

const ALL_SDKS: [Sdk; 3] = [Sdk::Java, Sdk::Python, Sdk::Node];

fn start(site: &Site, sdk: Sdk, endpoints: &str) -> Driver {
    Driver::spawn(&mut site.sdk(sdk, endpoints))
}

fn with_topic(site: &Site, settings: &str) -> (NameServer, Broker) {
    let name_server = site.name_server(Kind::Ours);
    let broker = site.grpc_broker(Kind::Ours, &name_server.address, settings);
    broker.wire().create_topic("T", 2);
    name_server.await_route("T", &["broker-a:0"]);
    (name_server, broker)
}

fn set<const COUNT: usize>(bodies: [&str; COUNT]) -> BTreeSet<String> {
    bodies.map(String::from).into()
}

fn deliveries(driver: &Driver, group: &str, body: &str) -> Vec<Event> {
    let mut events = driver.events("GOT");
    events.retain(|got| got["group"] == group && got["body"] == body);
    events
}

#[track_caller]
fn await_delivery(driver: &Driver, group: &str, body: &str) -> Event {
    wait_for(
        &format!(
            "{body} in {group}, after {:?}",
            driver.events("FAILED").last()
        ),
        || deliveries(driver, group, body).pop(),
    )
}

#[test]
fn messages_pass_whole_between_the_3_2_6_client_and_each_sdk() {
    // The 3.2.6 producer compresses bodies from 4 KB on.
    const LARGE: &str = "100000";
    let site = Site::default();
    let (name_server, broker) = with_topic(&site, "");
    let mut old = Driver::start(&site, &name_server.address);
    old.run("consume group=old topic=T tags=New");
    old.run("send topic=T prefix=small count=2 tag=Old");
    old.run(&format!("send topic=T prefix=large tag=Old size={LARGE}"));
    for sdk in ALL_SDKS {
        let mut new = start(&site, sdk, &broker.grpc_address());
        let group = format!("{sdk:?}");
        new.run(&format!("push group={group} topic=T tags=Old"));
        let small = await_delivery(&new, &group, "small1");
        assert_eq!(small["tag"], "Old");
        assert_eq!(small["keys"], "small1");
        assert_eq!(small["properties"], "SequenceId");
        assert_eq!(small["sequence"], "1");
        assert_eq!(await_delivery(&new, &group, "large0")["size"], LARGE);

        new.run(&format!(
            "send topic=T body={group} tag=New sequence=7 size={LARGE}"
        ));
        let got = await_delivery(&old, "old", &group);
        assert_eq!(got["tag"], "New");
        assert_eq!(got["keys"], format!("key-{group}"));
        assert_eq!(got["sequence"], "7");
        assert_eq!(got["size"], LARGE);
    }
}

#[test]
fn each_sdk_signs_and_is_held_to_its_account() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let broker = site.grpc_broker(Kind::Ours, &name_server.address, accounts);
    for topic in ["T", "Own"] {
        broker.wire_of(Account::ADMIN).create_topic(topic, 1);
    }
    for sdk in ALL_SDKS {
        let mut command = site.sdk(sdk, &broker.grpc_address());
        let mut application = Driver::spawn(Account::APPLICATION.give_to(&mut command));
        application.run(&format!("send topic=T body={sdk:?}"));
        application.run("send topic=Own body=intruder");
        let failures = application.events("FAILED");
        assert_eq!(
            application.acknowledged(),
            set([&format!("{sdk:?}")]),
            "{failures:?}"
        );
        assert_eq!(failures.len(), 1);
        // Only Java's error repeats the broker's.
        if sdk == Sdk::Java {
            assert_contains(&failures[0]["cause"], "No_default_permission_for_topic:Own");
        }
    }
    assert_eq!(broker.wire_of(Account::ADMIN).max_offset("Own"), 0);
}

#[test]
fn a_push_consumer_keeps_a_message_across_a_restart_and_loses_it_when_it_dies() {
    let site = Site::default();
    let (name_server, mut broker) = with_topic(&site, "");
    let mut first = start(&site, Sdk::Java, &broker.grpc_address());
    first.run("send topic=T body=slow");
    first.run("push group=readers topic=T stuck=slow");
    await_delivery(&first, "readers", "slow");

    assert!(broker.process.stop().success());
    broker.restart(&site, Kind::Ours);
    wait_until("the consumer's return", || {
        let listed = site.run_admin(&name_server.address, "consumerConnection -g readers");
        listed.stdout.contains("JAVA")
    });
    broker.wire().send("T", "", "after").ok();
    await_delivery(&first, "readers", "after");
    assert_eq!(deliveries(&first, "readers", "slow").len(), 1);

    drop(first);
    let mut second = start(&site, Sdk::Node, &broker.grpc_address());
    second.run("push group=readers topic=T");
    assert_eq!(await_delivery(&second, "readers", "slow")["attempt"], "2");

    wait_until("the acknowledgement", || {
        broker.wire().status("hiddenMessages") == Some(0)
    });
    site.admin(
        &name_server.address,
        "resetOffsetByTime -g readers -t T -s 1",
    );
    wait_until("the replay", || {
        deliveries(&second, "readers", "slow").len() == 2
    });
}
