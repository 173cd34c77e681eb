//! Connections share a worker.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Context;
use std::time::{Duration, Instant};

use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{self, Handler, Limits, Replies, Server};
use retrorocket_remoting::requests::GetRoute;

const LIMITS: Limits = Limits {
    connections: 2,
    affordable_connections: usize::MAX,
    memory_bytes: u64::MAX,
    idle: Duration::ZERO,
};
/// A reply of this length leaves a connection no room for another.
const LARGE_REPLY_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(120);
/// A request's `opaque` says which kind it is.
const HEAVY: i32 = 1;
const LIGHT: i32 = 2;

fn ask(mut stream: &TcpStream, kind: i32) {
    let mut request = Vec::new();
    frame::write_request(&mut request, kind, false, &GetRoute { topic: "T".into() });
    stream.write_all(&request).unwrap();
}

/// The third heavy request brings on a light one from the other client, which is answered with the
/// count of heavy ones.
#[derive(Clone)]
struct Work {
    heavy_count: Arc<AtomicUsize>,
    light_client: Arc<TcpStream>,
}

impl Handler for Work {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if frame.opaque == LIGHT {
            out.extend(self.heavy_count.load(SeqCst).to_be_bytes());
            return;
        }
        if self.heavy_count.fetch_add(1, SeqCst) == 2 {
            ask(&self.light_client, LIGHT);
        }
        out.resize(LARGE_REPLY_BYTES, 0);
    }
}

#[test]
fn a_connection_with_a_backlog_of_large_replies_gives_way_to_another() {
    const HEAVY_REQUESTS: usize = 40;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let _inside = runtime.enter();
    let listener = net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let address = listener.local_addr().unwrap();
    let light = Arc::new(TcpStream::connect(address).unwrap());
    let mut heavy = TcpStream::connect(address).unwrap();
    for _ in 0..HEAVY_REQUESTS {
        ask(&heavy, HEAVY);
    }
    let work = Work {
        heavy_count: Arc::default(),
        light_client: light.clone(),
    };
    runtime.spawn(
        Server::new(LIMITS).serve(net::Listener::Tcp(listener), move |_| Some(work.clone())),
    );
    let reader = std::thread::spawn(move || {
        heavy
            .read_exact(&mut vec![0; HEAVY_REQUESTS * LARGE_REPLY_BYTES])
            .unwrap();
    });

    light.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut answer = [0; size_of::<usize>()];
    (&*light).read_exact(&mut answer).unwrap();
    let served_before = usize::from_be_bytes(answer);
    assert!(served_before <= 5, "it waited for {served_before} others");
    reader.join().unwrap();
}

/// Has large replies to give, one at a time, and takes no requests until they are gone.
struct Backlog {
    replies: usize,
}

impl Handler for Backlog {
    fn request(&mut self, _: &Frame<'_>, _: &mut Replies) {}

    fn poll(&mut self, _: &mut Context<'_>, out: &mut Replies) {
        if self.replies > 0 && out.has_room() {
            self.replies -= 1;
            out.resize(LARGE_REPLY_BYTES, 0);
        }
    }

    fn is_saturated(&self) -> bool {
        self.replies > 0
    }
}

#[test]
fn a_saturated_handler_is_polled_again_when_its_replies_have_left() {
    // Without a wake-up each reply would wait a second for the connection's tick, which for this
    // many is longer than our patience.
    const REPLIES: usize = 400;
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let listener = net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    runtime.spawn(
        Server::new(LIMITS).serve(net::Listener::Tcp(listener), |_| {
            Some(Backlog { replies: REPLIES })
        }),
    );
    // A server says nothing before the first byte has shown whether the client speaks TLS.
    ask(&client, LIGHT);
    let deadline = Instant::now() + PATIENCE;
    for _ in 0..REPLIES {
        client.read_exact(&mut vec![0; LARGE_REPLY_BYTES]).unwrap();
        assert!(Instant::now() < deadline, "waited in vain");
    }
}

/// Answers each request with one byte, and gives way the first time that it is polled after one.
#[derive(Default)]
struct GivingWay {
    requests: usize,
    polls_since_first_request: usize,
}

impl Handler for GivingWay {
    fn request(&mut self, _: &Frame<'_>, out: &mut Replies) {
        self.requests += 1;
        out.push(0);
    }

    fn poll(&mut self, _: &mut Context<'_>, _: &mut Replies) {
        self.polls_since_first_request += self.requests.min(1);
    }

    fn gives_way(&self) -> bool {
        self.polls_since_first_request == 1
    }
}

#[test]
fn a_request_before_a_bad_frame_is_served_once_though_its_handler_gives_way() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let listener = net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let open = |_: &net::Peer| Some(GivingWay::default());
    runtime.spawn(Server::new(LIMITS).serve(net::Listener::Tcp(listener), open));

    let mut frames = Vec::new();
    frame::write_request(&mut frames, LIGHT, false, &GetRoute { topic: "T".into() });
    frames.extend(b"\0\0\0\x09\0\0\0\x05{oops");
    client.write_all(&frames).unwrap();
    let mut answers = Vec::new();
    client.read_to_end(&mut answers).unwrap();
    assert_eq!(answers.len(), 1);
}
