//! A send allocates nothing, from its frame's arrival to its reply.
//!
//! The allocator counts for the whole process, so this program has no other test.

use std::alloc::System;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use retrorocket_broker::{BrokerSettings, RunningBroker};
use retrorocket_fastjson::Text;
use retrorocket_remoting::code::SUCCESS;
use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::requests::SendMessage;
use retrorocket_service::settings::{Bounded, Host};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PROPERTIES: &[u8] = b"TAGS\x01paid\x02KEYS\x01order-1\x02WAIT\x01true\x02";
const MESSAGES: usize = 12_800;
/// The store's threads and its growing buffers allocate too, though not for each message.
const MAX_ALLOCATIONS: usize = MESSAGES / 10;

/// It sends as the Java client does, and allocates nothing once it is made.
struct Producer {
    socket: TcpStream,
    requests: Vec<u8>,
    in_flight: usize,
    replies: Vec<u8>,
}

impl Producer {
    fn connect(address: &str, in_flight: usize) -> Self {
        let send = SendMessage {
            producer_group: Some(Text::plain(b"producers")),
            topic: "Orders".into(),
            template_topic: Some(Text::plain(b"TBW102")),
            properties: Some(Text::plain(PROPERTIES)),
            body: &[7; 128],
            ..SendMessage::default()
        };
        let mut requests = Vec::new();
        for opaque in 0..in_flight {
            frame::write_request(&mut requests, opaque as i32, false, &send);
        }
        let socket = TcpStream::connect(address).unwrap();
        Self {
            socket,
            requests,
            in_flight,
            replies: Vec::with_capacity(64 << 10),
        }
    }

    fn send(&mut self, messages: usize) {
        for _ in 0..messages / self.in_flight {
            self.socket.write_all(&self.requests).unwrap();
            let mut answered = 0;
            while answered < self.in_flight {
                answered += self.read_replies();
            }
        }
    }

    fn read_replies(&mut self) -> usize {
        let mut buffer = [0; 16 << 10];
        let length = self.socket.read(&mut buffer).unwrap();
        assert_ne!(length, 0, "the broker closed the connection");
        self.replies.extend_from_slice(&buffer[..length]);
        let mut rest = &self.replies[..];
        let mut count = 0;
        while let Some(reply) = frame::take_frame(&mut rest).unwrap() {
            assert_eq!(Frame::parse(reply).unwrap().code, SUCCESS);
            count += 1;
        }
        self.replies.drain(..self.replies.len() - rest.len());
        count
    }
}

#[test]
fn a_send_allocates_nothing_alone_or_in_a_run() {
    let folder = tempfile::tempdir().unwrap();
    let settings = BrokerSettings {
        port: 0,
        bind_address: Some(Ipv4Addr::LOCALHOST.into()),
        client_host: Host(Ipv4Addr::LOCALHOST.to_string()),
        root: folder.path().into(),
        log_folder: folder.path().join("commitlog"),
        refuse_percent: Bounded(100),
        ..BrokerSettings::default()
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let broker = runtime
        .block_on(RunningBroker::start(settings, None))
        .unwrap();

    for in_flight in [1, 64] {
        let mut producer = Producer::connect(&broker.settings().address(), in_flight);
        // The first sends make the topic, and grow the connection's buffers.
        producer.send(MESSAGES / 10);
        let region = Region::new(ALLOCATOR);
        producer.send(MESSAGES);
        let change = region.change();
        let allocations = change.allocations + change.reallocations;
        assert!(
            allocations < MAX_ALLOCATIONS,
            "{allocations} for {MESSAGES} sends, {in_flight} in flight"
        );
    }
    runtime.block_on(broker.stop()).unwrap();
}
