//! Peers that would take all memory, on a broker that an allocation beyond its limit ends.

use retrorocket_message::compression::compress;

use super::*;

fn small_broker(site: &Site) -> Broker {
    let (mut broker, _) = alone(site, "");
    broker.restart_with_memory(site, 256);
    broker
}

#[test]
fn bodies_that_inflate_to_more_than_the_memory_arrive_one_by_one() {
    const INFLATED_BYTES: usize = 12 << 20;
    const COUNT: usize = 24;
    let site = Site::default();
    let broker = small_broker(&site);
    let mut wire = broker.wire();
    let packed = compress(&vec![b'x'; INFLATED_BYTES]);
    for _ in 0..COUNT {
        wire.send_with("T", "", json!({"f": 1}), &packed).ok();
    }
    let mut channel = Channel::connect(&broker.grpc_address());
    let mut lengths = Vec::new();
    while lengths.len() < COUNT {
        let received = channel.call("ReceiveMessage", &receiving()).ok();
        lengths.extend(
            received
                .all(2)
                .iter()
                .map(|message| message.get(4).as_ref().len()),
        );
    }
    assert_eq!(lengths, [INFLATED_BYTES; COUNT]);
}

#[test]
fn a_consumer_that_does_not_read_is_closed_and_others_go_on() {
    let site = Site::default();
    let broker = small_broker(&site);
    let mut reader = Channel::connect(&broker.grpc_address());
    send(&mut reader, &"x".repeat(400_000)).ok();
    let mut idler = Channel::connect(&broker.grpc_address());
    let as_group = |number| receiving().with(1, named(&format!("group{number}")));
    let _unread =
        Vec::from_iter((0..60).map(|number| idler.start("ReceiveMessage", &as_group(number))));
    broker.process.wait_for_log("does not read its replies");
    reader.call("ReceiveMessage", &receiving()).ok();
}

#[test]
fn unfinished_requests_are_refused_and_starve_no_small_send() {
    let site = Site::default();
    let broker = small_broker(&site);
    let mut hog = Channel::connect(&broker.grpc_address());
    let frame = Fields::new()
        .with(1, message_with(system(), vec![0; 500_000]))
        .to_frame();
    let calls = Vec::from_iter(
        (0..500).map(|_| hog.start_with_bytes("SendMessage", frame.slice(..490_000), false)),
    );
    send(&mut Channel::connect(&broker.grpc_address()), "small").ok();
    for call in calls {
        assert_eq!(hog.finish(call).unwrap().code(), BUSY);
    }
    send(&mut hog, &"x".repeat(500_000)).ok();
}

#[test]
fn open_calls_are_bounded_and_each_connection_keeps_some() {
    let site = Site::default();
    let broker = small_broker(&site);
    let mut hogs = [(); 8].map(|()| Channel::connect(&broker.grpc_address()));
    let waiting = receiving().with(7, seconds(100));
    let mut calls = Vec::new();
    for hog in &mut hogs {
        calls.extend((0..500).map(|_| hog.start("ReceiveMessage", &waiting)));
        // This answer shows that the broker has seen the calls before it.
        hog.call("Heartbeat", &Fields::new());
    }
    hogs[7]
        .finish(calls.pop().unwrap())
        .unwrap()
        .assert_refused(BUSY, "open calls");
    send(
        &mut Channel::connect(&broker.grpc_address()),
        "still served",
    )
    .ok();
}
