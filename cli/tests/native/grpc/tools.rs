//! `mqadmin` on a group of simple consumers.

use retrorocket_compat_tests::NameServer;

use super::*;

const SIMPLE_CONSUMER: u64 = 3;

/// The group `readers` has one member, which has received and acknowledged the message `old`.
fn with_simple_consumer(site: &Site) -> (NameServer, Broker, Channel) {
    let name_server = site.name_server(Kind::Ours);
    let broker = site.grpc_broker(Kind::Ours, &name_server.address, "");
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    let mut channel = Channel::connect(&broker.grpc_address());
    let settings = Fields::new()
        .with_number(1, SIMPLE_CONSUMER)
        .with(6, Fields::new().with(1, named("readers")));
    channel
        .call("Telemetry", &Fields::new().with(2, settings))
        .ok();
    send(&mut channel, "old").ok();
    let received = channel.call("ReceiveMessage", &receiving());
    acknowledge(&mut channel, &[&handle_of(&received)]).ok();
    (name_server, broker, channel)
}

#[test]
fn a_running_simple_consumer_follows_a_reset() {
    let site = Site::default();
    let (name_server, _broker, mut channel) = with_simple_consumer(&site);
    site.retry_admin(
        &name_server.address,
        "resetOffsetByTime -g readers -t T -s 1000",
    );
    assert_eq!(
        bodies(&channel.call("ReceiveMessage", &receiving())),
        ["old"]
    );
}

#[test]
fn deleting_a_group_warns_of_its_running_consumers() {
    let site = Site::default();
    let (name_server, broker, _channel) = with_simple_consumer(&site);
    let line = format!("deleteSubGroup -g readers -b {}", broker.address);
    let deletion = site.run_admin(&name_server.address, &line);
    assert_contains(
        &deletion.stderr,
        "warning: consumers of readers are connected",
    );
}
