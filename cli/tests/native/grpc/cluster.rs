//! Routes, and calls that reach another broker than the one that they are for.

use retrorocket_compat_tests::{NameServer, Replicas, SLAVE};

use super::*;

/// Each queue's broker and endpoint, for a client that has called `mapped.example:1234`.
fn route(channel: &mut Channel) -> Vec<String> {
    let endpoints = Fields::new().with_number(1, 3).with(
        2,
        Fields::new().with(1, "mapped.example").with_number(2, 1234),
    );
    let route = channel.call(
        "QueryRoute",
        &Fields::new().with(1, named("T")).with(2, endpoints),
    );
    let describe = |queue: &Fields| {
        let address = queue.get(4).get(3).get(2);
        format!(
            "{} {}:{}",
            queue.get(4).text(1),
            address.text(1),
            address.number(2)
        )
    };
    route.all(2).iter().map(describe).collect()
}

fn start_named(site: &Site, name_server: &NameServer, name: &str, settings: &str) -> Broker {
    site.grpc_broker(
        Kind::Ours,
        &name_server.address,
        &format!("brokerName={name}\n{settings}"),
    )
}

#[test]
fn a_route_echoes_the_called_endpoint_and_leaves_out_a_broker_without_grpc() {
    let site = Site::default();
    let mut name_server = site.name_server(Kind::Ours);
    let brokers = [
        ("a", ""),
        ("b", ""),
        ("c", "grpcAddress=balancer.example:99"),
        ("d", "grpcServerPort="),
    ]
    .map(|(name, settings)| start_named(&site, &name_server, name, settings));
    for broker in &brokers {
        broker.wire().create_topic("T", 1);
    }
    name_server.await_route("T", &["a:0", "b:0", "c:0", "d:0"]);
    let mut channel = Channel::connect(&brokers[0].grpc_address());
    let expected = [
        "a mapped.example:1234",
        &format!("b {}", brokers[1].grpc_address()),
        "c balancer.example:99",
    ];
    wait_until("the route", || route(&mut channel) == expected);
    brokers[0].process.wait_for_log("names no port for gRPC");
    assert_contains(
        &site.run_admin(&name_server.address, "doctor").stdout,
        "grpcServerPort",
    );

    name_server.process.kill();
    brokers[0].process.wait_for_log("not registered");
    assert_eq!(route(&mut channel), expected);
}

#[test]
fn a_broker_passes_on_the_calls_for_another_with_their_accounts() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let [entry, owner] = ["a", "b"].map(|name| start_named(&site, &name_server, name, accounts));
    owner.wire_of(Account::ADMIN).create_topic("T", 1);
    name_server.await_route("T", &["b:0"]);
    let mut channel = Channel::connect(&entry.grpc_address());
    channel.sign_as(Account::APPLICATION);
    let body = "x".repeat(400_000);
    send(&mut channel, &body).ok();
    let received = channel.call("ReceiveMessage", &receiving_from("b"));
    assert_eq!(bodies(&received), [body]);
    acknowledge(&mut channel, &[&handle_of(&received)]).ok();
    assert_eq!(
        owner.wire_of(Account::ADMIN).status("hiddenMessages"),
        Some(0)
    );

    drop(owner);
    assert_ne!(send(&mut channel, "lost").code(), OK);
}

#[test]
fn a_slave_passes_calls_on_to_its_master() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let master = start_named(&site, &name_server, "broker-a", "");
    let slave = start_named(&site, &name_server, "broker-a", SLAVE);
    master.wire().create_topic("T", 1);
    let mut channel = Channel::connect(&slave.grpc_address());
    wait_until("a send", || send(&mut channel, "passed on").code() == OK);
    assert_eq!(master.wire().read_all("T"), ["passed on"]);

    drop(master);
    wait_until("the refusal", || {
        send(&mut channel, "refused")
            .get(1)
            .text(2)
            .contains("has no master")
    });
    assert_eq!(send(&mut channel, "refused").code(), SERVER_ERROR);
}

#[test]
fn a_handover_fails_no_send_and_repeats_no_message() {
    let site = Site::default();
    let mut replicas = Replicas::controllers(&site, 1);
    for _ in 0..2 {
        replicas.brokers.push(site.grpc_broker(
            Kind::Ours,
            &replicas.name_server_list,
            "enableControllerMode=true",
        ));
    }
    let master = replicas.await_in_sync(2);
    replicas.brokers[master].wire().create_topic("T", 1);
    let mut channel = Channel::connect(&replicas.brokers[master].grpc_address());
    send(&mut channel, "before").ok();
    let handle = handle_of(&channel.call("ReceiveMessage", &receiving()));

    let other = &replicas.brokers[1 - master].address;
    site.admin(
        &replicas.name_server_list,
        &format!("electMaster -b broker-a -a {other}"),
    );
    replicas.await_master_other_than(master);
    send(&mut channel, "after").ok();
    acknowledge(&mut channel, &[&handle]).ok();
    assert_eq!(
        bodies(&channel.call("ReceiveMessage", &receiving().with(7, seconds(60)))),
        ["after"]
    );
}

#[test]
fn a_message_group_waits_for_its_stopped_broker_and_the_others_stay_where_they_are() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let [entry, mut other] = ["a", "b"].map(|name| start_named(&site, &name_server, name, ""));
    for broker in [&entry, &other] {
        broker.wire().create_topic("T", 1);
    }
    name_server.await_route("T", &["a:0", "b:0"]);
    let mut channel = Channel::connect(&entry.grpc_address());
    let send_groups = |channel: &mut Channel| {
        let groups = (0..16).map(|number| number.to_string());
        Vec::from_iter(groups.filter(|group| {
            send_message(channel, message_with(system().with(17, group), group)).code() == OK
        }))
    };
    assert_eq!(send_groups(&mut channel).len(), 16);
    let of_entry = entry.wire().read_all("T");

    other.process.stop();
    wait_until("the route without it", || route(&mut channel).len() == 1);
    assert_eq!(send_groups(&mut channel), of_entry);
    assert!(of_entry.len() < 16);
}

#[test]
fn an_assignment_does_not_name_a_broker_by_the_endpoint_of_another() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let [_seed, asked] = ["a", "b"].map(|name| start_named(&site, &name_server, name, ""));
    asked.wire().create_topic("T", 1);
    let seed = Fields::new().with(2, Fields::new().with(1, "seed.example").with_number(2, 1));
    let request = Fields::new()
        .with(1, named("T"))
        .with(2, named("readers"))
        .with(3, seed);
    let assigned = Channel::connect(&asked.grpc_address())
        .call("QueryAssignment", &request)
        .ok();
    assert_eq!(
        assigned.get(2).get(1).get(4).get(3).get(2).text(1),
        "127.0.0.1"
    );
}
