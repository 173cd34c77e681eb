//! The SDKs with several brokers, and through a failover.

use retrorocket_compat_tests::Replicas;

use super::*;

#[test]
fn one_endpoint_reaches_every_broker_and_all_sdks_agree_on_a_message_groups_queue() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let brokers = ["a", "b"].map(|name| {
        let broker = site.grpc_broker(
            Kind::Ours,
            &name_server.address,
            &format!("brokerName=broker-{name}"),
        );
        broker.wire().create_topic("T", 1);
        broker
    });
    name_server.await_route("T", &["broker-a:0", "broker-b:0"]);
    let mut drivers = ALL_SDKS.map(|sdk| start(&site, sdk, &brokers[0].grpc_address()));
    let mut sent = BTreeSet::new();
    for (turn, driver) in drivers.iter_mut().enumerate() {
        for group in 0..8 {
            driver.run(&format!(
                "send topic=T body={group}.{turn} messageGroup={group}"
            ));
            sent.insert(format!("{group}.{turn}"));
        }
    }
    let stored = brokers.each_ref().map(|broker| broker.wire().read_all("T"));
    assert!(stored.iter().all(|bodies| !bodies.is_empty()), "{stored:?}");
    for body in &stored[0] {
        let (group, _) = body.split_once('.').unwrap();
        assert!(
            stored[0].contains(&format!("{group}.0")) && stored[0].contains(&format!("{group}.2")),
            "{stored:?}"
        );
    }

    for (sdk, driver) in ALL_SDKS.iter().zip(&mut drivers) {
        driver.run(&format!("receive topic=T group={sdk:?}"));
        driver.wait_to_receive(&format!("{sdk:?}"), &sent);
    }
    site.admin(
        &name_server.address,
        "updateSubGroup -c DefaultCluster -g ordered -o true",
    );
    drivers[0].run("push topic=T group=ordered");
    drivers[0].wait_to_receive("ordered", &sent);
    for group in 0..8 {
        let mut bodies = drivers[0].received("ordered");
        bodies.retain(|body| body.starts_with(&format!("{group}.")));
        assert!(bodies.is_sorted(), "{bodies:?}");
    }
}

#[test]
fn a_client_with_every_replicas_endpoint_loses_nothing_in_a_failover() {
    let site = Site::default();
    let mut replicas = Replicas::controllers(&site, 1);
    let settings =
        "enableControllerMode=true\ntransactionTimeOut=1000\ntransactionCheckInterval=1000";
    for _ in 0..3 {
        replicas
            .brokers
            .push(site.grpc_broker(Kind::Ours, &replicas.name_server_list, settings));
    }
    let master = replicas.await_in_sync(3);
    replicas.brokers[master].wire().create_topic("T", 2);
    replicas.await_routes("T");
    let endpoints = Vec::from_iter(replicas.brokers.iter().map(Broker::grpc_address));
    let mut with_all = start(&site, Sdk::Java, &endpoints.join(";"));
    let mut on_follower = start(&site, Sdk::Java, &endpoints[(master + 1) % 3]);
    with_all.run("push topic=T group=pushed");
    on_follower.run("receive topic=T group=asked");

    let mut sent = BTreeSet::new();
    for stage in ["before", "after"] {
        for (name, driver) in [("all", &mut with_all), ("follower", &mut on_follower)] {
            // Only a check on the client's stream commits this one.
            for words in ["", " transaction=none"] {
                let body = format!("{stage}-{name}-{}", words.len());
                wait_until(&format!("the send of {body}"), || {
                    driver.run(&format!("send topic=T body={body}{words}"));
                    driver.acknowledged().contains(&body)
                });
                sent.insert(body);
            }
        }
        if stage == "before" {
            replicas.brokers[master].process.kill();
        }
    }
    with_all.wait_to_receive("pushed", &sent);
    on_follower.wait_to_receive("asked", &sent);
}
